"""A made-up sample for any space, so that a real campaign can be rehearsed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasescout.devices.noise import Noise
from phasescout.devices.samples import Diagram
from phasescout.physics.diffraction import peaks

Array = NDArray[np.float64]

BEND = 0.07  # how far boundaries stray from straight, as a share of the range


class MadeUpDiagram:
    """Smooth regions, one for each of `phases`, that share out the (N, d) `points` of a space.

    `embed` takes (n, d) points to coordinates of about unit range. A point has the phase of the nearest centre, once
    those coordinates are gently bent.
    """

    def __init__(
        self, points: Array, axes: Sequence[str], embed: Callable[[Array], Array], phases: Sequence[str], seed: int = 0
    ) -> None:
        self.axes, self.phases, self._embed = tuple(axes), tuple(phases), embed
        rng = np.random.default_rng(seed)
        size = embed(points[:1]).shape[1]
        self._waves, self._offsets = rng.normal(0, 3, (size, size)), rng.uniform(0, 2 * np.pi, size)
        bent = self._bent(points)
        # Each centre is a point far from the earlier ones, so that every phase has a fair region.
        centres = [bent[rng.integers(len(bent))]]
        distances = np.full(len(bent), np.inf)
        for _ in self.phases[1:]:
            distances = np.minimum(distances, np.linalg.norm(bent - centres[-1], axis=1))
            centres.append(bent[rng.choice(np.flatnonzero(distances >= 0.7 * distances.max()))])
        self._centres = np.array(centres)

    def __call__(self, point: Mapping[str, float]) -> dict[str, Any]:
        bent = self._bent(np.array([[point[axis] for axis in self.axes]]))
        return {"phase": self.phases[int(np.linalg.norm(self._centres - bent, axis=1).argmin())]}

    def _bent(self, points: Array) -> Array:
        unit = self._embed(points)
        return np.asarray(unit + BEND * np.sin(unit @ self._waves + self._offsets))


class Signatures:
    """Read a diagram as an instrument would: each phase gives its own values, and `counted` keys have Poisson noise."""

    def __init__(
        self, diagram: Diagram, values: Mapping[str, Mapping[str, Any]], counted: Sequence[str] = (), seed: int = 0
    ) -> None:
        self._diagram, self._values, self._counted, self._noise = diagram, values, counted, Noise(seed)

    def __call__(self, point: Mapping[str, float]) -> dict[str, Any]:
        values, rng = self._values[self._diagram(point)["phase"]], self._noise.generator()
        return {**values, **{key: rng.poisson(values[key]) for key in self._counted}}


def made_up_pattern(q: Array, rng: np.random.Generator) -> Array:
    """Return the expected counts of a few random lines on a flat background, at the (B,) q."""
    span = np.ptp(q)
    centres = rng.uniform(q.min() + 0.05 * span, q.max() - 0.05 * span, 6)
    lines = peaks(q, centres, np.full(6, span / 200)) @ rng.uniform(0.2, 1, 6)
    return np.asarray(50 + 2000 * lines / lines.max())


def rings(pattern: Array, shape: Sequence[int]) -> Array:
    """Return a frame that shows a (B,) pattern as rings about its centre, reaching the nearest edge."""
    rows, columns = np.indices(shape)
    radius = np.hypot(rows - (shape[0] - 1) / 2, columns - (shape[1] - 1) / 2) / (min(shape) / 2)
    return np.asarray(np.interp(radius, np.linspace(0, 1, len(pattern)), pattern))
