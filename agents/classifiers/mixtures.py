"""Whether a pattern is one of a library, the sum of two, or neither. Shapes are as in `matching`."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from phasescout.agents.classifiers.data import Array
from phasescout.agents.classifiers.fingerprint import Vectors
from phasescout.agents.classifiers.matching import Indices, cosines, doubts, loneness, shift_price, shifts
from phasescout.agents.classifiers.verdicts import beyond

# Of what the first pattern leaves between its peaks, the second must explain this share,
_LEAST_EXPLAINED = 0.35
# and be this strong. So much of the second must lie between those peaks, or it cannot be seen.
_LEAST_AMOUNT = 0.06
_LEAST_VISIBLE = 0.1


class Fit(NamedTuple):
    """Each pattern as its nearest in the library, the `major`, with or without a `minor` one. All are (N,)."""

    major: Indices
    minor: Indices
    mixed: Array  # the probability that the minor is there
    pair_distance: Array
    single_distance: Array


def fit(patterns: Vectors, library: Vectors, phases: Indices, reach: int, scatter: float = 0.0) -> Fit:
    """Fit coarse fingerprints with two of the library, each at its own shift.

    `phases` (R,) numbers the library's phases. A minor must be stronger by `scatter`, the distance within a phase.
    A library that is fitted with itself leaves out each pattern's own entry.
    """
    rows, lone = np.arange(len(patterns)), loneness(library)
    price = shift_price(np.arange(-reach, reach + 1), reach)
    trust = 1 - np.minimum(doubts(patterns, library, reach), lone)[..., None] * price
    allowed = 1 - np.eye(len(library))[..., None] if patterns is library else 1.0

    table = cosines(patterns, library, reach) * allowed
    major, major_shift = _best(table * trust)
    first = shifts(library[major], reach)[rows, 2 * reach - major_shift]
    alone = table[rows, major, major_shift]
    rest = (patterns - alone[:, None] * first).astype(np.float32)

    # The heights of the first's own peaks vary with texture, so least squares weighs only what lies between them.
    between = _between_peaks(first)
    overlap = np.maximum(cosines(between * rest, library, reach), 0)
    visible = cosines(between, library**2, reach)
    amounts = np.where(visible > _LEAST_VISIBLE, overlap, 0) / np.maximum(visible, _LEAST_VISIBLE)
    gains = amounts * overlap * (1 - lone[:, None] * price) * allowed
    minor, minor_shift = _best(gains)
    explained = gains[rows, minor, minor_shift] / np.maximum(np.sum(between * rest**2, axis=1), 1e-9)
    # A phase of one peak can be read into any stray line, and almost anything into what it leaves.
    needed = _LEAST_AMOUNT + scatter + np.maximum(lone[major], lone[minor]) ** 2
    mixed = np.minimum(beyond(explained, _LEAST_EXPLAINED), beyond(amounts[rows, minor, minor_shift], needed))

    second = shifts(library[minor], reach)[rows, 2 * reach - minor_shift]
    added = np.sum(rest * second, axis=1) ** 2 / np.maximum(1 - np.sum(first * second, axis=1) ** 2, 1e-3)
    pair = np.sqrt(np.minimum((alone * trust[rows, major, major_shift]) ** 2 + added, 1))
    # A peak that only one of the two has says more than one that differs in height.
    unmatched = np.sum((between + _between_peaks(patterns)) * rest**2, axis=1)
    single = np.maximum(1 - table.max(axis=(1, 2)), 1.5 * unmatched)
    return Fit(major, minor, mixed * (phases[minor] != phases[major]), 1 - pair, single)


def _best(scores: Array) -> tuple[Indices, Indices]:
    """For each pattern, the entry of the library and the shift that score highest in (N, R, S)."""
    entry, shift = np.divmod(scores.reshape(len(scores), -1).argmax(axis=1), scores.shape[2])
    return entry, shift


def _between_peaks(vectors: Vectors) -> Vectors:
    """(N, G): near 1 where a fingerprint is under a tenth of its top, and near 0 on its peaks."""
    near = np.maximum(maximum_filter1d(vectors, 5), 0)
    weights: Vectors = 1 / (1 + (10 * near / near.max(axis=1, keepdims=True)) ** 2)
    return weights
