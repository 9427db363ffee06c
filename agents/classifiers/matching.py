"""How alike fingerprints are, when each may be shifted by up to `reach` cells.

N patterns are compared with a library of R, all of them unit vectors of G cells. A distance is 1 - cosine.
"""

from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from phasescout.agents.classifiers.data import Array
from phasescout.agents.classifiers.fingerprint import Vectors

Indices: TypeAlias = NDArray[np.intp]

# Even a sure shift costs a little, so that of two references with one structure the nearer wins.
_LEAST_DOUBT = 0.01


def shifts(vectors: Vectors, reach: int) -> Vectors:
    """(N, 2 reach + 1, G), as a view. Place `reach` is the vector itself."""
    padded = np.zeros((len(vectors), vectors.shape[1] + 2 * reach), np.float32)
    padded[:, reach : reach + vectors.shape[1]] = vectors
    return sliding_window_view(padded, vectors.shape[1], axis=1)


def cosines(patterns: Vectors, library: Vectors, reach: int) -> Vectors:
    """(N, R, 2 reach + 1): the product at each shift of the patterns."""
    # One matrix product is quickest, and shifting the shorter side gives it the least to copy.
    if len(patterns) > len(library):
        return cosines(library, patterns, reach).swapaxes(0, 1)[..., ::-1]
    shifted = np.ascontiguousarray(shifts(patterns, reach)).reshape(-1, patterns.shape[1])
    return (shifted @ library.T).reshape(len(patterns), -1, len(library)).swapaxes(1, 2)


def loneness(coarse: Vectors) -> Array:
    """(N,): 1 for a pattern of one peak, falling to nearly 0 for the equivalent of three equally strong ones.

    Any lone peak can be shifted onto any other, whereas three that agree on one strain are evidence.
    """
    tops = (coarse == maximum_filter1d(coarse, 7)) & (coarse > 0)
    strengths = np.where(tops, coarse, 0).astype(float) ** 2
    count = strengths.sum(axis=-1) ** 2 / (strengths**2).sum(axis=-1)
    lone: Array = np.clip((3 - count) / 2, _LEAST_DOUBT, 1)
    return lone


def doubts(patterns: Vectors, library: Vectors, reach: int) -> Array:
    """(N, R), from coarse fingerprints: how far the best shift of each pair rests on one peak alone.

    The doubt is lifted where the lesser peaks, however weak, agree at that shift better than at none.
    """
    lone = np.maximum.outer(loneness(patterns), loneness(library))
    if lone.max() < 0.1:
        return lone
    best = cosines(patterns, library, reach).argmax(axis=2)
    lesser = cosines(_without_top(patterns), _without_top(library), reach)
    agreement = np.take_along_axis(lesser, best[..., None], axis=2)[..., 0]
    confirmed = np.clip((agreement - np.maximum(lesser[..., reach] + 0.1, 0.5)) / 0.3, 0, 1)
    doubt: Array = np.maximum(lone * (1 - confirmed), _LEAST_DOUBT)
    return doubt


def shift_price(shift: Array | Indices, reach: int) -> Array:
    """What a shift adds to the distance of a lone peak: all of it from a quarter of the reach."""
    price: Array = np.minimum((4 * shift / max(reach, 1)) ** 2, 1)
    return price


def distances(patterns: Vectors, library: Vectors, reach: int, doubt: Array) -> Array:
    """(N, R): the distance at the best shift, plus that shift's price as far as it is in `doubt` (N, R)."""
    table = cosines(patterns, library, reach)
    best, shift = _summit(table)
    price = np.minimum(best - table[..., reach], shift_price(shift, reach))
    distance: Array = np.maximum(1 - best + doubt * price, 0)
    return distance


def phase_distances(to_members: Array, among_members: Array, membership: Array) -> Array:
    """(N, K): the distance to the mean of each phase's members, from distances alone, so that each keeps its shift.

    `to_members` is (N, R), `among_members` is (R, R), and each column of `membership` (R, K) sums to 1.
    """
    mean = to_members @ membership
    # Distances at different shifts need not fit into one space, which could take the difference below zero.
    distance: Array = np.maximum(mean - spreads(among_members, membership) / 2, mean / 10)
    return distance


def spreads(among_members: Array, membership: Array) -> Array:
    """(K,): the mean distance within each phase."""
    spread: Array = np.sum(membership * (among_members @ membership), axis=0)
    return spread


def _without_top(coarse: Vectors) -> Vectors:
    """Unit vectors of the peaks but the strongest, which reaches out to where the fingerprint falls to zero."""
    runs = np.cumsum(coarse <= 0, axis=1)
    top = np.take_along_axis(runs, coarse.argmax(axis=1)[:, None], axis=1)
    lesser = np.where((runs == top) | (coarse <= 0), np.float32(0), coarse)
    units: Vectors = lesser / np.maximum(np.linalg.norm(lesser, axis=1, keepdims=True), 0.05)
    return units


def _summit(table: Vectors) -> tuple[Array, Array]:
    """The greatest cosine and its shift, between the cells: the top of a parabola through three of them."""
    reach = table.shape[-1] // 2
    place = table.argmax(axis=-1)[..., None]
    before, top, after = (
        np.take_along_axis(table, np.clip(place + side, 0, 2 * reach), axis=-1)[..., 0].astype(float)
        for side in (-1, 0, 1)
    )
    shift = place[..., 0] - reach
    offset = np.where(np.abs(shift) < reach, (after - before) / (2 * np.maximum(2 * top - before - after, 1e-12)), 0)
    return top + offset * (after - before) / 4, shift + offset
