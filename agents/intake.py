"""From one measurement to all that is recorded of it. A bad one becomes a failed reading, never a phase."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from msgspec.structs import replace

from phasescout.agents.learner import Learner
from phasescout.agents.stream import Event, Stream
from phasescout.campaign.documents import SUGGESTION_KEY
from phasescout.campaign.entries import Entry, Reading, Relabelling
from phasescout.campaign.errors import InputError, describe
from phasescout.campaign.journal import Row, as_stored
from phasescout.campaign.raw import pattern_row
from phasescout.campaign.readings import Measurement, Point
from phasescout.campaign.space import Space
from phasescout.campaign.structures import Structures

_LONGEST_TEXT = 200  # longer text stays in the event alone


@dataclass
class Intake:
    """The entries and raw rows of one transaction, as they are gathered."""

    learner: Learner
    entries: list[Entry] = field(default_factory=list)
    raw: list[Row] = field(default_factory=list)

    def add_event(self, event: Event, key: str, stream: Stream, space: Space | Structures) -> None:
        """Classify an event at the point where its readbacks say that it was taken."""
        state, data = self.learner.state, event.document["data"]
        if event.id in state.classified and state.classified[event.id].time > event.time:
            return
        target = state.suggestions[event.id].point if event.id in state.suggestions else None
        readbacks = {name: data[key] for name, key in event.layout.readbacks.items() if key in data}
        values = _scalars(
            {k: v for k, v in data.items() if k not in (SUGGESTION_KEY, *event.layout.readbacks.values())}
        )
        reading = Reading(time=event.time, id=event.id, point=target or {}, values=values, run=event.run, document=key)
        try:
            point: Point = dict(space.point_from(readbacks, target))
        except InputError as error:
            self.entries.append(replace(reading, status="failed", reason=f"a readback is unusable: {error}"))
            return
        reading = replace(reading, point=point)
        if (beam := values.get(event.layout.beam or "")) is not None and float(beam) < event.layout.beam_minimum:
            self.entries.append(replace(reading, status="no_beam", reason=f"{event.layout.beam} read {beam}"))
        else:
            self.add(reading, lambda: stream.data(event, self.learner.keys))

    def add(self, reading: Reading, data: Callable[[], Mapping[str, Any]]) -> None:
        """Classify data, whose fetching may fail too."""
        try:
            verdict = self.learner.classify(Measurement(reading.id, reading.point, data()))
            judged = replace(
                reading,
                status=verdict.status,
                phase=verdict.phase,
                epsilon=verdict.epsilon,
                reason=verdict.reason,
                values=reading.values | dict(verdict.values),
            )
            as_stored(judged)
            if judged.phase is not None:
                self.learner.admit(judged)
        except Exception as error:  # Detector files and users' functions may raise anything.
            self.entries.append(replace(reading, status="failed", reason=describe(error)))
            return
        self.entries.append(judged)
        if verdict.relabelled:
            self.entries.append(Relabelling(time=time.time(), phases=dict(verdict.relabelled)))
        if verdict.pattern is not None:
            self.raw.append(pattern_row(reading.id, verdict.pattern))


def _scalars(data: Mapping[str, Any]) -> dict[str, float | str]:
    numbers = {key: float(value) for key, value in data.items() if isinstance(value, Real) and math.isfinite(value)}
    return numbers | {
        key: value for key, value in data.items() if isinstance(value, str) and len(value) <= _LONGEST_TEXT
    }
