"""Cluster vectors of many configurations at once, by counting bits."""

from functools import lru_cache

import numpy as np
from numba import njit
from numpy.typing import NDArray

from phasescout.physics.alloy.lattice import Floats, Indices, Lattice, Occupations, Structure, Supercell

_WORD = 64


def cluster_vectors(supercell: Supercell, occupations: Occupations) -> Floats:
    """(S, P) for S configurations (S, N), equal to icet's `get_cluster_vector` of each."""
    lattice = supercell.lattice
    sites, species = lattice.meanings.T
    by_cell = occupations.T.reshape(supercell.cells, len(lattice.species), -1)
    values = (by_cell[:, sites] == species.astype(np.int8)[:, None]).reshape(-1, len(occupations))
    counts = np.zeros((len(lattice.weights), len(occupations)), np.uint64)
    _count(np.ascontiguousarray(values).view(np.uint8), *_factors(supercell), lattice.kinds, counts)
    return np.asarray(lattice.constant + (counts.T / supercell.cells) @ lattice.weights)


def cluster_vector(lattice: Lattice, structure: Structure) -> Floats:
    """(P,) for one structure."""
    return np.asarray(cluster_vectors(lattice.supercell(structure.matrix), lattice.occupations(structure)[None])[0])


@lru_cache(maxsize=64)
def _factors(supercell: Supercell) -> tuple[Indices, Indices]:
    """The F distinct factors as seen from each cell, (C, F), and which of them make up each monomial, (T, K)."""
    distinct, monomials = np.unique(supercell.monomials, return_inverse=True)
    return np.ascontiguousarray(supercell.translated(distinct)), monomials


@njit(cache=True, nogil=True)
def _count(
    values: NDArray[np.uint8], factors: Indices, monomials: Indices, kinds: Indices, counts: NDArray[np.uint64]
) -> None:
    """Add to `counts` (kinds, S) the monomials that are 1, given the `values` (C * V, S) of the variables.

    A word holds one factor in 64 cells, so that one AND multiplies them all. The inner loops run over the
    configurations, which the compiler turns into vector instructions.
    """
    size = values.shape[1]
    words = np.empty((factors.shape[1], size), np.uint64)
    product = np.empty(size, np.uint64)
    for first in range(0, len(factors), _WORD):
        words.fill(0)
        for factor in range(len(words)):
            for bit in range(min(_WORD, len(factors) - first)):
                variable = factors[first + bit, factor]
                for s in range(size):
                    words[factor, s] |= np.uint64(values[variable, s]) << np.uint64(bit)
        for monomial in range(len(monomials)):
            product.fill(~np.uint64(0))
            for factor in monomials[monomial]:
                for s in range(size):
                    product[s] &= words[factor, s]
            kind = kinds[monomial]
            for s in range(size):
                counts[kind, s] += _ones(product[s])


@njit(cache=True)
def _ones(word: np.uint64) -> np.uint64:
    """The number of bits set. LLVM knows this idiom, and uses the processor's instruction for it."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (word * np.uint64(0x0101010101010101)) >> np.uint64(56)
