"""Which of M patterns are one phase, and which are mixtures of two others."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from phasescout.agents.classifiers.data import Array
from phasescout.agents.classifiers.fingerprint import Vectors
from phasescout.agents.classifiers.matching import Indices, phase_distances
from phasescout.agents.classifiers.mixtures import fit
from phasescout.agents.classifiers.verdicts import beyond, likelihoods

_HYSTERESIS = 0.1
_REFINEMENTS = 4
# Noisy patterns must differ by more: by so many times the distance between nearest neighbours.
_SCATTERS = 2.5
# The distance that a mixture may leave unexplained, as a share of that between distinct phases.
_MIXTURE_MISFIT = 0.8


class Clusters(NamedTuple):
    """For each pattern: its probability (M, K) for each of K phases, were it pure; and the chance (M,) that it is a
    mixture of the phases `major` and `minor` instead."""

    pure: Array
    mixed: Array
    major: Indices
    minor: Indices


def cluster(vectors: Vectors, distances: Array, reach: int, distinct: float, before: Indices) -> Clusters:
    """Group the patterns, dissolve the groups that are mixtures of others, and refine the rest as k-means does.

    `distances` is (M, M). `before` (M,) numbers the phases that the patterns had, with -1 for none.
    """
    groups = _link(distances, distinct + _SCATTERS * _scatter(distances, distinct), before)
    purest = np.array([_purest(distances, groups == group) for group in range(groups.max() + 1)])
    kept = _unmixed(vectors[purest], reach, _MIXTURE_MISFIT * distinct)
    prototypes, phases = purest[kept], np.arange(len(kept))
    found = fit(vectors, vectors[prototypes], phases, reach)
    mixed = found.mixed * (1 - beyond(found.pair_distance, _MIXTURE_MISFIT * distinct))

    members = groups[:, None] == kept
    for _ in range(_REFINEMENTS):
        members[mixed > 0.5] = False
        members[prototypes] = np.eye(len(kept), dtype=bool)
        to_phases = phase_distances(distances, distances, members / members.sum(axis=0))
        members = to_phases.argmin(axis=1)[:, None] == phases
    return Clusters(likelihoods(to_phases, to_phases), mixed, found.major, found.minor)


def _scatter(distances: Array, distinct: float) -> float:
    """The distance that noise and texture put between nearest neighbours of one phase."""
    nearest = np.min(distances + np.eye(len(distances)), axis=1)
    close = nearest[nearest < distinct]
    # Shrunk while they are few: the first close pairs may be a mixture and its parts.
    return float(close.sum() / (len(close) + 8))


def _link(distances: Array, threshold: float, before: Indices) -> Indices:
    """Groups by average linkage, numbered from 0."""
    if len(distances) == 1:
        return np.zeros(1, np.intp)
    # What was together or apart is inclined to stay so, or a borderline phase would come and go with each reading.
    inclination = np.where(before[:, None] == before, 1 - _HYSTERESIS, 1 + _HYSTERESIS)
    inclination[before < 0] = inclination[:, before < 0] = 1
    tree = linkage(squareform(distances * inclination, checks=False), "average")
    groups: Indices = fcluster(tree, threshold, "distance").astype(np.intp) - 1
    return groups


def _purest(distances: Array, inside: NDArray[np.bool_]) -> int:
    """The most central among the few of a group that are least like the other groups, and so hold least of them."""
    members = np.flatnonzero(inside)
    remoteness = distances[members] @ ~inside
    outer = members[np.argsort(-remoteness, kind="stable")[: min(len(members) * 2 // 5 + 1, 5)]]
    return int(outer[distances[np.ix_(outer, outer)].sum(axis=1).argmin()])


def _unmixed(prototypes: Vectors, reach: int, tolerance: float) -> Indices:
    """Those that are no mixture of two others. They go one at a time, since one that goes explains no other."""
    kept = np.arange(len(prototypes))
    while len(kept) > 2:
        library = prototypes[kept]
        found = fit(library, library, kept, reach)
        misfit = np.where(found.mixed > 0.5, found.pair_distance, np.inf)
        if misfit.min() > tolerance:
            break
        kept = np.delete(kept, misfit.argmin())
    return kept
