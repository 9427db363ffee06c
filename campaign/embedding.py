"""The coordinates in which models measure distance, and what a list of points reveals about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray

from phasescout.campaign.maps import Axis
from phasescout.campaign.settings.space import Composition

Array = NDArray[np.float64]

SUM_TOLERANCE = 0.011  # of the total: thirds are typed as 0.33


@dataclass(frozen=True)
class Embedding:
    """A map from d physical axes to d unit coordinates.

    An ordinary axis spans 0 to 1 on its own scale. The components of a composition share one scale, which makes it a
    regular simplex with edges of length 1, so that they all count alike.
    """

    floor: Array  # (d,) NaN for a linear axis; a logarithmic one takes anything lower, such as 0, as this
    origin: Array  # (d,)
    spans: Array  # (d,)

    @classmethod
    def of(cls, axes: Sequence[Axis], bounds: Array) -> Self:
        """Fit it to d axes and their (d, 2) bounds."""
        floor = np.where([axis.log for axis in axes], bounds[:, 0] / 1000, np.nan)
        low, high = _straightened(bounds.T, floor)
        spans = np.where(high > low, high - low, np.abs(high) + (high == 0))
        for composition in {axis.composition for axis in axes} - {None}:
            components = [axis.composition == composition for axis in axes]
            spans[components] = np.sqrt(2) * ((high - low)[components].max() or 1.0)
        return cls(floor, low, spans)

    def __call__(self, points: Array) -> Array:
        """Map (n, d) points to unit coordinates."""
        return (_straightened(points, self.floor) - self.origin) / self.spans


def _straightened(points: Array, floor: Array) -> Array:
    points, log = np.array(points, float), ~np.isnan(floor)
    points[:, log] = np.log(np.maximum(points[:, log], floor[log]))
    return points


def sums_to(values: Array, total: float) -> bool:
    """Say whether every row of (n, k) amounts adds up to `total`, as far as rounding lets it."""
    return bool((np.abs(values.sum(axis=1) - total) <= SUM_TOLERANCE * total).all())


def find_compositions(points: Array, names: Sequence[str]) -> list[Composition]:
    """Return the groups of columns that sum to 1 or 100 in every one of the (n, d) points."""
    free = [i for i in range(len(names)) if points[:, i].min() >= 0 and np.ptp(points[:, i]) > 0]
    glance = points[:: max(len(points) // 50, 1)]
    found = []
    for group in (list(group) for size in range(2, len(free) + 1) for group in combinations(free, size)):
        for total in (1.0, 100.0):
            if set(group) <= set(free) and sums_to(glance[:, group], total) and _trade_off(points[:, group], total):
                found.append(Composition([names[i] for i in group], total))
                free = [i for i in free if i not in group]
    return found


def _trade_off(values: Array, total: float) -> bool:
    """Say whether the columns sum to `total` because each makes up for the others, and not by being nearly fixed."""
    return sums_to(values, total) and np.ptp(values.sum(axis=1)) < 0.5 * np.ptp(values, axis=0).min()


def is_geometric(levels: Array) -> bool:
    """Say whether sorted values are spread far more evenly on a logarithmic scale, as 1, 2, 5, 10, 20 are."""
    if len(levels) < 4 or levels[0] <= 0 or levels[-1] < 10 * levels[0]:
        return False
    steps, ratios = np.diff(levels), np.diff(np.log(levels))
    return bool(ratios.max() < 2 * ratios.min() and steps.max() > 4 * steps.min())
