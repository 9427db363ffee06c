"""Training structures in ASE databases: the user's, and the one that a campaign writes."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ase.db
from ase.calculators.singlepoint import SinglePointCalculator

from phasescout.agents.alloy.mixing import Sample
from phasescout.campaign.alloy_files import replacing
from phasescout.campaign.errors import InputError
from phasescout.campaign.log import log
from phasescout.campaign.settings.alloy import AlloySettings
from phasescout.physics.alloy.atoms import ideal_atoms
from phasescout.physics.alloy.lattice import Lattice
from phasescout.physics.alloy.mapping import structure_of


def read_rows(path: Path) -> list[Any]:
    """Every row of an ASE database."""
    if not path.is_file():  # ASE would make an empty one.
        raise InputError(f"{path}: there is no such database.")
    try:
        return list(ase.db.connect(path).select())
    except Exception as error:  # Each of ASE's formats fails in its own way.
        raise InputError(f"{path} is not an ASE database (.db or .json): {error}.") from error


def read_samples(settings: AlloySettings, lattice: Lattice) -> list[Sample]:
    """The rows of the user's database that have an energy, mapped onto the lattice."""
    if (path := settings.database) is None:
        return []
    rows, samples = read_rows(path), []
    for row in rows:
        try:
            total = _number(row, "energy")
            mixing = None if settings.energy_key == "energy" else _number(row, settings.energy_key)
            if total is not None or mixing is not None:
                structure = structure_of(lattice, row.toatoms(), settings.max_strain)
                tag = row.tag if isinstance(row.get("tag"), str) else f"database_row{row.id}"
                samples.append(Sample(structure, tag, total, mixing))
        except ValueError as error:
            raise InputError(f"{path}, row {row.id} ({row.formula}): {error}. Correct or delete that row.") from error
    if rows and not samples:
        keys = ", ".join(sorted({key for row in rows for key in row.key_value_pairs})) or "none"
        raise InputError(f'{path}: no row has "{settings.energy_key}" or an energy. Set "energy_key"; it has: {keys}.')
    if len(samples) < len(rows):
        log("skipped", level=logging.WARNING, rows=len(rows) - len(samples), database=path, reason="no energy")
    return samples


def _number(row: Any, key: str) -> float | None:
    value = row.get(key)
    if value is not None and not (isinstance(value, int | float) and math.isfinite(value)):
        raise ValueError(f'"{key}" is {value!r}, not a finite number')
    return None if value is None else float(value)


class TrainingDatabase:
    """Keeps a file equal to the training set: on the ideal lattice and with placeholders, as icet takes them."""

    def __init__(self, path: Path, lattice: Lattice) -> None:
        self._path, self._lattice = path, lattice
        self._written: list[Sample] = []

    def update(self, samples: Sequence[Sample]) -> None:
        written, self._written = self._written, []  # If writing fails, the next update starts afresh.
        if written and written == samples[: len(written)] and self._path.exists():
            self._append(self._path, samples[len(written) :])
        else:
            with replacing(self._path) as partial:
                self._append(partial, samples)
        self._written = list(samples)

    def _append(self, path: Path, samples: Sequence[Sample]) -> None:
        # ASE's lock file would outlive a killed agent and block the next. The campaign has one writer as it is.
        with ase.db.connect(path, use_lock_file=False) as database:
            for sample in samples:
                atoms = ideal_atoms(self._lattice, sample.structure)
                if sample.total is not None:
                    atoms.calc = SinglePointCalculator(atoms, energy=sample.total)
                keys = {"tag": sample.tag, "mixing_energy": sample.mixing, "generation": sample.generation}
                given = {key: value for key, value in keys.items() if value is not None}
                database.write(atoms, given, data={"reading": sample.reading})
            database.count()  # ASE creates its tables at the first use, which no samples would never make.
