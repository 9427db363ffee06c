"""How alike fingerprints are, when each may be shifted by up to `reach` cells.

N patterns are compared with a library of R, all of them unit vectors of G cells. A distance is 1 - cosine.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from phasescout.agents.classifiers.data import Array
from phasescout.agents.classifiers.fingerprint import Vectors

Indices = NDArray[np.intp]

_ENOUGH_PEAKS = 3.0
_SHIFT_COST = 16.0
_LEAST_DOUBT = 0.02
_LEAST_GAIN = 0.02
_GAIN_PER_RESIDUAL = 0.5
_MOST_ALIKE = 0.8


class Mixtures(NamedTuple):
    """For each pattern, the two of the library whose sum fits best, and the distance that is left. All (N,)."""

    major: Indices
    minor: Indices
    probability: Array
    distance: Array


def cosines(patterns: Vectors, library: Vectors, reach: int) -> Vectors:
    """(N, R, 2 reach + 1): the cosine at each shift."""
    shifted = _shifts(patterns, reach)
    if len(patterns) == 1:
        return (library @ np.ascontiguousarray(shifted[0]).T)[None]
    return (shifted.swapaxes(0, 1) @ library.T).transpose(1, 2, 0)


def peak_counts(fingerprints: Vectors) -> Array:
    """(N,): the number of equally strong peaks that each fingerprint is worth."""
    tops = (fingerprints == maximum_filter1d(fingerprints, 7)) & (fingerprints > 0)
    energies = np.where(tops, fingerprints, 0).astype(float) ** 2
    counts: Array = energies.sum(axis=-1) ** 2 / (energies**2).sum(axis=-1)
    return counts


def distances(patterns: Vectors, library: Vectors, reach: int, library_peaks: Array) -> Array:
    """(N, R): the distance at the best shift, and a price for shifting.

    Any lone peak can be shifted onto any other, whereas three that agree on one strain are evidence. So the fewer
    the peaks, the less of the gain from shifting is granted.
    """
    table = cosines(patterns, library, reach)
    best, shift = _summit(table)
    peaks = np.minimum(peak_counts(patterns)[:, None], library_peaks)
    doubt = np.clip((_ENOUGH_PEAKS - peaks) / (_ENOUGH_PEAKS - 1), _LEAST_DOUBT, 1)
    price = np.minimum(best - table[..., reach], _SHIFT_COST * (shift / max(reach, 1)) ** 2)
    distance: Array = np.maximum(1 - best + doubt * price, 0)
    return distance


def mixtures(patterns: Vectors, library: Vectors, phases: Indices, reach: int, *, leave_out_own: bool = False) -> Mixtures:
    """Fit each pattern with its nearest in the library plus one of another phase, each at its own shift.

    A mixture is likely where the second explains much of what the first leaves, and more than a second of the same
    phase would. `phases` (R,) numbers the library's phases. `leave_out_own` is for a library fitted with itself.
    """
    rows = np.arange(len(patterns))
    table = cosines(patterns, library, reach)
    if leave_out_own:
        table[rows, rows] = 0
    major, shift = np.unravel_index(table.reshape(len(rows), -1).argmax(axis=1), table.shape[1:])
    alone = table[rows, major, shift]
    shared = cosines(_shifts(library[major], reach)[rows, 2 * reach - shift], library, reach)

    # Least squares in two unit vectors: the second's coefficient, and the share of the pattern that it adds.
    unexplained = np.maximum(table - alone[:, None, None] * shared, 0)
    second = unexplained / np.maximum(1 - shared**2, 1e-3)
    sound = (shared < _MOST_ALIKE) & (second * shared < alone[:, None, None])
    gains = np.where(sound, second * unexplained, 0).max(axis=2)
    same = phases == phases[major, None]
    minor = np.where(same, -1, gains).argmax(axis=1)
    own, gain = np.where(same, gains, 0).max(axis=1), np.where(same, 0, gains).max(axis=1)

    fit = np.minimum(alone.astype(float) ** 2 + gain, 1)
    needed = _LEAST_GAIN + _GAIN_PER_RESIDUAL * (1 - fit)
    probability = beyond(np.maximum(gain - own, 0), needed)
    return Mixtures(major, minor, probability, 1 - np.sqrt(fit))


def phase_distances(to_members: Array, among_members: Array, membership: Array) -> Array:
    """(N, K): the distance to the mean of each phase's members, from distances alone, so that each keeps its shift.

    `to_members` is (N, R), `among_members` is (R, R), and each column of `membership` (R, K) sums to 1.
    """
    spread = np.sum(membership * (among_members @ membership), axis=0) / 2
    mean = to_members @ membership
    # Distances at different shifts need not fit into one space, which could take this below zero.
    distance: Array = np.maximum(mean - spread, mean / 10)
    return distance


def beyond(value: Array | float, threshold: Array | float) -> Array:
    """A soft `value > threshold`: one half at the threshold, and 0.99 at 1.8 times it."""
    odds = np.minimum((np.asarray(value, dtype=float) / threshold) ** 8, 999)
    probability: Array = odds / (1 + odds)
    return probability


def _shifts(vectors: Vectors, reach: int) -> Vectors:
    """(N, 2 reach + 1, G), as a view."""
    padded = np.zeros((len(vectors), vectors.shape[1] + 2 * reach), np.float32)
    padded[:, reach : reach + vectors.shape[1]] = vectors
    return sliding_window_view(padded, vectors.shape[1], axis=1)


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
