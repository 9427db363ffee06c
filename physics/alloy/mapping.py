"""Map atoms, relaxed or not, back onto the lattice."""

import numpy as np
from ase import Atoms
from icet.tools import map_structure_to_reference

from phasescout.physics.alloy.atoms import without_placeholders
from phasescout.physics.alloy.lattice import Floats, Lattice, Structure, as_matrix

_ON_SITE = 1e-4  # Å


def structure_of(lattice: Lattice, atoms: Atoms, max_strain: float, origin: Structure | None = None) -> Structure:
    """Map atoms onto the lattice, relaxed or not, with or without placeholders. `origin` is what they relaxed from.

    Raises:
        ValueError: if they have left the lattice: their cell's principal strains differ by over `max_strain`, or an
            atom lies nearer to another's site than to its own, or on a site that does not allow it.
    """
    if not atoms.pbc.all() or atoms.cell.rank < 3:
        raise ValueError("the structure is not periodic in three directions")
    atoms = without_placeholders(lattice, atoms)
    if foreign := set(atoms.symbols).difference(*lattice.species):
        raise ValueError(f"{', '.join(sorted(foreign))} is not among the lattice's species")
    structure = _read_sites(lattice, atoms) or _read_sites(lattice, _unrelaxed(lattice, atoms, max_strain, origin))
    if structure is None:
        raise ValueError("the structure does not fit the lattice")
    lattice.occupations(structure)
    return structure


def _read_sites(lattice: Lattice, atoms: Atoms) -> Structure | None:
    """The structure, if each atom has a lattice site to itself and sits right on it."""
    inverse = np.linalg.inv(lattice.cell)
    matrix = as_matrix(atoms.cell.array @ inverse)
    if np.abs(matrix @ lattice.cell - atoms.cell.array).max() > _ON_SITE:
        return None
    supercell = lattice.supercell(matrix)
    offsets = (atoms.positions[:, None] - lattice.positions) @ inverse
    cells = np.rint(offsets).astype(int)
    found, basis = np.nonzero(np.linalg.norm((offsets - cells) @ lattice.cell, axis=2) < _ON_SITE)
    sites = supercell.cell_at(cells[found, basis]) * len(lattice.species) + basis
    if len(set(sites)) != len(atoms):
        return None
    symbols = dict(zip(sites.tolist(), atoms.get_chemical_symbols(), strict=True))
    return Structure(matrix, tuple(symbols.get(site, lattice.vacancy) for site in range(supercell.sites)))


def _unrelaxed(lattice: Lattice, atoms: Atoms, max_strain: float, origin: Structure | None) -> Atoms:
    """The atoms put back on their sites by icet."""
    # icet undoes a change of volume by counting the atoms that are never replaced by a vacancy, if there are any.
    filled = {symbol for allowed in lattice.species if lattice.vacancy not in allowed for symbol in allowed}
    countable = filled and not any(filled & set(allowed) for allowed in lattice.species if lattice.vacancy in allowed)
    if origin is not None:
        ideal = origin.matrix @ lattice.cell
        # Otherwise the cell is strained too far, or was given other vectors, and icet must search for it.
        if _anisotropy(np.linalg.solve(ideal, atoms.cell)) <= max_strain:
            atoms.set_cell(ideal, scale_atoms=True)
            countable = False
    if np.linalg.det(atoms.cell.array @ lattice.cell) < 0:
        atoms.set_cell(-atoms.cell.array)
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
    if (strain := _anisotropy(np.eye(3) + mapping.strain_tensor)) > max_strain:
        raise ValueError(f"the cell has left the lattice: its strains differ by {strain:.2f}, over {max_strain:g}")
    if mapping.ambiguous_sites:
        raise ValueError(f"atoms have left their sites, by up to {mapping.drmax:.2f} Å")
    return without_placeholders(lattice, mapped)


def _anisotropy(deformation: Floats) -> float:
    """The largest principal stretch less the smallest, at constant volume."""
    stretches = np.linalg.svd(deformation, compute_uv=False)
    return float(np.ptp(stretches) / np.cbrt(stretches.prod()))
