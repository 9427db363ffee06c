"""A Gaussian process for each phase's logit, with the Matern 1/2 kernel of appendix 7.2 (Eqs. 1 and 2).

Shapes: K phases, n readings, m points, e coordinates.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

LENGTHS = (0.25, 5.0)
LENGTHS_TRIED = 6
MAX_NOISE = 1.0
MIN_VARIANCE = 1e-3


def distances(a: Tensor, b: Tensor) -> Tensor:
    """Return the Euclidean distances between rows; the faster way, by a matrix product, loses half the digits."""
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


@dataclass(frozen=True)
class Kernels:
    """`variance * exp(-r / length)` for each phase, and the variance of its `noise`; each is (K,)."""

    variance: Tensor
    length: Tensor
    noise: Tensor

    def __call__(self, apart: Tensor) -> Tensor:
        """Return the (K, a, b) covariances at (a, b) distances."""
        return (apart / -self.length[:, None, None]).exp_().mul_(self.variance[:, None, None])

    @classmethod
    def fit(cls, x: Tensor, logits: Tensor) -> Self:
        """Maximise each phase's marginal likelihood of its column of the (n, K) logits at the (n, e) points.

        The phases share one scan of lengths. A parabola through the best three then gives each its own.
        """
        apart = distances(x, x)
        shortest, longest = map(math.log, LENGTHS)
        tried = torch.linspace(shortest, longest, LENGTHS_TRIED, dtype=x.dtype, device=x.device)
        costs = _profile(apart, tried.exp(), logits)[0]
        best = costs.argmin(0)
        middle = best.clamp(1, LENGTHS_TRIED - 2)
        before, at, after = (costs.gather(0, (middle + step)[None])[0] for step in (-1, 0, 1))
        curvature = before - 2 * at + after
        vertex = tried[middle] + (tried[1] - tried[0]) * (before - after) / (2 * curvature)
        length = torch.where(curvature > 0, vertex, tried[best]).exp().clamp(*LENGTHS)
        _, variance, noise = _profile(apart, length, logits.T[..., None])
        return cls(variance[:, 0], length, noise[:, 0])


def _profile(apart: Tensor, lengths: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For (L,) lengths and (n, J) or (L, n, J) logits: the (L, J) least -2 log likelihood, its variance and its noise.

    In the eigenvectors of the correlation matrix, every ratio of noise to variance costs one sum, and the best
    variance for a ratio is known in closed form.
    """
    values, vectors = torch.linalg.eigh((apart / -lengths[:, None, None]).exp())
    ratios = torch.logspace(-6, 1, 57, dtype=apart.dtype, device=apart.device)[:, None]
    spectrum = values.clamp_min(0)[:, None, :] + ratios
    misfit = spectrum.reciprocal() @ (vectors.mT @ logits).square()
    variance = (misfit / len(apart)).clamp_min(MIN_VARIANCE).minimum(MAX_NOISE / ratios)
    cost, best = (misfit / variance + len(apart) * variance.log() + spectrum.log().sum(-1, keepdim=True)).min(1)
    variance = variance.gather(1, best[:, None])[:, 0]
    return cost, variance, variance * ratios[best, 0]


@dataclass(frozen=True)
class Marginals:
    """The posterior at the (m, e) points `x`: (m, K) `mean` and `variance`.

    `whitened`, (K, n, m), is their covariance with the readings under the inverse Cholesky factor, so that the
    posterior covariance of two points is the kernel less the product of their columns.
    """

    x: Tensor
    mean: Tensor
    variance: Tensor
    whitened: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Marginals":
        return Marginals(self.x[rows], self.mean[rows], self.variance[rows], self.whitened[..., rows])


class Posterior:
    """Eq. 2, given the (n, K) logits at the (n, e) points `x`."""

    def __init__(self, kernels: Kernels, x: Tensor, logits: Tensor) -> None:
        self.kernels, self.x, self.logits = kernels, x, logits
        covariance = kernels(distances(x, x))
        covariance.diagonal(dim1=1, dim2=2).add_(kernels.noise[:, None])
        self._factor = torch.linalg.cholesky(covariance)
        self._whitened_logits = torch.linalg.solve_triangular(self._factor, logits.T[..., None], upper=False)

    def at(self, x: Tensor) -> Marginals:
        whitened = torch.linalg.solve_triangular(self._factor, self.kernels(distances(self.x, x)), upper=False)
        mean = (self._whitened_logits.mT @ whitened)[:, 0]
        variance = (self.kernels.variance[:, None] - whitened.square().sum(1)).clamp_min(0)
        return Marginals(x, mean.T, variance.T, whitened)
