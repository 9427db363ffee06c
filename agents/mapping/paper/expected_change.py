"""The paper's acquisition function: how much of the map a reading is expected to change (Eqs. 7 to 9)."""

import torch
from torch import Tensor

from phasescout.agents.mapping.paper.logits import fantasy_logits, likeliest
from phasescout.agents.mapping.paper.regression import Kernels, Marginals, distances

CERTAIN = 0.95  # a candidate surer than this is skipped,
UNLIKELY = 0.04  # and so is an outcome less likely than this;
RADIUS = 0.5 + 1e-9  # changes are counted within this distance
BLOCK = 64  # candidates at a time, whose covariances then stay in the processor's cache


def expected_change(
    kernels: Kernels, grid: Marginals, grid_chances: Tensor, candidates: Marginals, chances: Tensor, epsilon: Tensor
) -> Tensor:
    """Eq. 8: the (m,) share of the grid that a reading at each candidate is expected to give another phase.

    Args:
        grid: the posterior on the N points of the map, where Eq. 5 gives the (N, K) `grid_chances`.
        candidates: the same at m points, with their (m, K) `chances`.
        epsilon: (m,) the noise of the fantasy readings.
    """
    gains = torch.zeros_like(epsilon)
    odds, winners = grid_chances.clamp_min(1e-300).log().topk(2, dim=1)
    lead = odds[:, 0] - odds[:, 1]
    uncertain = torch.nonzero(chances.amax(1) <= CERTAIN)[:, 0]
    for rows in uncertain.split(BLOCK):
        # Neighbouring rows are mostly neighbouring points, so a stretch of the grid holds all that they can change.
        apart = distances(candidates.x[rows], grid.x)
        reached = torch.nonzero((apart <= RADIUS).any(0))[:, 0]
        if not len(reached):
            continue
        near = slice(int(reached[0]), int(reached[-1]) + 1)
        weights = torch.where(chances[rows] >= UNLIKELY, chances[rows], 0.0)
        fantasies = fantasy_logits(epsilon[rows], chances.shape[1])
        changed = _changes(
            kernels, grid[near], winners[near, 0], lead[near], candidates[rows], apart[:, near], fantasies, weights
        )
        gains[rows] = (weights * changed).sum(1) / len(grid.x)
    return gains


def _changes(
    kernels: Kernels,
    grid: Marginals,
    winner: Tensor,
    lead: Tensor,
    candidates: Marginals,
    apart: Tensor,
    fantasies: Tensor,
    weights: Tensor,
) -> Tensor:
    """Count, (m, K), the points of the grid whose (N,) `winner` changes with each outcome of positive weight.

    With the kernels fixed, a fantasy at c is an exact rank-one update:
    `mean += cov(., c) / (var(c) + noise) * (logit - mean(c))` and `var -= cov(., c)^2 / (var(c) + noise)`.
    """
    covariance = kernels(apart).baddbmm_(candidates.whitened.mT, grid.whitened, alpha=-1)  # (K, m, N)
    precision = (candidates.variance + kernels.noise).reciprocal()  # (m, K)
    surprise = (fantasies - candidates.mean[:, None]) * precision[:, None] * (weights > 0)[..., None]  # (m, outcome, K)

    # The log odds of the winner, its `lead`, move by no more than twice the range of the changes in the means, plus
    # the changes in the variances. Most pairs of a candidate and a point are ruled out by that bound alone.
    size = covariance.abs()
    bound = (size * (2 * surprise.abs().amax(1).T[..., None]).addcmul(size, precision.T[..., None])).sum(0)
    source, target = torch.nonzero((bound >= lead) & (apart <= RADIUS), as_tuple=True)
    covariance = covariance[:, source, target].T
    shift, shrink = covariance[:, None] * surprise[source], covariance.square() * precision[source]
    bound = 2 * (shift.amax(2) - shift.amin(2)) + shrink.sum(1, keepdim=True)
    pair, outcome = torch.nonzero((bound >= lead[target, None]) & (weights > 0)[source], as_tuple=True)

    source, target = source[pair], target[pair]
    after = likeliest(grid.mean[target] + shift[pair, outcome], (grid.variance[target] - shrink[pair]).clamp_min(0))
    return torch.zeros_like(weights).index_put_((source, outcome), (after != winner[target]).double(), accumulate=True)
