"""What a broker's thread has received, waiting for the thread that uses it."""

import logging
from contextlib import suppress
from queue import Empty, Queue
from typing import Generic, TypeVar

from phasescout.campaign.log import log

T = TypeVar("T")

_CAPACITY = 256


class Mailbox(Generic[T]):
    """It has one sender, who waits while it is `full` and says here how the connection to `broker` is doing."""

    def __init__(self, broker: str) -> None:
        self.broker = broker
        self.trouble: str | None = "it has not answered yet"
        self._items: Queue[T] = Queue()
        self._reported: set[str] = set()

    @property
    def full(self) -> bool:
        return self._items.qsize() >= _CAPACITY

    def put(self, item: T) -> None:
        self._items.put(item)

    def get(self, timeout: float) -> T | None:
        with suppress(Empty):
            return self._items.get(timeout=timeout)
        return None

    def connected(self) -> None:
        if self._reported:
            log("broker_back", broker=self.broker)
        self.trouble, self._reported = None, set()

    def lost(self, reason: str) -> None:
        """Each reason is logged once an outage, however often the connection is tried."""
        self.trouble = reason
        if reason not in self._reported:
            self._reported.add(reason)
            log("broker_lost", level=logging.WARNING, broker=self.broker, reason=reason)
