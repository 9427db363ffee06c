"""Points as the model sees them, and the flat faces of the region that they fill."""

from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

SAME_POINT = 1e-8
UNPREDICTED = 0.1  # remoteness, everywhere, of a phase that the predicted map lacks


def distances(x: Tensor, y: Tensor) -> Tensor:
    """Return the (m, n) distances between (m, e) and (n, e) points, exactly 0 where two coincide."""
    return torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist")


@dataclass(frozen=True)
class Places:
    """m points, with what a predicted map says of them."""

    x: Tensor  # (m, e) from the centre of the map
    remoteness: Tensor  # (m, J) distance from the predicted region of each phase; J is 0 without a predicted map

    def __len__(self) -> int:
        return self.x.shape[0]

    def __getitem__(self, rows: Tensor | slice) -> "Places":
        return Places(self.x[rows], self.remoteness[rows])

    def __add__(self, other: "Places") -> "Places":
        return Places(torch.cat([self.x, other.x]), torch.cat([self.remoteness, other.remoteness]))

    def depth(self, first: int, second: int) -> Tensor:
        """Return (m,) how far each point lies on the side of `first`, across its predicted boundary with `second`."""
        to_first, to_second = (
            self.remoteness[:, phase] if phase < self.remoteness.shape[1] else UNPREDICTED for phase in (first, second)
        )
        return self.x.new_zeros(len(self)) + to_second - to_first


def face_normals(x: Tensor) -> Tensor:
    """Return the (D, e) unit normals of the flat faces of the (N, e) points.

    These are the axes that vary, and any sum of two axes or of all of them that ends in a face of its own, as it does
    where fractions leave the balance to a component that has no axis.
    """
    axes = torch.eye(x.shape[1], dtype=x.dtype, device=x.device)[x.amax(0) - x.amin(0) > SAME_POINT]
    if len(axes) < 2:
        return axes

    def on_face(normal: Tensor) -> int:
        height = x @ normal
        return int((height > height.max() - 1e-6).sum())

    normals, smallest_face = list(axes), min(on_face(-axis) for axis in axes)
    for total in [*(first + second for first, second in combinations(axes, 2)), axes.sum(0)]:
        normal = total / total.norm()
        if max(2, 0.75 * smallest_face) < on_face(normal) < len(x):
            likeness = torch.corrcoef(torch.stack([normal, *normals]) @ x.T)[0, 1:]
            if likeness.abs().max() < 0.999:
                normals.append(normal)
    return torch.stack(normals)
