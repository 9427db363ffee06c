"""Waiting in ways that a pause, a suspender or an abort can cut into at any message."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import bluesky.plan_stubs as bps
from bluesky.preprocessors import msg_mutator
from bluesky.utils import FailedStatus, Msg, MsgGenerator, RunEngineControlException

T = TypeVar("T")

_SHORTEST_SLEEP, _LONGEST_SLEEP = 0.0005, 0.05


class Stopwatch:
    """Counts the time between frequent looks, and so leaves out the time that the RunEngine spent paused."""

    def __init__(self) -> None:
        self._seconds, self._last = 0.0, time.monotonic()

    def seconds(self) -> float:
        now = time.monotonic()
        self._seconds, self._last = self._seconds + min(now - self._last, 1.0), now
        return self._seconds


def until(condition: Callable[[], object], deadline: float) -> MsgGenerator[bool]:
    """Poll until the condition holds or so many seconds have passed, and say whether it holds."""
    stopwatch = Stopwatch()
    while not condition():
        if (waited := stopwatch.seconds()) >= deadline:
            return False
        # A move that was given up may report its failure at any later message.
        with suppress(FailedStatus):
            yield from bps.checkpoint()
            yield from bps.sleep(min(max(waited / 20, _SHORTEST_SLEEP), _LONGEST_SLEEP))
    return True


def answered(stub: Callable[[], MsgGenerator[T | None]]) -> MsgGenerator[T]:
    """Run a stub until it gives a value: a message that an interruption cuts short gives None."""
    while (value := (yield from stub())) is None:
        yield from bps.null()
    return value


def with_deadline(plan: MsgGenerator[T], seconds: float) -> MsgGenerator[T]:
    """Give every wait in a plan that has no time-out this one."""

    def limit(message: Msg) -> Any:
        if message.command != "wait" or message.kwargs.get("timeout") is not None:
            return message
        return message._replace(kwargs={**message.kwargs, "timeout": seconds})

    result: T = yield from msg_mutator(plan, limit)
    return result


@contextmanager
def failures() -> Iterator[list[str]]:
    """Catch what a device raises, into the list that is yielded. A stop or an abort passes through."""
    causes: list[str] = []
    try:
        yield causes
    except RunEngineControlException:
        raise
    except Exception as error:
        causes.append(cause(error))


def cause(error: BaseException) -> str:
    """What went wrong, in the device's own words: Bluesky wraps them in a `FailedStatus`."""
    if isinstance(error, FailedStatus) and error.__cause__ is not None:
        error = error.__cause__
    return str(error) or type(error).__name__
