"""The alloy that an `[alloy]` table describes."""

from dataclasses import dataclass
from typing import Self

import ase.build
import ase.io
import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from ase.neighborlist import neighbor_list
from icet import ClusterSpace

from phasescout.agents.alloy.pool import PoolDesign
from phasescout.campaign.errors import InputError
from phasescout.campaign.settings.alloy import AlloySettings
from phasescout.physics.alloy.cluster_space import lattice_of
from phasescout.physics.alloy.lattice import Lattice, as_matrix

# About how many clusters may touch one site. Common expansions have a few thousand; icet takes hours over millions.
MAX_CLUSTERS = 1_000_000
MAX_CUTOFF = 30.0  # Å


@dataclass(frozen=True)
class AlloySystem:
    """icet's cluster space, the same as arrays, and where to look for new structures."""

    space: ClusterSpace
    lattice: Lattice
    design: PoolDesign

    @classmethod
    def from_settings(cls, settings: AlloySettings) -> Self:
        try:
            _check_method(settings.fit_method)
            cell = _read_cell(settings)
            _check_species(cell, settings.species)
            _check_cutoffs(cell, settings.cutoffs)
            space = ClusterSpace(cell, list(settings.cutoffs), settings.species)
            lattice = lattice_of(space, settings.vacancy)
            # Supercells repeat the user's cell, which icet may have reduced to a smaller one.
            given = cell.cell.array @ np.linalg.inv(lattice.cell)
            supercells = [lattice.supercell(as_matrix(as_matrix(repeats) @ given)) for repeats in settings.supercells]
            return cls(space, lattice, PoolDesign(supercells, settings.concentrations, settings.annealing))
        except (ValueError, RuntimeError) as error:
            raise InputError(f"[alloy]: {str(error).rstrip('.')}.") from error


def _check_method(method: str) -> None:
    if method != "ardr":
        from trainstation import available_fit_methods

        if method not in available_fit_methods:
            raise ValueError(f'"fit_method" is "{method}". Choose from {", ".join(available_fit_methods)}')


def _read_cell(settings: AlloySettings) -> Atoms:
    try:
        if crystal := settings.crystal:
            cell = ase.build.bulk(crystal.formula, crystal.structure, a=crystal.a, c=crystal.c)
        else:
            [cell] = ase.io.read(str(settings.primitive), "-1:", do_not_split_by_at_sign=True)
    except Exception as error:  # Each of ASE's readers fails in its own way.
        source = settings.primitive or '"crystal"'
        raise ValueError(f"ASE makes no structure of {source}: {type(error).__name__}: {error}") from error
    if cell.cell.rank < 3:
        raise ValueError(f"{settings.primitive} has no cell. Save it with its three lattice vectors")
    return Atoms(cell.numbers, cell.positions, cell=cell.cell, pbc=True)


def _check_species(cell: Atoms, species: list[list[str]]) -> None:
    if len(species) != len(cell):
        sites = ", ".join(cell.symbols)
        raise ValueError(f'"species" has {len(species)} lists, but it needs one for each site of the cell: {sites}')
    if unknown := {symbol for allowed in species for symbol in allowed} - set(atomic_numbers):
        raise ValueError(f'"species" has {", ".join(sorted(unknown))}, which is no element. Write a vacancy as "X"')


def _check_cutoffs(cell: Atoms, cutoffs: list[float]) -> None:
    for others, cutoff in enumerate(cutoffs, start=1):
        if cutoff > MAX_CUTOFF:
            raise ValueError(f'"cutoffs" has {cutoff:g} Å, over the limit of {MAX_CUTOFF:g} Å')
        neighbours = len(neighbor_list("i", cell, cutoff)) / len(cell)
        # Each further site must lie within reach of those before it, which about half of the neighbours do.
        if np.prod([neighbours / 2**before / (before + 1) for before in range(others)]) > MAX_CLUSTERS:
            raise ValueError(f"a cutoff of {cutoff:g} Å gives millions of clusters of {others + 1} sites. Shorten it")
