"""Candidates between the points of the map, for a space whose grid is finer than its map."""

from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from phasescout.campaign.space import Space

Array = NDArray[np.float64]

LEADERS = 8  # the best points of the map, round which the grid is searched
TRIES = 24  # for each of them
AT_HAND = 400


def around(space: Space, rates: Array, rng: np.random.Generator) -> Array:
    """Return points of the grid round those of the map with the best (N,) `rates`, within its spacing and beyond."""
    starts = np.repeat(space.points[np.argsort(-rates)[:LEADERS]], TRIES, axis=0)
    shares = np.minimum(_spacing(space) * 2 ** rng.uniform(-2, 2, (len(starts), 1)), 0.5)
    return space.blend(starts, rng.choice(space.points, len(starts)), shares)


def at_hand(space: Space, here: Array, rng: np.random.Generator) -> Array:
    """Return points of the grid that leave the slow axes where the (M,) motors stand. The map has few such."""
    travel = space.travel
    sweep = travel.seconds_by_motor(travel.low, travel.high) + travel.seconds_by_motor(travel.high, travel.low)
    slow = dict(
        compress(zip(travel.names, here, strict=True), (sweep > travel.reading_seconds) | (travel.direction != 0))
    )
    held = np.array([slow.get(name, np.nan) for name in space.names])
    if np.isnan(held).all():
        return space.points[:0]
    ends = rng.choice(space.points, AT_HAND)
    return space.blend(np.where(np.isnan(held), ends, held), ends, np.isnan(held))


def midpoints(space: Space, rows: Array, labels: NDArray[np.str_]) -> tuple[Array, Array]:
    """Halve the gaps between unlike readings that are too narrow for the map to see.

    Returns:
        The points of the grid in those gaps, and as their gain the share of the space that each would settle.
    """
    x = space.embed(rows)
    gaps, partners = np.full(len(x), np.inf), np.zeros(len(x), int)
    for label in np.unique(labels):
        own, others = labels == label, np.flatnonzero(labels != label)
        if len(others):
            gaps[own], nearest = KDTree(x[others]).query(x[own])
            partners[own] = others[nearest]
    unseen = gaps < 2 * _spacing(space)
    if not unseen.any():
        return rows[:0], gaps[:0]
    points = space.blend(rows[unseen], rows[partners[unseen]], 0.5)
    new = KDTree(x).query(space.embed(points))[0] > gaps[unseen] / 4
    return points[new], (gaps[unseen][new] / 2) ** space.dimensions / 4


def _spacing(space: Space) -> float:
    return float(len(space.points) ** (-1 / space.dimensions))
