"""Which candidates to calculate next.

Each rule returns places in the pool, its runs laid end to end, and fewer than asked when nothing new is left. Of equal
scores the first wins. A candidate is new if its cluster vector is none of the `known` (k, P) and no earlier pick's.
That rules out every symmetry-equivalent structure, in whatever supercell, and any that the expansion sees as the same.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from phasescout.agents.alloy.ensemble import Ensemble
from phasescout.physics.alloy.lattice import Floats

_SAME = 1e-9


class _Novelty:
    """Picks from cluster vectors (n, P), and remembers which of them are spoken for."""

    def __init__(self, vectors: Floats, known: Floats) -> None:
        self._vectors, self._known = vectors, known
        self._spent = np.zeros(len(vectors), bool)
        # Equal vectors have equal projections, so one comparison of numbers finds all copies of a candidate.
        self._projections = vectors @ np.sin(np.arange(vectors.shape[1]) + 1.0)

    def take_best(self, scores: Floats, first: int = 0) -> int | None:
        """The new candidate with the best of `scores`, which are those of the candidates from `first` on."""
        spent = self._spent[first : first + len(scores)]
        while not spent.all():
            open_scores = np.where(spent, -np.inf, scores)
            top = open_scores.max()
            best = int(np.argmax(open_scores >= top - _SAME * abs(top)))
            vector = self._vectors[first + best]
            near = np.flatnonzero(np.abs(self._projections - self._projections[first + best]) < _SAME * len(vector))
            self._spent[near[_matches(self._vectors[near], vector)]] = True
            if not _matches(self._known, vector).any():
                return best
        return None


def _matches(vectors: Floats, vector: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.abs(vectors - vector).max(axis=1) < _SAME)


def best_of_each(runs: Sequence[Floats], scores: Sequence[Floats], known: Floats, count: int) -> list[int]:
    """The best-scored frame of each run (F, P) in turn. With E_std for the scores, this is the tutorial's rule."""
    novelty = _Novelty(np.concatenate(runs), known)
    picks: list[int] = []
    first = 0
    for run_scores in scores:
        if len(picks) < count and (frame := novelty.take_best(run_scores, first)) is not None:
            picks.append(first + frame)
        first += len(run_scores)
    return picks


def reduce_variance(ensemble: Ensemble, vectors: Floats, known: Floats, pending: Floats, count: int) -> list[int]:
    """Pick, one after another, whichever of `vectors` (n, P) would most lower the mean E_std² of them all.

    With C the covariance of the parameters, M the mean of x x' over the pool and s the ensemble's error, learning the
    energy at x lowers that mean by x'C M C x / (x'C x + s²), and C by C x x'C / (x'C x + s²). `pending` (m, P) are
    being calculated, so they count as learned.
    """
    noise = max(ensemble.error, 1e-9) ** 2
    moments = vectors.T @ vectors / len(vectors)
    covariance = ensemble.covariance
    for vector in pending:
        step = _step(covariance, vector, noise)
        covariance = covariance - np.outer(step, step)
    spread = vectors @ covariance
    variances, falls = np.einsum("np,np->n", spread, vectors), np.einsum("np,np->n", spread @ moments, spread)
    novelty = _Novelty(vectors, known)
    picks: list[int] = []
    while len(picks) < count and (pick := novelty.take_best(falls / (variances.clip(0) + noise))) is not None:
        picks.append(pick)
        # C loses the outer product of one step, so each candidate's two forms follow in O(P).
        step = _step(covariance, vectors[pick], noise)
        along, across = np.stack([step, covariance @ moments @ step]) @ vectors.T
        falls += along * (along * (step @ moments @ step) - 2 * across)
        variances -= along**2
        covariance = covariance - np.outer(step, step)
    return picks


def _step(covariance: Floats, vector: Floats, noise: float) -> Floats:
    """The (P,) whose outer product the covariance loses once the energy at `vector` is known."""
    return np.asarray(covariance @ vector / np.sqrt(max(float(vector @ covariance @ vector), 0.0) + noise))
