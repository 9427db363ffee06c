"""What the agent and the catalog both need to know of Bluesky's documents."""

from typing import Any

from phasescout.campaign.codec import Document

# The data key by which an event echoes the id of the suggestion that it answers.
SUGGESTION_KEY = "suggestion_id"


class Gap(LookupError):
    """A document refers to one that never came."""


def events_in(name: str, document: Document) -> list[Document]:
    """An event, or the events of a page."""
    if name == "event":
        return [document]
    from event_model import unpack_event_page

    page: Any = document
    return [dict(event) for event in unpack_event_page(page)]
