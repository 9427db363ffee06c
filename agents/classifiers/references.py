"""Phases by comparison with reference patterns: one of them, a mixture of two, or a new one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phasescout.agents.classifiers import matching
from phasescout.agents.classifiers.data import Array, Data, Failed, NoPhase
from phasescout.agents.classifiers.discovery import Discovery, History
from phasescout.agents.classifiers.fingerprint import Grid, Vectors
from phasescout.agents.classifiers.patterns import cropped, pattern_in
from phasescout.agents.classifiers.verdicts import blended, likelihoods, mixture_name, named
from phasescout.campaign.errors import InputError
from phasescout.campaign.pattern_files import KnownPattern
from phasescout.campaign.readings import Classification, Pattern, likeliest
from phasescout.campaign.settings.classifier import PatternSettings


class References:
    def __init__(self, settings: PatternSettings, references: Sequence[KnownPattern]) -> None:
        self.keys: tuple[str, ...] = (settings.axis, settings.intensity)
        self._settings = settings
        self._known = [_cropped(known, settings.range) for known in references]
        self._bounds = _shared_range(self._known)
        self._library = Library(self._known, Grid.over(self._known[0].pattern.axis, *self._bounds, settings.max_shift))
        # Until a reading shows how the instrument samples, that library has served only to check the references.
        self._sampling: tuple[float, float, int] | None = None
        self._unknown = Discovery(settings, prefix="new", reserved=self._library.names)

    def judge(self, reading: str, data: Data) -> Classification:
        pattern = pattern_in(data, self._settings)
        phase, distance = self._library_for(pattern).match(pattern)
        novelty = float(matching.beyond(distance, max(self._settings.distinct, self._library.variety)))
        if novelty <= 0.5:
            return Classification(phase=phase, pattern=pattern)
        verdict = self._unknown.place(reading, pattern)
        assert verdict.phase is not None
        return replace(verdict, phase=blended(phase, likeliest(verdict.phase), novelty))

    def forget(self, reading: str) -> None:
        self._unknown.forget(reading)

    def restore(self, history: History, names: Iterable[str]) -> None:
        known = {part for name in self._library.names for part in name.split("+")}
        self._unknown.restore((past for past in history if not known.issuperset(likeliest(past[2]).split("+"))), names)

    def _library_for(self, pattern: Pattern) -> "Library":
        first, last = pattern.axis[[0, -1]]
        if self._sampling is not None and np.allclose(self._sampling, (first, last, len(pattern.axis)), rtol=0.01):
            return self._library
        low, high = max(first, self._bounds[0]), min(last, self._bounds[1])
        if high - low < min(last - first, self._bounds[1] - self._bounds[0]) / 2:
            raise Failed(
                f"the pattern runs from {first:g} to {last:g}, but the references from {self._bounds[0]:g} to "
                f"{self._bounds[1]:g}. Give both in the same unit"
            )
        try:
            self._library = Library(self._known, Grid.over(pattern.axis, low, high, self._settings.max_shift))
        except InputError as error:
            raise Failed(str(error)) from error
        self._sampling = first, last, len(pattern.axis)
        return self._library


class _View(NamedTuple):
    """R references at one resolution, and the distances (R, R) among those of one phase."""

    vectors: Vectors
    reach: int
    peaks: Array
    among: Array

    def distances(self, vector: Vectors, membership: Array) -> Array:
        to_members = matching.distances(vector[None], self.vectors, self.reach, self.peaks)
        return matching.phase_distances(to_members, self.among, membership)


class Library:
    """The references on one grid."""

    def __init__(self, known: Sequence[KnownPattern], grid: Grid) -> None:
        self._grid = grid
        self.names = list(dict.fromkeys(each.phase for each in known))
        self._phases = np.array([self.names.index(each.phase) for each in known])
        members = self._phases[:, None] == np.arange(len(self.names))
        self._membership = members / members.sum(axis=0)
        sharp = np.array([_fingerprint(each, grid) for each in known])
        coarse = grid.coarse(sharp)
        peaks = matching.peak_counts(coarse)
        self._sharp, self._coarse = self._view(sharp, grid.reach, peaks), self._view(coarse, grid.coarse_reach, peaks)
        # References that differ within a phase show that a pattern may stray as far and be nothing new.
        self.variety = float(min(self._coarse.among.max(), 0.5))

    def match(self, pattern: Pattern) -> tuple[dict[str, float], float]:
        """The probabilities of the phases and of their likeliest mixture, and the distance that neither explains."""
        sharp = self._grid.fingerprint(pattern)
        coarse = self._grid.coarse(sharp)
        pure = likelihoods(self._sharp.distances(sharp, self._membership), self._coarse.distances(coarse, self._membership))
        mixture = matching.mixtures(coarse[None], self._coarse.vectors, self._phases, self._coarse.reach)
        parts = (self.names[self._phases[part[0]]] for part in (mixture.major, mixture.minor))
        name = mixture_name(*parts, known=self.names)
        return blended(named(self.names, pure[0]), name, float(mixture.probability[0])), float(mixture.distance[0])

    def _view(self, vectors: Vectors, reach: int, peaks: Array) -> _View:
        among = np.zeros((len(vectors), len(vectors)))
        for phase in range(len(self.names)):
            own = np.flatnonzero(self._phases == phase)
            among[np.ix_(own, own)] = matching.distances(vectors[own], vectors[own], reach, peaks[own])
        return _View(vectors, reach, peaks, among)


def _cropped(known: KnownPattern, bounds: tuple[float, float] | None) -> KnownPattern:
    try:
        return known._replace(pattern=cropped(known.pattern, bounds))
    except NoPhase as cause:
        raise InputError(f"{known.source}: {cause}.") from cause


def _fingerprint(known: KnownPattern, grid: Grid) -> Vectors:
    try:
        return grid.fingerprint(cropped(known.pattern, (grid.edges[0], grid.edges[-1])))
    except NoPhase as cause:
        raise InputError(
            f"{known.source} is no reference between {grid.edges[0]:g} and {grid.edges[-1]:g}: {cause}."
        ) from cause


def _shared_range(known: Sequence[KnownPattern]) -> tuple[float, float]:
    last_to_start = max(known, key=lambda each: each.pattern.axis[0])
    first_to_end = min(known, key=lambda each: each.pattern.axis[-1])
    low, high = last_to_start.pattern.axis[0], first_to_end.pattern.axis[-1]
    if high - low < min(np.ptp(each.pattern.axis) for each in known) / 2:
        raise InputError(
            f"{first_to_end.source} ends at {high:g}, and {last_to_start.source} starts at {low:g}. "
            "Give all references in one unit, over the range that is measured."
        )
    return low, high
