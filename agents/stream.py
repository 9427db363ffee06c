"""Finding this campaign's measurements in a stream of Bluesky documents.

Runs nest and streams interleave, so an event is routed by its descriptor. Earlier documents are looked up in the
journal, which is why a restarted agent can follow a run from its middle.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
from event_model import unpack_event_page

from phasescout.campaign.codec import Document
from phasescout.campaign.journal import Journal
from phasescout.campaign.raw import find_document
from phasescout.link.messages import METADATA_KEY, SUGGESTION_KEY, Layout


class Gap(LookupError):
    """A document refers to one that never came."""


@dataclass(frozen=True)
class Event:
    """An event that answers a suggestion, with what its run says about it."""

    id: str
    run: str
    layout: Layout
    descriptor: Document
    document: Document

    @property
    def time(self) -> float:
        return float(self.document["time"])


class Stream:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._find = lru_cache(maxsize=256)(self._find_once)

    def events(self, name: str, document: Document) -> list[Event]:
        """The readings in a document. Baseline and monitor streams carry no suggestion's id, and so hold none."""
        if name not in ("event", "event_page"):
            return []
        descriptor = self._find("descriptor", document["descriptor"])
        if SUGGESTION_KEY not in descriptor["data_keys"]:
            return []
        start = self._find("start", descriptor["run_start"])
        layout = msgspec.convert(start[METADATA_KEY], Layout)
        events: Any = [document] if name == "event" else unpack_event_page(document)  # type: ignore[arg-type]
        return [Event(str(each["data"][SUGGESTION_KEY]), start["uid"], layout, descriptor, each) for each in events]

    def data(self, event: Event, keys: Sequence[str]) -> Mapping[str, Any]:
        """The event's data, with those of `keys` that a detector wrote to files read in."""
        data: dict[str, Any] = event.document["data"]
        external = [key for key in keys if event.descriptor["data_keys"].get(key, {}).get("external")]
        if not external:
            return data
        from phasescout.campaign.detector_files import read_external

        return data | read_external(self._journal, event.descriptor, event.document, external)

    def _find_once(self, name: str, uid: str) -> Document:
        if (found := find_document(self._journal, f"{name}:{uid}")) is None:
            raise Gap(f"the {name} document {uid} never came")
        return found[1]
