"""Long-range order on any lattice, from the concentration waves of a configuration (Khachaturyan 1983).

An ordering is named by its strongest star of wave vectors, in units of the primitive reciprocal cell, and by how many
of the star's arms take part, k and -k being one. On fcc, L1_0 is `1 x (0 1/2 1/2)` and L1_2 is `3 x (0 1/2 1/2)`.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from phasescout.physics.alloy.lattice import Floats, Indices, Occupations, Supercell

DISORDERED = "disordered"
SEPARATED = "separated"

# An arm takes part if it has at least half the amplitude of the strongest.
_TAKES_PART = 0.5**2


@dataclass(frozen=True)
class Ordering:
    """A name, and the order parameter: the root of the share of all variance that lies in the named waves."""

    name: str
    order: float


def structure_factor(supercell: Supercell, occupations: Occupations) -> Floats:
    """(S, n, n, n): the share of each configuration's variance at each wave vector, for n x n x n cells."""
    by_cell = occupations.reshape(len(occupations), *supercell.shape, -1)
    power = np.zeros(by_cell.shape[:-1])
    for allowed, basis in supercell.lattice.sublattices.items():
        present = by_cell[..., basis, None] == np.arange(len(allowed))
        waves = np.fft.fftn(present - present.mean(axis=(1, 2, 3, 4), keepdims=True), axes=(1, 2, 3))
        power += (np.abs(waves) ** 2).sum(axis=(4, 5))
    return np.asarray(power / np.maximum(power.sum(axis=(1, 2, 3), keepdims=True), 1.0))


def find_ordering(supercell: Supercell, occupations: Occupations, threshold: float) -> Ordering:
    """The ordering of S samples (S, N) of one state. With no wave's amplitude above `threshold` it is disordered."""
    power, size = structure_factor(supercell, occupations), supercell.shape[0]
    vectors = supercell.coordinates
    opposites = supercell.cell_at(-vectors)
    power = power.reshape(len(power), -1)
    power = power + power[:, opposites] * (opposites != np.arange(len(vectors)))
    star = supercell.cell_at(vectors[power.sum(axis=0).argmax()] @ supercell.lattice.rotations)
    arms = np.unique(np.minimum(star, opposites[star]))
    # Sorted in each sample, because a small crystal drifts from one variant of its order to another.
    shares = np.sort(power[:, arms], axis=1).mean(axis=0)
    taking_part = shares[shares >= _TAKES_PART * shares[-1]]
    order = float(np.sqrt(taking_part.sum()))
    if shares[-1] < threshold**2:
        return Ordering(DISORDERED, order)
    if _spans_the_cell(vectors[arms], size):
        return Ordering(SEPARATED, order)
    wave = " ".join(str(Fraction(index, size)) for index in vectors[arms[0]].tolist())
    return Ordering(f"{len(taking_part)} x ({wave})", order)


def _spans_the_cell(arms: Indices, size: int) -> bool:
    """Whether the waves are the longest that fit, as they are when the alloy splits into two regions."""
    steps = np.minimum(arms, size - arms)
    return bool((steps.max(axis=1) == 1).any())
