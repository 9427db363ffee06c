"""The shapes that a boundary may have, each a Gaussian-process prior on a field whose zero set is the boundary."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import torch
from torch import Tensor

from .geometry import distances

LONG, SHORT = 1.3, 0.29  # lengths of the bends and of the wiggles
# Beyond two dimensions readings lie too far apart to refute a smooth surface, so every curved one wiggles this much.
SURFACE_WIGGLE = 0.08


class Shape(NamedTuple):
    """A prior weight, and the spread of each part of the field. A slope of 1 makes the others distances."""

    weight: float
    offset: float
    slope: float
    bend: float
    wiggle: float
    grain: float


FREE = [
    Shape(0.15, 0.4, 1.0, 0.02, 0.0, 0.002),  # straight
    Shape(0.25, 0.4, 1.0, 0.25, 0.0, 0.002),  # gently curved
    Shape(0.20, 0.4, 0.5, 1.0, 0.01, 0.002),  # curved or closed
    Shape(0.07, 0.4, 0.5, 0.7, 0.15, 0.01),  # kinked
    Shape(0.03, 0.4, 0.5, 0.5, 0.5, 0.05),  # ragged, or in pieces
]
# These share their weight among the faces of the map, and have a slope of 1 across theirs.
PARALLEL = [
    Shape(0.2, 0.4, 0.0, 0.0, 0.0, 0.001),  # invariant reactions and line compounds
    Shape(0.1, 0.4, 0.1, 0.08, 0.0, 0.002),  # solubility limits
]
# Departures from a predicted boundary, the signed distance from which is the field's mean.
GUIDED = [
    Shape(3.0, 0.015, 0.01, 0.0, 0.005, 0.004),
    Shape(1.5, 0.05, 0.05, 0.1, 0.02, 0.006),
]


def matern(r: Tensor) -> Tensor:
    """Return the Matern 5/2 correlation at distances `r`, given in correlation lengths."""
    r = r * 5**0.5
    return torch.addcmul(r + 1, r, r, value=1 / 3) * torch.exp(-r)


@dataclass(frozen=True)
class Shapes:
    """H priors, evaluated side by side, on coordinates whose origin is the centre of the map."""

    log_weight: Tensor  # (H,)
    guided: Tensor  # (H,) 1 where the mean follows the predicted map, else 0
    slopes: Tensor  # (H, e, e) covariance of the gradient of the flat part
    parts: Tensor  # (H, 3) variances of the offset, the bends and the wiggles
    grain: Tensor  # (H,) variance that no two points share

    @classmethod
    def build(cls, normals: Tensor, dimensions: int, guided: bool) -> "Shapes":
        """Return every shape for a map of so many dimensions with these (D, e) face normals, `guided` or not."""
        faces, coordinates = normals.shape
        parallel = [shape._replace(weight=shape.weight / faces) for _ in normals for shape in PARALLEL]
        table = normals.new_tensor([*parallel, *FREE, *(GUIDED if guided else [])])
        weight, offset, slope, bend, wiggle, grain = table.T
        slopes = slope.square()[:, None, None] * torch.eye(coordinates, dtype=table.dtype, device=table.device)
        slopes[: len(parallel)] += (normals[:, :, None] * normals[:, None]).repeat_interleave(len(PARALLEL), 0)
        if dimensions > 2:
            wiggle = wiggle + SURFACE_WIGGLE * (bend > 0.05)
        follows = torch.zeros_like(weight)
        follows[len(parallel) + len(FREE) :] = 1
        return cls(weight.log(), follows, slopes, torch.stack([offset, bend, wiggle], 1).square(), grain.square())

    def __len__(self) -> int:
        return self.grain.shape[0]

    def __getitem__(self, rows: Tensor) -> "Shapes":
        return Shapes(*(getattr(self, field.name)[rows] for field in fields(self)))

    def covariance(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the (H, m, n) covariance without the grain: a plane, its bends and its wiggles."""
        r = distances(x, y)
        curved = self.parts @ torch.stack([torch.ones_like(r), matern(r / LONG), matern(r / SHORT)]).flatten(1)
        return curved.view(len(self), *r.shape).baddbmm_(x @ self.slopes, y.T.expand(len(self), -1, -1))

    def variance(self, x: Tensor) -> Tensor:
        """Return the (H, m) variance, grain included."""
        flat = self.slopes.flatten(1) @ (x[:, :, None] * x[:, None]).flatten(1).T
        return flat + (self.parts.sum(1) + self.grain)[:, None]
