"""Classical spins on a periodic honeycomb lattice, with a Dzyaloshinskii-Moriya interaction (Zhu et al., section 4).

A texture is a (2, L, L, 3) array of unit vectors: sublattice A or B, the cell along a2, the cell along a1, and xyz.
With a1 = (1, 0) and a2 = (1/2, sqrt(3)/2), B lies at (a1 + a2) / 3 from the A of its cell. Energies are in units of J.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Texture = NDArray[np.float64]

CELLS = 50
_ROOT3 = np.sqrt(3.0)
# Each bond of an A site: how many cells back along (a2, a1) its B site lies, and the bond's direction.
_BONDS = {(0, 0): (_ROOT3 / 2, 0.5, 0.0), (0, 1): (-_ROOT3 / 2, 0.5, 0.0), (1, 0): (0.0, -1.0, 0.0)}


@dataclass(frozen=True)
class Couplings:
    """The terms of Eq. 10 over J: the antisymmetric exchange d, the easy-axis anisotropy D and the field h."""

    antisymmetric: float
    anisotropy: float
    field: float


def site_positions(cells: int = CELLS) -> NDArray[np.float64]:
    """Return the (2, L, L, 2) positions of the sites, in lattice constants."""
    along_a2, along_a1 = np.mgrid[:cells, :cells]
    a_sites = np.stack([along_a1 + along_a2 / 2, along_a2 * _ROOT3 / 2], axis=-1)
    return np.stack([a_sites, a_sites + np.array([0.5, _ROOT3 / 6])])


def energy(texture: Texture, couplings: Couplings) -> float:
    """Return the energy per site (Eq. 10), with each bond counted once."""
    a_spins, b_spins = texture
    total = -couplings.anisotropy * (texture[..., 2] ** 2).sum() - couplings.field * texture[..., 2].sum()
    for shift, direction in _BONDS.items():
        neighbours = np.roll(b_spins, shift, axis=(0, 1))
        dm_vector = couplings.antisymmetric * np.cross([0, 0, 1], direction)
        total -= (a_spins * neighbours).sum() + (np.cross(a_spins, neighbours) @ dm_vector).sum()
    return float(total / texture[..., 2].size)


def magnetization(texture: Texture) -> float:
    """Return M (Eq. 13)."""
    return float(texture[..., 2].mean())


def topological_charge(texture: Texture) -> float:
    """Return Q (Eq. 12), with each hexagon cut into four triangles. It is a whole number, up to rounding."""
    # The corners of the hexagon below each cell's B site, anticlockwise: sublattice, and steps along (a2, a1).
    corners = [(0, 0, 0), (1, -1, 0), (0, -1, 1), (1, -1, 1), (0, 0, 1), (1, 0, 0)]
    ring = [np.roll(texture[sublattice], (-a2, -a1), axis=(0, 1)) for sublattice, a2, a1 in corners]
    triangles = [(0, 1, 2), (2, 3, 4), (4, 5, 0), (0, 2, 4)]
    return float(sum(_solid_angles(ring[i], ring[j], ring[k]).sum() for i, j, k in triangles) / (4 * np.pi))


def _solid_angles(s1: Texture, s2: Texture, s3: Texture) -> NDArray[np.float64]:
    """Return the signed areas (...) of the spherical triangles with corners (..., 3) (Eq. 11)."""
    real = 1 + (s1 * s2 + s2 * s3 + s3 * s1).sum(axis=-1)
    return np.asarray(2 * np.arctan2((s1 * np.cross(s2, s3)).sum(axis=-1), real))
