"""A facility's own stream of documents, which the agent reads beside its queue or, listening only, in its place."""

from typing import NamedTuple, Protocol, TypeAlias

from phasescout.campaign.codec import pack
from phasescout.campaign.importing import needing_extra
from phasescout.campaign.settings.queue import KafkaSource, NatsSource, ZmqSource
from phasescout.link.mailbox import Mailbox

# For each partition or stream of a broker, the number of the next message to read.
Position: TypeAlias = dict[str, int]


class Received(NamedTuple):
    """A packed `(name, doc)` pair, and where to carry on after it. With no pair, it says where the reading began."""

    packed: bytes | None
    position: Position


class Source(Protocol):
    inbox: Mailbox[Received]

    def close(self) -> None: ...


def open_source(settings: KafkaSource | NatsSource | ZmqSource, position: Position) -> Source:
    """Begin to read, from `position` where the broker keeps messages. One that is not there yet is waited for."""
    if isinstance(settings, KafkaSource):
        with needing_extra("kafka"):
            from phasescout.link.kafka import KafkaDocuments

        return KafkaDocuments(settings, position)
    if isinstance(settings, NatsSource):
        with needing_extra("nats"):
            from phasescout.link.nats import NatsDocuments

        return NatsDocuments(settings, position)
    from phasescout.link.proxy import ProxyDocuments

    return ProxyDocuments(settings)


def pair(name: str, packed_document: bytes) -> bytes:
    """The msgpack of `(name, doc)`, made without decoding the document: 0x92 opens an array of two."""
    return b"\x92" + pack(name) + packed_document
