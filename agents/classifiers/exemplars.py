"""A bounded set of patterns that stands for all so far, so that a reading costs the same however many came before."""

from collections.abc import Mapping

import numpy as np

from phasescout.agents.classifiers import matching
from phasescout.agents.classifiers.data import Array
from phasescout.agents.classifiers.fingerprint import Vectors

CAPACITY = 160


class Exemplars:
    """M exemplars. `groups[m]` holds the ids of the readings for which exemplar m stands, its own first."""

    def __init__(self, cells: int, reach: int) -> None:
        self.reach = reach
        self.groups: list[list[str]] = []
        self.vectors: Vectors = np.empty((0, cells), np.float32)
        self.distances: Array = np.empty((0, 0))
        self._readings: dict[str, Vectors] = {}

    def add(self, reading: str, vector: Vectors) -> None:
        """Make the reading an exemplar. Past the capacity, the two that are most alike become one."""
        self._readings[reading] = vector
        self._append([reading])
        if len(self.groups) > CAPACITY:
            apart = self.distances + np.diag(np.full(len(self.groups), np.inf))
            pair = map(int, np.unravel_index(apart.argmin(), apart.shape))
            kept, dropped = sorted(pair, key=lambda place: -len(self.groups[place]))
            self.groups[kept] += self.groups[dropped]
            self._delete(dropped)

    def remove(self, reading: str) -> None:
        del self._readings[reading]
        place = next(place for place, group in enumerate(self.groups) if reading in group)
        rest = [other for other in self.groups[place] if other != reading]
        self._delete(place)
        if rest:
            self._append(rest)

    def fill(self, vectors: Mapping[str, Vectors], names: Mapping[str, str]) -> None:
        """Take many readings at once. Each joins an exemplar of its own name, and the exemplars lie far apart."""
        self._readings |= vectors
        readings, stacked = np.array(list(vectors), dtype=object), np.array(list(vectors.values()))
        _, phases = np.unique([names[reading] for reading in readings], return_inverse=True)
        nearest, leaders = np.full(len(readings), np.inf), np.zeros(len(readings), int)
        chosen: list[int] = []
        while len(chosen) < min(max(CAPACITY, phases.max() + 1), len(readings)):
            chosen.append(farthest := int(nearest.argmax()))
            distance = np.where(phases == phases[farthest], 1 - stacked @ stacked[farthest], np.inf)
            distance[farthest] = -np.inf
            leaders[distance < nearest] = farthest
            nearest = np.minimum(nearest, distance)
        for leader in sorted(chosen):
            self._append(list(dict.fromkeys([readings[leader], *readings[leaders == leader]])))

    def _append(self, group: list[str]) -> None:
        vector = self._readings[group[0]][None]
        self.groups.append(group)
        self.vectors = np.concatenate([self.vectors, vector])
        self.distances = np.pad(self.distances, (0, 1))
        row = matching.distances(vector, self.vectors, self.reach, matching.doubts(vector, self.vectors, self.reach))
        self.distances[-1] = self.distances[:, -1] = row[0]
        self.distances[-1, -1] = 0

    def _delete(self, place: int) -> None:
        del self.groups[place]
        self.vectors = np.delete(self.vectors, place, axis=0)
        self.distances = np.delete(np.delete(self.distances, place, axis=0), place, axis=1)
