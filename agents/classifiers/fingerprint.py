"""A pattern as a unit vector that keeps its peaks, and drops its scale, background, noise and sampling.

The vector lies on a grid that is even in the logarithm of the axis, where a lattice's expansion is a translation.
"""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from phasescout.agents.classifiers.data import Array, Unclassifiable
from phasescout.agents.classifiers.peaks import Peaks, separate
from phasescout.campaign.readings import Pattern

Vectors: TypeAlias = NDArray[np.float32]

_STEP = 0.001  # A cell's share of its position,
_FEWEST_CELLS, _MOST_CELLS = 240, 3000  # as far as these allow.
_BACKGROUND_WIDTH = 0.12  # A share of the position, likewise.
_COARSE = 2
_SHARP_BLUR = 1.0
_COARSE_BLUR = 3.0
_HIGHPASS = 0.5
_DECAY = 4.0
_LIFT = 1.0
_WEAKEST = 0.01
_NOISE_FLOOR = 20.0
_LEAST_SIGNAL = 100.0


@dataclass(frozen=True)
class Grid:
    """G cells between `edges`. One cell further is `step` larger, as a share; `reach` cells are the largest shift."""

    edges: Array
    weights: Array
    step: float
    reach: int

    @classmethod
    def over(cls, axis: Array, low: float, high: float, max_shift: float) -> Self:
        """A grid from `low` to `high`, for patterns that are sampled about as `axis` is."""
        # Near zero the logarithm would want endless cells, so there the grid turns linear.
        largest, smallest = max(-low, high), max(low, -high, 0)
        knee = max(min(50 * np.diff(axis).min(), largest / 50) - smallest, 1e-9 * largest)
        ends = np.arcsinh(np.array([low, high]) / knee)
        span = ends[1] - ends[0]
        cells = int(np.clip(span / _STEP, _FEWEST_CELLS, _MOST_CELLS)) // _COARSE * _COARSE
        edges = knee * np.sinh(np.linspace(ends[0], ends[1], cells + 1))
        # A stretch of the axis counts as much as the instrument samples it.
        samples = uniform_filter1d(np.diff(_sample_numbers(edges, axis)), cells // 10, mode="nearest")
        reach = round(min(max_shift * cells / span, cells / 8) / _COARSE) * _COARSE
        return cls(edges, np.sqrt(np.maximum(samples, 0)), span / cells, reach)

    @property
    def window(self) -> int:
        """The cells over which the background changes."""
        return int(min(_BACKGROUND_WIDTH / self.step, len(self.weights) / 6))

    @property
    def coarse_reach(self) -> int:
        return self.reach // _COARSE

    def fingerprint(self, pattern: Pattern) -> Vectors:
        """(G,). A pattern that has a shape but no peaks, as a melt may, gives the constant vector."""
        first, last = np.searchsorted(pattern.axis, self.edges[[0, -1]])
        inside = slice(max(first - 1, 0), last + 1)
        edges = _sample_numbers(self.edges, pattern.axis[inside])
        peaks = separate(pattern.intensity[inside], edges, self.window)
        if np.sum((peaks.height / peaks.noise) ** 2 * np.diff(edges)) > _LEAST_SIGNAL:
            return _unit(gaussian_filter1d(self._levelled(peaks, np.diff(edges)) * self.weights, _SHARP_BLUR))
        low, high = np.percentile(peaks.background, [2, 98])
        if high < 2 * abs(low) + np.median(peaks.noise):
            raise Unclassifiable("the pattern is empty: it is flat, and no peak rises above its noise")
        return _unit(np.ones_like(self.weights))

    def coarse(self, fingerprints: Vectors) -> Vectors:
        """(..., G) to (..., G / 2), blurred so that peaks may also move a little against each other."""
        blurred = gaussian_filter1d(fingerprints, _COARSE_BLUR * _blur_share(self.step))[..., ::_COARSE]
        # Or any two patterns that are crowded with peaks would look alike.
        crowd = uniform_filter1d(blurred, self.window)
        return _unit(blurred - _HIGHPASS * crowd)

    def _levelled(self, peaks: Peaks, samples: Array) -> Array:
        """Each peak as a share of the strongest near it, so that higher orders count though they are decades weaker."""
        ramp = _DECAY * self.step * np.arange(len(peaks.height))
        logs = np.log(peaks.height + 1e-30)
        from_below = np.maximum.accumulate(logs + ramp) - ramp
        from_above = np.maximum.accumulate((logs - ramp)[::-1])[::-1] + ramp
        floor = _NOISE_FLOOR * peaks.noise / np.sqrt(np.maximum(5 * samples, 1)) + _WEAKEST * peaks.height.max()
        levelled: Array = peaks.height / (np.exp(np.maximum(from_below, from_above)) + floor) ** _LIFT
        return levelled


def _blur_share(step: float) -> float:
    return max(min(1.0, _STEP / step), 0.5)


def _sample_numbers(positions: Array, axis: Array) -> Array:
    return np.interp(positions, axis, np.arange(len(axis), dtype=float))


def _unit(vectors: Array | Vectors) -> Vectors:
    unit: Vectors = (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)
    # Subnormal numbers, as in a peak's far tail, slow a matrix product many times over.
    unit[np.abs(unit) < 1e-12] = 0
    return unit
