"""Which of the points worth measuring to go to next, and in which order to visit a batch.

Positions are those of the M motors.
"""

import numpy as np
from numpy.typing import NDArray

from phasescout.campaign.travel import Travel

Array = NDArray[np.float64]

ONE_WAY_READINGS = 300
PRICE = 1.0


def next_stop(travel: Travel, spans: Array, here: Array, stops: Array, gains: Array) -> int:
    """Return the index of the best of (m, M) stops with (m,) positive gains, from `here`."""
    advance = (np.abs(stops - here) * np.abs(travel.direction) / spans).sum(axis=1)
    there = travel.seconds(here, stops)
    away = there + travel.seconds(stops, here) + ONE_WAY_READINGS * travel.reading_seconds * advance
    return int((gains / (travel.reading_seconds + PRICE * away)).argmax())


def cheap_order(costs: Array) -> list[int]:
    """Return an order in which to visit stops 1 to n from stop 0, given the (n + 1, n + 1) cost from each to each.

    It is the cheaper of their own order and that of nearest neighbours, improved by reversing stretches (2-opt).
    """
    nearest, left = [0], list(range(1, len(costs)))
    while left:
        nearest.append(left.pop(int(costs[nearest[-1], left].argmin())))
    order = min(np.arange(len(costs)), np.array(nearest), key=lambda path: costs[path[:-1], path[1:]].sum())
    costs = np.pad(costs, (0, 1))  # The way ends at a stop that is free to reach.
    order = np.append(order, len(order))
    while len(order) > 3:
        legs = costs[order[:-1], order[1:]]
        reversal = (costs[order[1:], order[:-1]] - legs).cumsum()[:-1]
        inner = order[1:-1]
        # change[i, j] is that of walking inner[i : j + 1] backwards.
        change = costs[order[:-2]][:, inner] - legs[:-1, None] + costs[inner][:, order[2:]] - legs[1:]
        change = np.triu(change + reversal - reversal[:, None], 1)
        first, last = np.unravel_index(change.argmin(), change.shape)
        if change[first, last] >= -1e-9 * legs.sum():
            break
        inner[first : last + 1] = inner[first : last + 1][::-1].copy()
    return [int(stop) - 1 for stop in order[1:-1]]
