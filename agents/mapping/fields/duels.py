"""All the boundaries at once, and what they tell each other about which readings to believe."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import pad

from .boundary import Boundary
from .geometry import Places
from .readings import Readings
from .shapes import Shapes

STRIDE = 2**16  # a pair of phases a < b is known by the key a * STRIDE + b
MAX_ROUNDS = 6
MAX_ODDS = 1e3  # no fit is surer than this against a reading, so readings that agree always win in the end
MAX_LOG_ODDS = 25.0
MANY, WARY = 64, 0.1  # so many new places start from this epsilon, or ragged boundaries would explain their noise
MOVED = 0.3  # a change in a reading's log odds that is passed on to its boundaries


class Duels:
    """The boundary of each pair of phases that has been asked for, kept in step with the readings.

    A reading of phase a speaks to the boundary of a and b with the odds (L_a + T) / (L_b + T). L is its likelihood,
    and T that of the third phase which best explains it, times that phase's odds against a without the reading. So a
    label that one boundary finds wrong does not bend the others.

    Attributes:
        readings: those taken in last.
        epsilon: () the learned chance of a wrong label, for the readings that came without one.
    """

    def __init__(self, shapes: Shapes, read: Places, readings: Readings) -> None:
        self._shapes, self._read, self.readings = shapes, read, readings
        self._boundaries: dict[int, Boundary] = {}
        self._odds = torch.zeros_like(readings.told)  # (n, K) of each phase against the one read, held out
        self._passed = torch.full_like(readings.told, torch.inf)  # (n, K) the log odds that the boundaries last had
        self.epsilon = readings.learn_epsilon(self._odds)

    def __getitem__(self, key: int) -> Boundary:
        if key not in self._boundaries:
            self._fit(key)
        return self._boundaries[key]

    def update(self, read: Places, readings: Readings, keys: Iterable[int]) -> set[int]:
        """Take in `readings`, which extend the last ones, and add the pairs `keys`. Return the keys that changed."""
        if len(read) - len(self._read) > MANY:
            self.epsilon = self.epsilon.clamp_min(WARY)
        self._odds, self._passed = readings.grown(self._odds, 0.0), readings.grown(self._passed, torch.inf)
        self._passed[readings.new_claims(self.readings).any(1)] = torch.inf
        self._read, self.readings = read, readings
        keys, changed = sorted({*keys, *self._boundaries}), set[int]()
        for _ in range(MAX_ROUNDS):
            moved = self._weigh()
            due = ((readings.claims.T.double() @ moved.double()) > 0).tolist()
            fitted = set()
            for key in keys:
                first, second = divmod(key, STRIDE)
                if (key not in self._boundaries or due[first][second] or due[second][first]) and self._fit(key):
                    fitted.add(key)
            self.epsilon = readings.learn_epsilon(self._held_out())
            changed |= fitted
            if not fitted:
                break
        return changed

    def beliefs(self) -> Tensor:
        """Return the (n, K) chance of each phase at the places read."""
        return (self._held_out().log() + self.readings.log_likelihood(self.epsilon)).softmax(1)

    def _held_out(self) -> Tensor:
        odds = self._odds.clamp(1 / MAX_ODDS, MAX_ODDS).scatter(1, self._best, 1.0)
        return odds / odds.sum(1, keepdim=True)

    def _weigh(self) -> Tensor:
        """Work out L and T for every reading and rival, and return (n, K) where their odds have moved."""
        log_likelihood = self.readings.log_likelihood(self.epsilon)
        greatest, self._best = log_likelihood.max(1, keepdim=True)
        self._likelihood = (log_likelihood - greatest).clamp_min(-MAX_LOG_ODDS).exp()
        rivals = (self._likelihood * self._odds.clamp_max(MAX_ODDS)).scatter(1, self._best, 0.0)
        top, phase = pad(rivals, (0, 1)).topk(2, 1)
        is_top = torch.arange(rivals.shape[1], device=phase.device) == phase[:, :1]
        self._third = torch.where(is_top, top[:, 1:], top[:, :1])
        log_odds = torch.log((1 + self._third) / (self._likelihood + self._third))
        moved = (log_odds - self._passed).abs() > MOVED
        self._passed = torch.where(moved, log_odds, self._passed)
        return moved

    def _fit(self, key: int) -> bool:
        a, b = divmod(key, STRIDE)
        if key not in self._boundaries:
            self._boundaries[key] = Boundary(a, b, self._shapes, self._read[:0])
        is_a, is_b = self._best[:, 0] == a, self._best[:, 0] == b
        third = torch.where(is_a, self._third[:, b], torch.where(is_b, self._third[:, a], 1.0))
        log_odds = torch.log((self._likelihood[:, a] + third) / (self._likelihood[:, b] + third))
        rows = torch.nonzero(self.readings.claims[:, a] | self.readings.claims[:, b])[:, 0]
        held_out, changed = self._boundaries[key].fit(self._read, rows, log_odds)
        odds = torch.logit(held_out, 1e-6).exp().nan_to_num(1.0)
        self._odds[:, b] = torch.where(is_a, 1 / odds, self._odds[:, b])
        self._odds[:, a] = torch.where(is_b, odds, self._odds[:, a])
        return changed
