"""A RunEngine for a command: nobody sits at its prompt, so a signal aborts the plan, which then parks."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

from bluesky import RunEngine, RunEngineInterrupted
from bluesky.run_engine import TransitionError  # type: ignore[attr-defined]
from bluesky.utils import DuringTask, MsgGenerator

from phasescout.campaign.entries import Ending
from phasescout.campaign.errors import InputError
from phasescout.plans import Outcome

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@cache
def run_engine() -> RunEngine:
    # Their tracebacks would repeat, on the terminal, what the campaign's log says in a line.
    for library in ("bluesky", "ophyd"):
        logging.getLogger(library).addHandler(logging.NullHandler())
    return RunEngine(context_managers=[], during_task=DuringTask(), call_returns_result=True)


def execute(plan: MsgGenerator[Outcome], may_resume: Callable[[], bool]) -> Ending:
    """Run the plan to its end. Where it parks and pauses for a silent agent, it goes on waiting while it may."""
    engine = run_engine()
    go: Callable[[], Any] = partial(engine, plan)
    with _pausing_on_signals(engine) as signalled:
        while True:
            try:
                return go().plan_result.ending
            except RunEngineInterrupted:
                go = engine.resume
            except InputError:
                raise
            except Exception:  # The plan has parked, and logged the cause.
                return "halted"
            if engine.state != "paused" or signalled.is_set() or not may_resume():
                break
        if engine.state == "paused":
            engine.abort()
        return "aborted" if signalled.is_set() else "silent"


@contextmanager
def _pausing_on_signals(engine: RunEngine) -> Iterator[threading.Event]:
    """Pause at the first signal, which stops the motors at once. Later ones are ignored, so that parking finishes."""
    signalled, over = threading.Event(), threading.Event()

    def pause() -> None:
        while not over.wait(0.05):
            if signalled.is_set():
                with suppress(TransitionError):
                    engine.request_pause()
                    return

    in_main_thread = threading.current_thread() is threading.main_thread()
    # A signal that is ignored, as under nohup, stays ignored.
    wanted = [each for each in _SIGNALS if in_main_thread and signal.getsignal(each) != signal.SIG_IGN]
    handlers = {each: signal.signal(each, lambda *_: signalled.set()) for each in wanted}
    threading.Thread(target=pause, daemon=True).start()
    try:
        yield signalled
    finally:
        over.set()
        for each, handler in handlers.items():
            signal.signal(each, handler)
