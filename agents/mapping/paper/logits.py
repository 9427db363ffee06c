"""From probabilities to logits (Eqs. 4 and 9), and from uncertain logits back to probabilities (Eqs. 3, 5 and 6)."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

CLIP = 0.01
HERMITE_NODES = 120
STEPS = 24  # of the outer integral
REACH = 10.0  # of the table, in standard deviations
GUMBEL_VARIANCE = math.pi**2 / 6


def to_logits(probabilities: Tensor) -> Tensor:
    """Eq. 4: (..., K) probabilities, clipped, to (..., K) logits that sum to 0."""
    logs = probabilities.clamp(CLIP / (probabilities.shape[-1] - 1), 1 - CLIP).log()
    return logs - logs.mean(-1, keepdim=True)


def fantasy_logits(epsilon: Tensor, phases: int) -> Tensor:
    """Eq. 9: the (m, K, K) logits of reading each phase, wrong with the (m,) chances `epsilon`."""
    read = torch.eye(phases, dtype=torch.bool, device=epsilon.device)
    epsilon = epsilon[:, None, None]
    return to_logits(torch.where(read, 1 - epsilon, epsilon / (phases - 1)))


def expected_softmax(mean: Tensor, variance: Tensor) -> Tensor:
    """Eq. 5: the (m, K) mean of the softmax of independent normal logits, at a cost that is linear in K.

    A softmax is the chance that a logit is the largest once Gumbel noise is added to each. The noisy logits are
    independent, so the K-fold integral becomes one over the level t of the largest. It needs only each one's
    H(t) = -log P(noisy logit < t), which is a Gauss-Hermite sum in one dimension.
    """
    spread = (variance + GUMBEL_VARIANCE).sqrt()
    low, high = ((mean + reach * spread).amax(1, keepdim=True) for reach in (-1.8, 2.2))
    levels = low + (high - low) * torch.linspace(0, 1, STEPS, dtype=mean.dtype, device=mean.device)
    standard = (levels[:, None, :] - mean[..., None]) / (REACH * spread[..., None])
    shape = (2 * variance.sqrt() / spread - 1)[..., None]
    where = torch.view_as_real(torch.complex(standard, shape))  # Much faster than stacking along the last axis.
    table = _log_hazard_table(mean.device)
    hazard = torch.nn.functional.grid_sample(
        table, where.reshape(1, -1, STEPS, 2), padding_mode="border", align_corners=True
    )
    hazard = hazard.view(standard.shape).exp()
    below = (-hazard.sum(1)).exp()
    # The largest falls between two levels as often as `below` rises, and is each logit in proportion to its fall in H.
    falls = torch.cat([hazard[..., :1], hazard[..., :-1] - hazard[..., 1:], hazard[..., -1:]], dim=-1)
    rises = torch.cat([below[:, :1], below.diff(dim=1), 1 - below[:, -1:]], dim=1)
    return (falls * (rises / falls.sum(1).clamp_min(1e-300))[:, None]).sum(-1)


@cache
def _log_hazard_table(device: torch.device) -> Tensor:
    """Return log H, (1, 1, shape, level), of a noisy logit of unit variance whose normal part is `shape` wide."""
    nodes, weights = (torch.from_numpy(part) for part in np.polynomial.hermite_e.hermegauss(HERMITE_NODES))
    shape = torch.linspace(0, 1, 65, dtype=torch.float64).clamp_max(0.999)[:, None, None]
    level = torch.linspace(-REACH, REACH, 257, dtype=torch.float64)[:, None]
    gumbel = (level - shape * nodes) * (GUMBEL_VARIANCE / (1 - shape.square())).sqrt()
    hazards, weights = (-gumbel).clamp(-600, 600).exp(), weights / weights.sum()
    # Whichever of P(above) and P(below) is the smaller keeps its digits.
    above = -torch.expm1(-hazards) @ weights
    hazard = torch.where(above < 0.5, -torch.log1p(-above), -(weights.log() - hazards).logsumexp(-1))
    return hazard.log()[None, None].to(device)


def likeliest(mean: Tensor, variance: Tensor) -> Tensor:
    """Eq. 6: the (m,) phase with the largest Eq. 5, which is integrated only where the means leave it in doubt.

    Of two logits with one variance, the one with the larger mean wins. More variance is worth at most half as much
    mean, because the second derivative of a difference of softmaxes is nowhere larger than the first.
    """
    top, winner = mean.max(1, keepdim=True)
    rivals = top - mean < (variance - variance.gather(1, winner)).abs() / 2
    winner, close = winner[:, 0], rivals.any(1)
    if close.any():
        winner[close] = expected_softmax(mean[close], variance[close]).argmax(1)
    return winner
