"""The one path from the model's gains to suggestions, whatever the space, the travel and the size of the batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from phasescout.agents.mapping import refinement
from phasescout.agents.mapping.belief import Belief
from phasescout.agents.mapping.ledger import NEAR, Ledger
from phasescout.agents.mapping.route import cheap_order, next_stop
from phasescout.campaign.readings import Proposal, likeliest
from phasescout.campaign.settings.run import Goal
from phasescout.campaign.settings.space import Region
from phasescout.campaign.space import Space

Array = NDArray[np.float64]

SAME_PLACE = 2e-3  # in unit coordinates, as are the next two
SHUNNED = 0.06  # how far a failure casts doubt
ATTEMPTS = 2
REASONS = {
    "boundary": "on an uncertain boundary",
    "unexplored": "in an unexplored region",
    "repeat": "to check a doubtful reading",
}


@dataclass(frozen=True)
class _Situation:
    """What one choice starts from."""

    pending: Array  # (p, d), the batch so far included
    last: Array | None  # (d,) the latest point suggested or read
    here: Array  # (M,) where the motors will stand, NaN where that is unknown
    reached: Array  # (M,) how far each one-way motor has come
    avoid: Sequence[Region]
    goal: Goal


class Acquisition:
    def __init__(self, space: Space, belief: Belief, ledger: Ledger, seed: int) -> None:
        self._space, self._belief, self._ledger, self._seed = space, belief, ledger, seed
        self._travel = space.travel
        self._motors = space.motor_rows(space.points)
        self._low, self._high = np.array(list(space.motor_ranges().values())).T
        self._spans = np.where(self._high > self._low, self._high - self._low, 1.0)

    def propose(self, count: int, position: Mapping[str, float], avoid: Sequence[Region], goal: Goal) -> list[Proposal]:
        """Choose points one by one, each as if those before it were already being measured."""
        start = situation = self._situation(position, avoid, goal)
        rows, gains = [], []
        while len(rows) < count and (choice := self._choose(situation)) is not None:
            row, gain = choice
            rows.append(row)
            gains.append(gain)
            here = self._space.motor_rows(row[None])[0]
            pending, reached = np.vstack([situation.pending, row]), self._furthest(np.array([situation.reached, here]))
            situation = replace(situation, pending=pending, last=row, here=here, reached=reached)
        order = self._order(start.here, np.array(rows)) if len(rows) > 1 else range(len(rows))
        return [Proposal({**self._space.point(rows[i])}, self._reason(rows[i], gains[i])) for i in order]

    def _situation(self, position: Mapping[str, float], avoid: Sequence[Region], goal: Goal) -> _Situation:
        ledger, travel = self._ledger, self._travel
        pending = ledger.rows(ledger.pending.values())
        visited = np.vstack(
            [ledger.rows([*ledger.failures.values(), *(r.row for r in ledger.readings.values())]), pending]
        )
        motors = self._space.motor_rows(visited)
        told = np.array([position.get(name, np.nan) for name in travel.names], float)
        here = motors[-1] if len(motors) else told
        if not len(pending):
            here = np.where(np.isfinite(told), told, here)
        reached = self._furthest(np.vstack([motors, told]))
        return _Situation(pending, visited[-1] if len(visited) else None, here, reached, avoid, goal)

    def _furthest(self, positions: Array) -> Array:
        """Return how far each one-way motor has come in (n, M) positions, which may hold NaN."""
        rising = np.fmax(np.fmax.reduce(positions), self._low)
        return np.where(self._travel.direction >= 0, rising, np.fmin(np.fmin.reduce(positions), self._high))

    def _choose(self, situation: _Situation) -> tuple[Array, float] | None:
        points, motors = self._space.points, self._motors
        welcome = self._welcome(points, motors, situation)
        gains = self._belief.gains(None, situation.pending) * welcome
        if self._space.thinned:
            finer, finer_motors, finer_gains = self._refine(gains, situation)
            points, motors = np.vstack([points, finer]), np.vstack([motors, finer_motors])
            gains = np.concatenate([gains, finer_gains])
        worth = gains if gains.any() else self._emptiness(situation.pending) * welcome
        if not (open_ := np.flatnonzero(worth > 0)).size:
            return None
        best = open_[self._pick(motors[open_], worth[open_], situation)]
        return points[best], float(gains[best])

    def _pick(self, motors: Array, gains: Array, situation: _Situation) -> int:
        travel = self._travel
        if not (travel.takes_time or travel.direction.any()):
            return int(gains.argmax())
        # Where nobody says, a motor starts at the end from which it is the quickest to sweep.
        here = np.where(
            np.isfinite(situation.here),
            situation.here,
            np.where(travel.pace_up <= travel.pace_down, self._low, self._high),
        )
        return next_stop(travel, self._spans, np.where(travel.direction != 0, situation.reached, here), motors, gains)

    def _welcome(self, points: Array, motors: Array, situation: _Situation) -> Array:
        """Return, for (m, d) points, 0 where one may not be suggested, and else the chance that it gives a reading."""
        welcome = np.ones(len(points))
        if self._travel.direction.any():
            welcome[self._travel.backwards(situation.reached, motors).any(axis=1)] = 0
        for region in situation.avoid:
            welcome[region.contains(points, self._space.names)] = 0
        for row in situation.pending:
            suspects = np.flatnonzero(points[:, 0] == row[0])
            welcome[suspects[(points[suspects] == row).all(axis=1)]] = 0
        return welcome * self._reliability(points) if self._ledger.failures else welcome

    def _reliability(self, points: Array) -> Array:
        """Failures cluster, as on a cracked corner of a wafer. One among good readings casts less doubt."""
        ledger, embed = self._ledger, self._space.embed
        x, read = embed(points), embed(ledger.rows(reading.row for reading in ledger.readings.values()))
        doubt, attempts = np.zeros(len(x)), np.zeros(len(x))
        for failure in embed(ledger.rows(ledger.failures.values())):
            apart, to_readings = np.linalg.norm(x - failure, axis=1), np.linalg.norm(read - failure, axis=1)
            doubt += np.exp(-np.square(apart / SHUNNED) / 2) / (1 + np.exp(-np.square(to_readings / SHUNNED) / 2).sum())
            attempts += apart < SAME_PLACE
        return np.where(attempts < ATTEMPTS, np.exp(-2 * doubt), 0.0)

    def _emptiness(self, pending: Array) -> Array:
        """Where the model sees no gain, an unmeasured point of the map is worth the empty volume round it."""
        x = self._space.embed(self._space.points)
        taken = self._space.embed(np.vstack([self._ledger.rows(r.row for r in self._ledger.evidence), pending]))
        if not len(taken):
            return np.asarray(np.exp(-np.linalg.norm(x - x.mean(axis=0), axis=1)))
        emptiness: Array = KDTree(taken).query(x)[0] ** self._space.dimensions
        apart, nearest = KDTree(x).query(taken)
        emptiness[nearest[apart < NEAR]] = 0
        return emptiness

    def _refine(self, gains: Array, situation: _Situation) -> tuple[Array, Array, Array]:
        """Return points of the grid that the map lacks, their motor positions and their gains."""
        space, travel, evidence = self._space, self._travel, self._ledger.evidence
        rng = np.random.default_rng([self._seed, len(evidence), len(situation.pending)])
        labels = np.array([likeliest(reading.chances) for reading in evidence])
        halves, floor = refinement.midpoints(space, self._ledger.rows(reading.row for reading in evidence), labels)
        parts = [halves, refinement.around(space, space.points[np.argsort(-gains)[: refinement.LEADERS]], rng)]
        sweep = travel.seconds_by_motor(self._low, self._high) + travel.seconds_by_motor(self._high, self._low)
        slow = [
            name
            for name, flag in zip(travel.names, (sweep > travel.reading_seconds) | (travel.direction != 0), strict=True)
            if flag
        ]
        if slow and situation.last is not None:
            parts.append(refinement.at_hand(space, situation.last, np.isin(space.names, slow), rng))
        points = np.vstack(parts)
        motors = space.motor_rows(points)
        gains = np.maximum(self._belief.gains(points, situation.pending), np.pad(floor, (0, len(points) - len(floor))))
        return points, motors, gains * self._welcome(points, motors, situation) * space.allows(points)

    def _order(self, here: Array, rows: Array) -> list[int]:
        motors = self._space.motor_rows(rows)
        stops = np.vstack([np.where(np.isfinite(here), here, motors[0]), motors])
        start, end = stops[:, None], stops[None]
        # Distance settles what time does not.
        costs = self._travel.seconds(start, end) + 1e-3 * np.linalg.norm((end - start) / self._spans, axis=-1)
        against = ((end - start) * self._travel.direction < 0).any(axis=-1)
        against[0] = False
        return cheap_order(costs + against * (1 + len(stops) * costs.max()))

    def _reason(self, row: Array, gain: float) -> str:
        if not gain:
            return "farthest from all readings"
        return f"{REASONS[self._belief.reason(row)]}, worth {100 * gain:.2g}% of the map"
