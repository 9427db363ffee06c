"""Phases by comparison with reference patterns: one of them, a mixture of two, or a new one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from phasescout.agents.classifiers.data import Data, Failed, NoPhase
from phasescout.agents.classifiers.discovery import Discovery, History
from phasescout.agents.classifiers.fingerprint import Grid
from phasescout.agents.classifiers.library import Library
from phasescout.agents.classifiers.patterns import cropped, pattern_in
from phasescout.agents.classifiers.verdicts import beyond, blended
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
        novelty = float(beyond(distance, self._library.limit(self._settings.distinct)))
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

    def _library_for(self, pattern: Pattern) -> Library:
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


def _cropped(known: KnownPattern, bounds: tuple[float, float] | None) -> KnownPattern:
    try:
        return known._replace(pattern=cropped(known.pattern, bounds))
    except NoPhase as cause:
        raise InputError(f"{known.source}: {cause}.") from cause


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
