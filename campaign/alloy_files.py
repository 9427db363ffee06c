"""What an alloy campaign keeps in its folder, beside the journal. Reading these names needs neither icet nor ASE."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class AlloyFiles:
    path: Path

    @property
    def expansion(self) -> Path:
        """The mean of the ensemble, as an icet `ClusterExpansion`."""
        return self.path / "expansion.ce"

    @property
    def structures(self) -> Path:
        """The training structures, as an ASE database."""
        return self.path / "structures.db"

    @property
    def ensemble(self) -> Path:
        """Every member of the ensemble, with the lattice. Unlike the `.ce` file, it holds no pickle."""
        return self.path / "ensemble.npz"

    @property
    def trajectory(self) -> Path:
        """The `Profile` of the run that gave the latest generation's first pick."""
        return self.path / "trajectory.npz"

    @property
    def calculations(self) -> Path:
        return self.path / "calculations"


@dataclass(frozen=True)
class Profile:
    """E_mean and E_std (F,) along one annealing run, in eV a site, and the frame that was chosen from it."""

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]
    chosen: int

    def save(self, path: Path) -> None:
        with replacing(path) as partial:
            np.savez(partial, mean=self.mean, deviation=self.deviation, chosen=self.chosen)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as saved:
            return cls(saved["mean"], saved["deviation"], int(saved["chosen"]))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write in place of `path`, so that a reader sees the old one or the new, never part of one."""
    partial = path.with_suffix(f".partial{path.suffix}")
    partial.unlink(missing_ok=True)
    yield partial
    partial.replace(path)
