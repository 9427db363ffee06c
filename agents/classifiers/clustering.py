"""Which of M patterns are one phase, and which are mixtures of two others."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from phasescout.agents.classifiers import matching
from phasescout.agents.classifiers.data import Array
from phasescout.agents.classifiers.fingerprint import Vectors
from phasescout.agents.classifiers.matching import Indices, Mixtures
from phasescout.agents.classifiers.verdicts import likelihoods

_HYSTERESIS = 0.1
_OUTER = 0.6
_MIX_DIST = 0.5


class Clusters(NamedTuple):
    """Each pattern's probability (M, K) for each of K phases, were it pure, and its best fit as a mixture of them."""

    probabilities: Array
    mixtures: Mixtures


def cluster(vectors: Vectors, distances: Array, reach: int, distinct: float, before: Indices) -> Clusters:
    """Group by average linkage up to the distance `distinct`, and dissolve the groups that are mixtures of others.

    `before` (M,) numbers the phases that the patterns had, with -1 for none.
    """
    groups = _link(distances, distinct, before)
    purest = np.array([_purest(distances, groups == group) for group in range(groups.max() + 1)])
    kept = _unmixed(vectors[purest], reach, distinct)
    mixtures = matching.mixtures(vectors, vectors[purest[kept]], np.arange(len(kept)), reach)
    mixtures = mixtures._replace(probability=mixtures.probability * (1 - matching.beyond(mixtures.distance, _MIX_DIST * distinct)))

    members = (groups[:, None] == kept) & (mixtures.probability < 0.5)[:, None]
    members[purest[kept], np.arange(len(kept))] = True
    to_phases = matching.phase_distances(distances, distances, members / members.sum(axis=0))
    return Clusters(likelihoods(to_phases, to_phases), mixtures)


def _link(distances: Array, distinct: float, before: Indices) -> Indices:
    if len(distances) == 1:
        return np.zeros(1, np.intp)
    # What was together or apart is inclined to stay so, or a borderline phase would come and go with each reading.
    inclination = np.where(before[:, None] == before, 1 - _HYSTERESIS, 1 + _HYSTERESIS)
    inclination[before < 0] = inclination[:, before < 0] = 1
    tree = linkage(squareform(distances * inclination, checks=False), "average")
    groups: Indices = fcluster(tree, distinct, "distance").astype(np.intp) - 1
    return groups


def _purest(distances: Array, inside: Indices) -> int:
    """The most central among those of a group that are least like the other groups, and so hold least of them."""
    members = np.flatnonzero(inside)
    remoteness = distances[members] @ ~inside
    outer = members[remoteness >= np.quantile(remoteness, _OUTER)]
    return int(outer[distances[np.ix_(outer, outer)].sum(axis=1).argmin()])


def _unmixed(prototypes: Vectors, reach: int, distinct: float) -> Indices:
    """Those that are no mixture of two others. The best fit goes first, as what is left cannot be fitted with it."""
    kept = np.arange(len(prototypes))
    while len(kept) > 2:
        fits = matching.mixtures(prototypes[kept], prototypes[kept], kept, reach, leave_out_own=True)
        misfit = np.where(fits.probability > 0.5, fits.distance, np.inf)
        if misfit.min() > _MIX_DIST * distinct:
            break
        kept = np.delete(kept, misfit.argmin())
    return kept
