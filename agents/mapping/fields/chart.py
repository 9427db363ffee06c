"""What the model knows at a fixed set of points, kept between readings so that only what changed is worked out."""

from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from .duels import STRIDE, Duels
from .geometry import SAME_POINT, Places, distances

CONTENDERS = 5
SUREST = 1e-5  # no duel is surer, so a phase that loses one can still win where every phase does


def groups(keys: Tensor, chosen: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Yield each key among the `chosen` entries of a table, with the rows and columns that hold it."""
    rows, columns = torch.nonzero(chosen, as_tuple=True)
    ordered, order = keys[rows, columns].sort(stable=True)
    distinct, counts = ordered.unique_consecutive(return_counts=True)
    sizes = counts.tolist()
    return zip(distinct.tolist(), rows[order].split(sizes), columns[order].split(sizes), strict=True)


class Chart:
    """At each of m places, the C phases found nearest, and the outcome of their D = C (C - 1) / 2 duels.

    Attributes:
        contenders: (m, C) phases, or -1 for an empty seat.
        keys: (m, D) the pair in each duel, negative where a seat is empty.
        chances: (m, C) of each contender.
        leverage: (m, D) kept here for `acquisition`, and NaN wherever the duel has changed since.
        reading: (m,) row of the reading at that very place, or -1.
    """

    def __init__(self, places: Places, guided: bool) -> None:
        self.places, x = places, places.x
        self._left, self._right = torch.triu_indices(CONTENDERS, CONTENDERS, 1, device=x.device)
        self.contenders = torch.full((len(x), CONTENDERS), -1, device=x.device)
        self._distance = x.new_full(self.contenders.shape, torch.inf)
        self.keys = torch.full((len(x), len(self._left)), -1, device=x.device)
        self._odds = x.new_ones(self.keys.shape)  # of the lower-numbered phase
        self._stale = torch.zeros_like(self.keys, dtype=torch.bool)
        self.chances = x.new_zeros(self.contenders.shape)
        self.leverage = x.new_full(self.keys.shape, torch.nan)
        self.reading = torch.full((len(x),), -1, device=x.device)
        self._noted = 0
        if guided:
            for phase, distance in enumerate(places.remoteness.T):
                self._approach(phase, distance)

    def add(self, read: Places, claims: Tensor) -> None:
        """Note that the n places `read` speak for the phases that the (n, K) `claims` mark."""
        for phase in torch.nonzero(claims.any(0))[:, 0].tolist():
            for rows in torch.nonzero(claims[:, phase])[:, 0].split(64):
                self._approach(phase, distances(self.places.x, read.x[rows]).amin(1))
        for start in range(self._noted, len(read), 64):
            distance, nearest = distances(self.places.x, read.x[start : start + 64]).min(1)
            self.reading = torch.where(distance < SAME_POINT, start + nearest, self.reading)
        self._noted = len(read)

    def new_pairs(self) -> list[int]:
        """Return the keys of the duels that have not been worked out yet."""
        return list(self.keys[self._stale & (self.keys >= 0)].unique().tolist())

    def refresh(self, duels: Duels, changed: Collection[int]) -> None:
        """Work out the duels that are new or whose boundary has `changed`, and from all of them the chances."""
        stale = self._stale | torch.isin(self.keys, self.keys.new_tensor(list(changed)))
        self.leverage.masked_fill_(stale, torch.nan)
        self._stale.zero_()
        held = self.keys >= 0
        for key, rows, columns in groups(self.keys, stale & held):
            self._odds[rows, columns] = torch.logit(duels[key].chance(self.places[rows]), SUREST).exp()

        # Pairwise coupling after Price et al. (1994): 1 / P(a) = 1 + the sum of the odds of each rival against a.
        left, right = self.sides(self.contenders)
        odds = torch.where(left < right, self._odds, 1 / self._odds)
        against = torch.ones_like(self._distance)
        against.index_add_(1, self._left, held / odds).index_add_(1, self._right, held * odds)
        chances = 1 / against

        # Where a reading was taken its likelihood applies exactly, which the Gaussians only approximate.
        rows = torch.nonzero(self.reading >= 0)[:, 0]
        if len(rows) and duels.readings.claims.any():
            chances[rows] = duels.beliefs()[self.reading[rows]].gather(1, self.contenders[rows].clamp_min(0)) + 1e-30
        self.chances = torch.nn.functional.normalize(chances * (self.contenders >= 0), p=1, eps=1e-300)

    def sides(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return (m, C) values of the contenders as two (m, D) tables, one for each side of the duels."""
        return values.index_select(1, self._left), values.index_select(1, self._right)

    def _approach(self, phase: int, distance: Tensor) -> None:
        """Give `phase` its own seat, or else the farthest contender's, wherever the (m,) `distance` is less."""
        rows = torch.nonzero(distance < self._distance.amax(1))[:, 0]
        seat = self._distance[rows].nan_to_num().masked_fill(self.contenders[rows] == phase, torch.inf).argmax(1)
        self.contenders[rows, seat] = phase
        self._distance[rows, seat] = torch.minimum(distance[rows], self._distance[rows, seat])
        left, right = self.sides(self.contenders[rows])
        keys = torch.minimum(left, right) * STRIDE + torch.maximum(left, right)
        self._stale[rows] |= keys != self.keys[rows]
        self.keys[rows] = keys
