"""What a reading is worth to the boundaries, summed over the duels at its place.

A reading splits a duel with the variance P_a P_b / (P_a + P_b). Without noise, the map's Gini impurity is expected to
fall by that times the duel's leverage there: the mean over the map of (P_a + P_b)^2 times the squared influence.
"""

import torch
from torch import Tensor

from .chart import Chart, groups
from .duels import Duels
from .geometry import SAME_POINT, distances

TARGETS = 48  # points that stand for a boundary's doubtful zone
SOURCES = 600  # candidates that are weighed for one boundary
OPEN = 0.02  # a duel with less variance is settled, unless all are
# An even split serves later readings too, which one step ahead does not see. So leverage counts for less than in full.
USUAL_LEVERAGE, LEVERAGE_POWER = 0.01, 0.6
TINY = 1e-30


def refinement(
    chart: Chart, whole: Chart, pending: Chart | None, duels: Duels, epsilon: Tensor, generator: torch.Generator
) -> Tensor:
    """Return the (m,) gain to the `whole` map from a reading at each place of `chart`, wrong with (m,) `epsilon`."""
    first, second = chart.sides(chart.chances)
    split = first * second / (first + second + TINY)
    threshold = min(OPEN, 0.1 * float(split.max()))
    is_open = split > torch.where(chart.reading >= 0, 0.1 * threshold, threshold)[:, None]
    _update_leverage(chart, whole, duels, split, is_open, generator)
    leverage = chart.leverage.nan_to_num(0.0).clamp_min(1 / len(whole.places))
    leverage = USUAL_LEVERAGE * (leverage / USUAL_LEVERAGE) ** LEVERAGE_POWER
    if pending is not None:
        leverage *= _left_open(chart, pending, duels, is_open)

    # A reading names a with the chance `wrong + clear P_a`. Another where one was vague will be as vague.
    phases = max(2, duels.readings.claims.shape[1])
    clear = (1 - epsilon * phases / (phases - 1)).abs().clamp_max(1)
    repeats = chart.reading >= 0
    clear[repeats] = torch.minimum(clear[repeats], duels.readings.clarity[chart.reading[repeats]])
    clear, wrong = clear[:, None], (1 - clear[:, None]) / phases + TINY
    return (leverage * (clear * split).square() * (1 / (wrong + clear * first) + 1 / (wrong + clear * second))).sum(1)


def thin(mass: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Draw up to `count` rows systematically, in proportion to `mass`; return them, and how many each stands for."""
    chance = (mass * (count / mass.sum())).clamp_max(1)
    marks = (chance.cumsum(0) + float(torch.rand((), generator=generator, device=generator.device))).floor()
    rows = torch.nonzero(torch.diff(marks, prepend=marks.new_zeros(1)))[:, 0]
    return rows, 1 / chance[rows]


def _update_leverage(
    chart: Chart, whole: Chart, duels: Duels, split: Tensor, is_open: Tensor, generator: torch.Generator
) -> None:
    """Work out the leverage of the open duels of each boundary that lacks it for more than a tenth of them."""
    first, second = whole.sides(whole.chances)
    for key, rows, columns in groups(chart.keys, is_open):
        share = split[rows, columns]
        if share[chart.leverage[rows, columns].isnan()].sum() < 0.1 * share.sum():
            continue
        chart.leverage[rows, columns] = 0.0
        zone = (rows, columns) if chart is whole else torch.nonzero(whole.keys == key, as_tuple=True)
        if len(rows) > SOURCES:
            kept, _ = thin(share.square(), SOURCES, generator)
            rows, columns = rows[kept], columns[kept]
        a, b = first[zone], second[zone]
        targets, weight = thin(a * b + TINY, TARGETS, generator)
        # Doubt counts most where it is about to change a label: 2 sqrt(a b) is a + b for an even duel, else less.
        weight *= ((a + b) * 2 * (a * b).sqrt())[targets]
        influence = duels[key].influence(whole.places[zone[0][targets]], chart.places[rows])
        chart.leverage[rows, columns] = weight @ influence.square() / len(whole.places)


def _left_open(chart: Chart, pending: Chart, duels: Duels, is_open: Tensor) -> Tensor:
    """Return the (m, D) share of each duel's worth that the `pending` readings will leave."""
    left = torch.ones_like(chart.leverage)
    first, second = pending.sides(pending.chances)
    for key, coming, seats in groups(pending.keys, first * second > 0.1 * OPEN):
        rows, columns = torch.nonzero(is_open & (chart.keys == key), as_tuple=True)
        boundary, places, awaited = duels[key], chart.places[rows], pending.places[coming]
        # The product of the two regression slopes is the squared correlation of the outcomes.
        shared = (boundary.influence(awaited, places) * boundary.influence(places, awaited).T).clamp(0, 1)
        left[rows, columns] = (1 - (first + second)[coming, seats, None] * shared).square().prod(0)
    return left * (distances(chart.places.x, pending.places.x).amin(1, keepdim=True) > SAME_POINT)
