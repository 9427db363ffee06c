"""A RunEngine for a command: nobody sits at its prompt, so a signal aborts the plan, which then parks."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from bluesky import RunEngine, RunEngineInterrupted
from bluesky.run_engine import TransitionError  # type: ignore[attr-defined]
from bluesky.utils import DuringTask, MsgGenerator

from phasescout.plans import Outcome

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@cache
def run_engine() -> RunEngine:
    # Their tracebacks would repeat, on the terminal, what the campaign's log says in a line.
    for library in ("bluesky", "ophyd"):
        logging.getLogger(library).addHandler(logging.NullHandler())
    return RunEngine(context_managers=[], during_task=DuringTask(), call_returns_result=True)


def execute(plan: MsgGenerator[Outcome]) -> Outcome:
    """Run the plan to its end. Where it pauses for a silent agent, it goes on waiting with the instrument parked."""
    engine = run_engine()
    with _pausing_on_signals(engine) as signalled:
        with suppress(RunEngineInterrupted):
            return _outcome(engine(plan))
        while engine.state == "paused" and not signalled.is_set():
            with suppress(RunEngineInterrupted):
                return _outcome(engine.resume())
        if engine.state == "paused":
            engine.abort("a signal")
    return Outcome("aborted", "the RunEngine was aborted")


def _outcome(result: Any) -> Outcome:
    outcome: Outcome = result.plan_result
    return outcome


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
