"""Reference patterns on one grid, and what they say of a pattern."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from phasescout.agents.classifiers import matching, mixtures
from phasescout.agents.classifiers.data import Array, NoPhase
from phasescout.agents.classifiers.fingerprint import Fingerprint, Grid, Vectors
from phasescout.agents.classifiers.verdicts import blended, likelihoods, mixture_name, named
from phasescout.campaign.errors import InputError
from phasescout.campaign.pattern_files import KnownPattern
from phasescout.campaign.readings import Pattern


class _View(NamedTuple):
    """R references at one resolution, and the distances (R, R) among those of one phase."""

    vectors: Vectors
    reach: int
    among: Array


class Library:
    def __init__(self, known: Sequence[KnownPattern], grid: Grid) -> None:
        self._grid = grid
        self.names = list(dict.fromkeys(each.phase for each in known))
        self._phases = np.array([self.names.index(each.phase) for each in known])
        members = self._phases[:, None] == np.arange(len(self.names))
        self._membership = members / members.sum(axis=0)
        sharp, coarse = map(np.array, zip(*(self._fingerprint(each) for each in known), strict=True))
        self._sharp, self._coarse = self._views(sharp, coarse)
        self._scatter = float(matching.spreads(self._coarse.among, self._membership).mean())

    def limit(self, distinct: float) -> float:
        """The distance beyond which a pattern is new. References that vary within a phase widen it."""
        return max(distinct, min(float(self._coarse.among.max()), 0.6)) + self._scatter

    def match(self, pattern: Pattern) -> tuple[dict[str, float], float]:
        """The probabilities of the phases and of their likeliest mixture, and the distance that neither explains."""
        sharp, coarse = (vector[None] for vector in self._grid.fingerprint(pattern))
        doubt = matching.doubts(coarse, self._coarse.vectors, self._coarse.reach)
        pure = likelihoods(self._to_phases(sharp, self._sharp, doubt), self._to_phases(coarse, self._coarse, doubt))
        found = mixtures.fit(coarse, self._coarse.vectors, self._phases, self._coarse.reach, self._scatter)
        major, minor = (self.names[self._phases[part.item()]] for part in (found.major, found.minor))
        mixed, distance = found.mixed.item(), found.single_distance.item()
        if mixed > 0.5:
            distance = min(distance, found.pair_distance.item())
        return blended(named(self.names, pure[0]), mixture_name(major, minor, self.names), mixed), distance

    def _to_phases(self, vector: Vectors, view: _View, doubt: Array) -> Array:
        to_references = matching.distances(vector, view.vectors, view.reach, doubt)
        return matching.phase_distances(to_references, view.among, self._membership)

    def _views(self, sharp: Vectors, coarse: Vectors) -> tuple[_View, _View]:
        shape, grid = (len(sharp), len(sharp)), self._grid
        views = _View(sharp, grid.reach, np.zeros(shape)), _View(coarse, grid.coarse_reach, np.zeros(shape))
        for phase in range(len(self.names)):
            own = np.flatnonzero(self._phases == phase)
            doubt = matching.doubts(coarse[own], coarse[own], grid.coarse_reach)
            for vectors, reach, among in views:
                among[np.ix_(own, own)] = matching.distances(vectors[own], vectors[own], reach, doubt)
        return views

    def _fingerprint(self, known: KnownPattern) -> Fingerprint:
        try:
            return self._grid.fingerprint(known.pattern)
        except NoPhase as cause:
            low, high = self._grid.edges[[0, -1]]
            raise InputError(f"{known.source} is no reference between {low:g} and {high:g}: {cause}.") from cause
