"""Finding this campaign's measurements in a stream of Bluesky documents.

Runs nest and streams interleave, so an event is routed by its descriptor. Earlier documents are looked up in the
journal, which is why a restarted agent can follow a run from its middle.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from phasescout.campaign.codec import Document
from phasescout.campaign.detector_files import FileIndex, Location, external_keys, read_frames
from phasescout.campaign.documents import SUGGESTION_KEY, Gap, events_in
from phasescout.campaign.journal import Journal
from phasescout.campaign.raw import documents, find_document
from phasescout.campaign.settings.queue import ListenSettings
from phasescout.link.messages import METADATA_KEY, Layout

# What each kind of document belongs to, and the key that holds its uid.
_PARENTS = {
    **dict.fromkeys(["descriptor", "stop", "resource", "stream_resource"], ("start", "run_start")),
    **dict.fromkeys(["event", "event_page", "stream_datum"], ("descriptor", "descriptor")),
    **dict.fromkeys(["datum", "datum_page"], ("resource", "resource")),
}


@dataclass(frozen=True)
class Event:
    """An event that is a reading, with what its run says about it."""

    id: str
    run: str
    layout: Layout
    descriptor: Document
    document: Document

    @property
    def time(self) -> float:
        return float(self.document["time"])


class Stream:
    """Readings are the events that echo a suggestion's id or, given `listen`, those of its stream with all `motors`."""

    def __init__(self, journal: Journal, listen: ListenSettings | None, motors: Sequence[str]) -> None:
        self._journal, self._listen = journal, listen
        self._overheard = Layout({name: listen.readbacks.get(name, name) for name in motors} if listen else {})
        self._find = lru_cache(maxsize=256)(self._find_once)
        self._files, self._indexed = FileIndex(), 0

    def events(self, name: str, document: Document) -> list[Event]:
        """The readings in a document. Baseline and monitor streams hold none."""
        if name not in ("event", "event_page"):
            return []
        descriptor = self._find("descriptor", document["descriptor"])
        run = descriptor["run_start"]
        if self._listen is not None:
            if descriptor.get("name") != self._listen.stream or self.missing_readbacks(descriptor):
                return []
            events = events_in(name, document)
            return [
                Event(overheard_id(run, each["seq_num"]), run, self._overheard, descriptor, each) for each in events
            ]
        if SUGGESTION_KEY not in descriptor["data_keys"]:
            return []
        layout = msgspec.convert(self._find("start", run)[METADATA_KEY], Layout)
        events = events_in(name, document)
        return [Event(str(each["data"][SUGGESTION_KEY]), run, layout, descriptor, each) for each in events]

    def missing_readbacks(self, descriptor: Document) -> list[str]:
        """The data keys that somebody else's stream lacks, to say where each of its events was taken."""
        return [key for key in self._overheard.readbacks.values() if key not in descriptor["data_keys"]]

    def start_of(self, name: str, document: Document) -> Document:
        """The start of the run that a document belongs to."""
        while name != "start":
            name, uid = parent_of(name, document)
            document = self._find(name, uid)
        return document

    def data(self, event: Event, keys: Sequence[str]) -> Mapping[str, Any]:
        """The event's data, with those of `keys` that a detector wrote to files read in."""
        frames = {key: read_frames(location) for key, location in self.locate(event, keys).items()}
        return {**event.document["data"], **frames}

    def locate(self, event: Event, keys: Sequence[str]) -> dict[str, Location]:
        """Where those of `keys` are that a detector wrote to files, for an event that is not in the journal yet."""
        external = [key for key in external_keys(event.descriptor, event.document) if key in keys]
        for self._indexed, name, document in documents(self._journal, self._indexed) if external else ():  # noqa: B020
            with suppress(KeyError, TypeError):  # A malformed document is as good as a missing one.
                self._files.take(name, document)
        return {key: self._files.locate(event.descriptor, event.document, key) for key in external}

    def _find_once(self, name: str, uid: str) -> Document:
        if (found := find_document(self._journal, f"{name}:{uid}")) is None:
            raise Gap(f"the {name} document {uid} never came")
        return found[1]


def parent_of(name: str, document: Document) -> tuple[str, str]:
    """The name and uid of the document that this one belongs to."""
    parent, key = _PARENTS[name]
    return parent, document[key]


def overheard_id(run: str, seq_num: int) -> str:
    """The id of a reading that answers no suggestion. A point that is taken again keeps its seq_num, and so its id."""
    return f"{run[:8]}-{seq_num}"
