"""Phases found among the patterns as they arrive, under names that last."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import TypeAlias

import numpy as np

from phasescout.agents.classifiers.clustering import Clusters, cluster
from phasescout.agents.classifiers.data import Data, Failed, NoPhase
from phasescout.agents.classifiers.exemplars import Exemplars
from phasescout.agents.classifiers.fingerprint import Grid, Vectors
from phasescout.agents.classifiers.patterns import cropped, pattern_in
from phasescout.agents.classifiers.verdicts import blended, mixture_name, named
from phasescout.campaign.readings import Classification, Pattern, Phase, likeliest
from phasescout.campaign.settings.classifier import PatternSettings

# Earlier readings: id, pattern, and the phase as last classified, before the operator's corrections.
History: TypeAlias = Iterable[tuple[str, Pattern, Phase]]


class Discovery:
    """Names the phases `prefix-1`, `prefix-2` and so on. The first pattern fixes the part of the axis to compare."""

    def __init__(self, settings: PatternSettings, prefix: str, reserved: Iterable[str] = ()) -> None:
        self.keys: tuple[str, ...] = (settings.axis, settings.intensity)
        self._settings, self._prefix = settings, prefix
        self._reserved = frozenset(reserved)
        self._taken = {part for name in self._reserved for part in name.split("+")}
        self._grid: Grid | None = None
        self._exemplars = Exemplars(cells=0, reach=0)
        # What the record says of each reading.
        self._phases: dict[str, Phase] = {}

    def judge(self, reading: str, data: Data) -> Classification:
        return self.place(reading, pattern_in(data, self._settings))

    def place(self, reading: str, pattern: Pattern) -> Classification:
        """Add a pattern and group them all anew."""
        vector = self._vector(pattern)
        self._exemplars.add(reading, vector)
        relabelled: dict[str, Phase] = {}
        phases = self._group()
        alive = {name for phase in phases for name in phase} | self._reserved
        for group, phase in zip(self._exemplars.groups, phases, strict=True):
            name = likeliest(phase)
            for member in group:
                recorded = self._phases.get(member)
                if recorded is None or likeliest(recorded) != name or not alive.issuperset(_names(recorded)):
                    relabelled[member] = phase
        self._phases |= relabelled
        return Classification(phase=relabelled.pop(reading), pattern=pattern, relabelled=relabelled)

    def forget(self, reading: str) -> None:
        if self._phases.pop(reading, None) is not None:
            self._exemplars.remove(reading)
        if not self._phases:
            self._grid = None

    def restore(self, history: History, names: Iterable[str]) -> None:
        taken, vectors = set(names), {}
        for reading, pattern, phase in history:
            taken.update(_names(phase))
            # An edited "range" may leave nothing of an old pattern, whose reading then keeps the phase that it has.
            with suppress(NoPhase):
                vectors[reading] = self._vector(cropped(pattern, self._settings.range))
                self._phases[reading] = phase
        self._taken.update(part for name in taken for part in name.split("+"))
        if vectors:
            self._exemplars.fill(vectors, {reading: likeliest(phase) for reading, phase in self._phases.items()})

    def _vector(self, pattern: Pattern) -> Vectors:
        first, last = pattern.axis[[0, -1]]
        grid = self._grid or Grid.over(pattern.axis, first, last, self._settings.max_shift)
        if np.mean((first <= grid.edges) & (grid.edges <= last)) < 0.9:
            raise Failed(
                f"the pattern runs from {first:g} to {last:g}, but the earlier ones from {grid.edges[0]:g} to "
                f'{grid.edges[-1]:g}. Set the classifier\'s "range" to what all of them cover'
            )
        vector = grid.fingerprint(pattern).coarse
        if self._grid is None:
            self._grid, self._exemplars = grid, Exemplars(len(vector), grid.coarse_reach)
        return vector

    def _group(self) -> list[dict[str, float]]:
        """The phase of each exemplar."""
        exemplars = self._exemplars
        before = [likeliest(self._phases.get(group[0], "")) for group in exemplars.groups]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(before)) if name and "+" not in name}
        numbered = np.array([numbers.get(name, -1) for name in before])
        clusters = cluster(exemplars.vectors, exemplars.distances, exemplars.reach, self._settings.distinct, numbered)
        names = self._name(clusters, before)
        return [
            blended(named(names, pure), mixture_name(names[major], names[minor]), float(mixed))
            for pure, mixed, major, minor in zip(*clusters, strict=True)
        ]

    def _name(self, clusters: Clusters, before: list[str]) -> list[str]:
        """Each name goes to the cluster with most of its pure readings."""
        votes: dict[tuple[int, str], float] = defaultdict(float)
        for place, number in enumerate(clusters.pure.argmax(axis=1).tolist()):
            if before[place] and "+" not in before[place]:
                pure = 1 - clusters.mixed[place]
                votes[number, before[place]] += pure * len(self._exemplars.groups[place])
        names: dict[int, str] = {}
        for number, name in sorted(votes, key=lambda pair: -votes[pair]):
            if number not in names and name not in names.values():
                names[number] = name
        return [names.get(number) or self._new_name() for number in range(clusters.pure.shape[1])]

    def _new_name(self) -> str:
        names = (f"{self._prefix}-{number}" for number in count(1))
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name


def _names(phase: Phase) -> Iterable[str]:
    return [phase] if isinstance(phase, str) else phase
