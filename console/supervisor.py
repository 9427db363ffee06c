"""Keeping a child process alive: the agent, or the catalog's feeder."""

import json
import logging
import subprocess
import sys
import time
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import Literal, Self

from phasescout.campaign.log import log
from phasescout.campaign.settings.campaign import Settings
from phasescout.console.exits import BAD_INPUT, EXIT_CODES

_CRASHES = 8  # in a row, each within
_SHORT_LIFE_SECONDS = 60.0


class Supervisor:
    """Starts a child, and starts it again when it crashes. On leaving, it gives the child `grace` seconds to finish.

    `gone` is set once the child has ended for good.
    """

    def __init__(self, role: Literal["agent", "catalog"], settings: Settings, grace: float) -> None:
        self.gone = Event()
        self._role, self._settings, self._grace = role, settings, grace
        self._lock, self._leaving = Lock(), False
        self._process = self._start()
        Thread(target=self._watch, name=f"{role} supervisor", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._leaving = True
            self._dismiss()
        if not self.gone.wait(self._grace):
            self._process.kill()
            self.gone.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        # A group of its own keeps Ctrl-C from it: the agent must outlive the plan, to record how that ended.
        command = [sys.executable, "-P", "-m", "phasescout.console.child", self._role]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(self._settings.as_data()).encode() + b"\n")
            process.stdin.flush()
        return process

    def _dismiss(self) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def _watch(self) -> None:
        crashes = 0
        while True:
            born, code = time.monotonic(), self._process.wait()
            crashes = crashes + 1 if time.monotonic() - born < _SHORT_LIFE_SECONDS else 1
            with self._lock:
                self._dismiss()
                if self._leaving or code in (BAD_INPUT, *EXIT_CODES.values()) or crashes > _CRASHES:
                    break
                log("restarting", level=logging.ERROR, process=self._role, exit_code=code)
                self._process = self._start()
        self.gone.set()
