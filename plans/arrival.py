"""Judging from its readbacks whether a motor has arrived. A device's own word for that is not to be trusted."""

import math
from dataclasses import dataclass

TOLERANCE = 0.01  # of a motor's range, unless it has one of its own
CREEP = 0.002  # of that range: a readback that changes by less has not moved
STALL_SECONDS = 120.0


@dataclass
class Approach:
    """One motor on its way to `target`, with times counted from the end of its move.

    `span` is the range that the motor covers; on a logarithmic axis, as it appears at the target.
    """

    target: float
    span: float
    own_tolerance: float | None = None
    dwell: float = 0.0
    _inside_since: float | None = 0.0
    _resting_at: float = math.nan
    _resting_since: float = 0.0
    _farthest: float = 0.0

    @property
    def tolerance(self) -> float:
        return TOLERANCE * self.span if self.own_tolerance is None else self.own_tolerance

    def is_near(self, readback: float) -> bool:
        return abs(readback - self.target) <= self.tolerance

    def has_settled(self, readback: float, now: float) -> bool:
        """Whether the readback has been within the tolerance for the dwell."""
        moved = abs(readback - self._resting_at) > min(CREEP * self.span, self.tolerance / 2)
        if moved or self.is_near(readback) or math.isnan(self._resting_at) != math.isnan(readback):
            self._resting_at, self._resting_since = readback, now
        if not self.is_near(readback):
            self._inside_since = None
            return False
        self._inside_since = now if self._inside_since is None else self._inside_since
        return now - self._inside_since >= self.dwell

    def has_stalled(self, now: float) -> bool:
        """Whether the readback has long been at rest outside the tolerance, or no number."""
        return now - self._resting_since > STALL_SECONDS

    def is_under_way(self, readback: float) -> bool:
        """Whether it is about there, or has come closer. A furnace may take all night to cool."""
        distance = abs(readback - self.target)
        self._farthest = max(self._farthest, distance)
        return distance <= max(self.tolerance, TOLERANCE * self.span) or distance < self._farthest - CREEP * self.span
