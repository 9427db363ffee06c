"""Candidates between the points of the map, for a space whose grid is finer than its map."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from phasescout.campaign.space import Space

Array = NDArray[np.float64]

LEADERS = 8  # the best points of the map, round which the grid is searched
TRIES = 24  # for each of them
AT_HAND = 400


def around(space: Space, leaders: Array, rng: np.random.Generator) -> Array:
    """Return points of the grid scattered round the (l, d) leaders, from far below the map's spacing to beyond it."""
    starts = np.repeat(leaders, TRIES, axis=0)
    spacing = len(space.points) ** (-1 / space.dimensions)
    shares = np.minimum(spacing * 2 ** rng.uniform(-2, 2, (len(starts), 1)), 0.5)
    return space.blend(starts, rng.choice(space.points, len(starts)), shares)


def at_hand(space: Space, last: Array, slow: NDArray[np.bool_], rng: np.random.Generator) -> Array:
    """Return points of the grid that leave the (d,) `slow` axes where the (d,) point `last` has them."""
    return space.blend(last, rng.choice(space.points, AT_HAND), np.where(slow, 0.0, 1.0))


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
    unseen = gaps < 2 * len(space.points) ** (-1 / space.dimensions)
    if not unseen.any():
        return rows[:0], gaps[:0]
    points = space.blend(rows[unseen], rows[partners[unseen]], 0.5)
    new = KDTree(x).query(space.embed(points))[0] > gaps[unseen] / 4
    return points[new], (gaps[unseen][new] / 2) ** space.dimensions / 4
