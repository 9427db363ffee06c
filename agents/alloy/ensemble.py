"""A bootstrap ensemble of cluster expansions, which gives each structure an energy and an uncertainty."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phasescout.agents.alloy.ardr import fit_ardr
from phasescout.physics.alloy.lattice import Floats

MIN_STRUCTURES = 4


@dataclass(frozen=True)
class Ensemble:
    """The parameters (M, P) of M fits, and their error.

    `error` is the root mean square, over the training structures, of what the mean of the fits that left a structure
    out misses it by. Each fit sees only 63% of the structures, so it errs on the high side.
    """

    members: Floats
    error: float

    @cached_property
    def parameters(self) -> Floats:
        """(P,): the mean expansion."""
        return np.asarray(self.members.mean(axis=0))

    @cached_property
    def covariance(self) -> Floats:
        """(P, P), over the members."""
        return np.cov(self.members, rowvar=False, bias=True)

    def predict(self, vectors: Floats) -> tuple[Floats, Floats]:
        """E_mean and E_std, each (...,), of cluster vectors (..., P): the members' mean and population deviation."""
        variances = np.einsum("...p,...p", vectors @ self.covariance, vectors)
        return vectors @ self.parameters, np.sqrt(np.maximum(variances, 0.0))


def fit_ensemble(
    vectors: Floats, energies: Floats, *, size: int = 100, method: str = "ardr", seed: int = 0
) -> Ensemble:
    """Fit cluster vectors (n, P) to energies (n,), on the resamples that trainstation's `EnsembleOptimizer` draws."""
    count = len(energies)
    resamples = np.random.RandomState(seed % 2**32).randint(count, size=(size, count))
    counts = np.array([np.bincount(rows, minlength=count) for rows in resamples])
    if method == "ardr":
        members = np.array([fit_ardr(vectors, energies, row) for row in counts])
    else:
        members = np.array([_fit_by_trainstation(vectors[rows], energies[rows], method) for rows in resamples])
    left_out = (counts == 0).T
    tested = left_out.any(axis=1)
    predictions = np.mean(vectors[tested] @ members.T, axis=1, where=left_out[tested])
    return Ensemble(members, float(np.sqrt(np.mean((predictions - energies[tested]) ** 2))))


def _fit_by_trainstation(vectors: Floats, energies: Floats, method: str) -> Floats:
    from trainstation import fit  # It takes a second to load scikit-learn, which the default does not need.

    with warnings.catch_warnings():
        # Resamples of a young campaign are ill-posed by nature. Their spread is the point of the ensemble.
        warnings.simplefilter("ignore")
        result = fit(vectors, energies, method, standardize=bool(energies.std()), check_condition=False)
    return np.asarray(result["parameters"])
