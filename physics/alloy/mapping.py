"""Map atoms, relaxed or not, back onto the lattice."""

import numpy as np
from ase import Atoms
from icet.tools import map_structure_to_reference

from phasescout.physics.alloy.atoms import without_placeholders
from phasescout.physics.alloy.lattice import Floats, Indices, Lattice, Matrix, Structure, as_matrix

_ON_SITE = 1e-4  # Å
# A relaxed atom still belongs to a site within this share of the distance between two sites.
_NEAR_SITE = 0.45


def structure_of(lattice: Lattice, atoms: Atoms, max_strain: float, origin: Structure | None = None) -> Structure:
    """The structure of atoms in any order and orientation, with or without placeholders.

    `origin` is the structure that they relaxed from, if that is known. Their cell vectors are then its own, strained.

    Raises:
        ValueError: if the cell's principal strains differ by over `max_strain`, or an atom has no site of its own
            nearby, or one that does not allow it.
    """
    if not atoms.pbc.all() or atoms.cell.rank < 3:
        raise ValueError("the structure is not periodic in three directions")
    atoms = without_placeholders(lattice, atoms)
    if foreign := set(atoms.symbols).difference(*lattice.species):
        raise ValueError(f"{', '.join(sorted(foreign))} is not among the lattice's species")
    if origin is not None:
        structure = _relaxed_from(lattice, origin.matrix, atoms, max_strain)
    else:
        structure = _unrelaxed(lattice, atoms) or _unrelaxed(lattice, _searched_by_icet(lattice, atoms, max_strain))
    if structure is None:
        raise ValueError("the atoms have left the sites that allow them")
    return structure


def _unrelaxed(lattice: Lattice, atoms: Atoms) -> Structure | None:
    matrix = as_matrix(atoms.cell.array @ np.linalg.inv(lattice.cell))
    if np.abs(matrix @ lattice.cell - atoms.cell.array).max() > _ON_SITE:
        return None
    return _seated(lattice, matrix, atoms.get_chemical_symbols(), atoms.positions, _ON_SITE)


def _relaxed_from(lattice: Lattice, matrix: Matrix, atoms: Atoms, max_strain: float) -> Structure | None:
    """With the supercell known there is no need of icet's search, which takes minutes over a large, strained cell."""
    ideal = matrix @ lattice.cell
    _check_strain(np.linalg.solve(ideal, atoms.cell), max_strain)
    positions, reach = atoms.get_scaled_positions(wrap=False) @ ideal, _NEAR_SITE * _site_distance(lattice)
    # If the atoms have drifted as a whole, the first of them marks one of the sites.
    for shift in [np.zeros(3), *(positions[:1] - lattice.positions)]:
        drift = shift + _nearest_sites(lattice, positions - shift)[1].mean(axis=0)
        if structure := _seated(lattice, matrix, atoms.get_chemical_symbols(), positions - drift, reach):
            return structure
    return None


def _seated(lattice: Lattice, matrix: Matrix, symbols: list[str], positions: Floats, reach: float) -> Structure | None:
    """The structure, if each atom has a site to itself within `reach`, and every site holds what it allows."""
    supercell = lattice.supercell(matrix)
    places, displacements = _nearest_sites(lattice, positions)
    sites = supercell.cell_at(places[:, :3]) * len(lattice.species) + places[:, 3]
    seats = dict(zip(sites.tolist(), symbols, strict=True))
    if len(seats) < len(symbols) or (np.linalg.norm(displacements, axis=1) > reach).any():
        return None
    filling = tuple(seats.get(site, lattice.vacancy) for site in range(supercell.sites))
    if any(symbol not in allowed for symbol, allowed in zip(filling, lattice.species * supercell.cells, strict=True)):
        return None
    return Structure(matrix, filling)


def _nearest_sites(lattice: Lattice, positions: Floats) -> tuple[Indices, Floats]:
    """For each of (n, 3): the cell and basis site that are nearest (n, 4), and the way from there in Å (n, 3)."""
    offsets = (positions[:, None] - lattice.positions) @ np.linalg.inv(lattice.cell)
    cells = np.rint(offsets).astype(int)
    displacements = (offsets - cells) @ lattice.cell
    nearest = np.arange(len(positions)), np.linalg.norm(displacements, axis=2).argmin(axis=1)
    return np.column_stack([cells[nearest], nearest[1]]), displacements[nearest]


def _site_distance(lattice: Lattice) -> float:
    images = (np.indices((3, 3, 3)).reshape(3, -1).T - 1) @ lattice.cell
    distances = np.linalg.norm(lattice.positions[:, None, None] - lattice.positions[:, None] + images, axis=-1)
    return float(distances[distances > _ON_SITE].min())


def _searched_by_icet(lattice: Lattice, atoms: Atoms, max_strain: float) -> Atoms:
    """The atoms put back on the sites of whichever supercell fits them."""
    # icet undoes a change of volume by counting the atoms that are never replaced by a vacancy, if there are any.
    filled = {symbol for allowed in lattice.species if lattice.vacancy not in allowed for symbol in allowed}
    countable = filled and not any(filled & set(allowed) for allowed in lattice.species if lattice.vacancy in allowed)
    if np.linalg.det(atoms.cell.array @ lattice.cell) < 0:  # icet takes no cell of the other hand.
        atoms = Atoms(atoms.numbers, atoms.positions, cell=-atoms.cell.array, pbc=True)
    primitive = Atoms([allowed[0] for allowed in lattice.species], lattice.positions, cell=lattice.cell, pbc=True)
    try:
        mapped, mapping = map_structure_to_reference(
            atoms,
            primitive,
            inert_species=sorted(filled) if countable else None,
            assume_no_cell_relaxation=not countable,
            suppress_warnings=True,
        )
    except ValueError as error:
        raise ValueError(f"the structure has left the lattice: {str(error).splitlines()[0]}") from error
    _check_strain(np.eye(3) + mapping.strain_tensor, max_strain)
    if mapping.ambiguous_sites:
        raise ValueError(f"the atoms have left their sites, by up to {mapping.drmax:.2f} Å")
    return without_placeholders(lattice, mapped)


def _check_strain(deformation: Floats, max_strain: float) -> None:
    stretches = np.linalg.svd(deformation, compute_uv=False)
    if (strain := np.ptp(stretches) / np.cbrt(stretches.prod())) > max_strain:
        raise ValueError(f"the cell has left the lattice: its strains differ by {strain:.2f}, over {max_strain:g}")
