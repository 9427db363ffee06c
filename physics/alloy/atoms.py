"""Structures as ASE's `Atoms`, and atoms as text for a reading."""

import json

import numpy as np
from ase import Atoms

from phasescout.physics.alloy.lattice import Lattice, Structure


def ideal_atoms(lattice: Lattice, structure: Structure) -> Atoms:
    """The structure as icet wants it, with a placeholder on each vacant site."""
    supercell = lattice.supercell(structure.matrix)
    positions = (supercell.coordinates @ lattice.cell)[:, None] + lattice.positions
    atoms = Atoms(structure.symbols, positions.reshape(-1, 3), cell=structure.matrix @ lattice.cell, pbc=True)
    atoms.wrap()
    return atoms


def real_atoms(lattice: Lattice, structure: Structure) -> Atoms:
    """The structure as a calculator wants it, with nothing on the vacant sites."""
    return without_placeholders(lattice, ideal_atoms(lattice, structure))


def without_placeholders(lattice: Lattice, atoms: Atoms) -> Atoms:
    """A copy without the lattice's vacancies or ASE's dummy atoms."""
    kept = ~np.isin(atoms.get_chemical_symbols(), [lattice.vacancy, "X"])
    return Atoms(atoms.numbers[kept], atoms.positions[kept], cell=atoms.cell, pbc=atoms.pbc)


def atoms_to_text(atoms: Atoms) -> str:
    """The species and geometry of periodic atoms, as JSON."""
    geometry = {"cell": atoms.cell.array.round(6).tolist(), "positions": atoms.positions.round(6).tolist()}
    return json.dumps({"numbers": atoms.numbers.tolist(), **geometry}, separators=(",", ":"))


def atoms_from_text(text: str) -> Atoms:
    fields = json.loads(text)
    return Atoms(numbers=fields["numbers"], positions=fields["positions"], cell=fields["cell"], pbc=True)
