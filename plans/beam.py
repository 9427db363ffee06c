"""The signal that says whether there is beam."""

import time
from functools import partial
from typing import Any

import bluesky.plan_stubs as bps
from bluesky.utils import MsgGenerator

from phasescout.campaign.settings.run import BeamSettings
from phasescout.plans.waiting import answered, failures


class Beam:
    def __init__(self, device: Any, settings: BeamSettings) -> None:
        self.device, self.minimum, self._settle = device, settings.minimum, settings.settle
        self._steady_from = 0.0

    def read(self) -> MsgGenerator[tuple[str, float]]:
        """The signal's data key, and its value."""
        reading = yield from answered(partial(bps.read, self.device))
        key = self.device.name if self.device.name in reading else next(iter(reading))
        return key, float(reading[key]["value"])

    def lack(self) -> MsgGenerator[str]:
        """What to wait for before the next point, or "". A signal that cannot be read is waited for too."""
        value = float("nan")
        with failures() as causes:
            _, value = yield from self.read()
        if not value >= self.minimum:
            self._steady_from = time.monotonic() + self._settle
        elif time.monotonic() >= self._steady_from:
            return ""
        return f"beam: {self.device.name} " + ("cannot be read" if causes else f"must stay at {self.minimum:g} or more")
