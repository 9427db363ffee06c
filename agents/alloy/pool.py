"""The pool of candidates: snapshots of canonical annealing, over the user's supercells and concentrations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phasescout.campaign.settings.alloy import AnnealingSettings
from phasescout.physics.alloy.cluster_vectors import cluster_vectors
from phasescout.physics.alloy.lattice import Floats, Indices, Lattice, Occupations, Structure, Supercell
from phasescout.physics.alloy.monte_carlo import anneal, random_occupations

# A run is sampled twice a cycle, but no more often than this in all.
MAX_SNAPSHOTS = 400


@dataclass(frozen=True)
class Pool:
    """R runs of F frames: each run's supercell and occupations (F, N), and all cluster vectors (R, F, P)."""

    supercells: Sequence[Supercell]
    occupations: Sequence[Occupations]
    vectors: Floats

    def locate(self, place: int) -> tuple[int, int]:
        """The run and the frame at a place among all frames."""
        return divmod(place, len(self.occupations[0]))

    def structure(self, place: int) -> Structure:
        run, frame = self.locate(place)
        supercell = self.supercells[run]
        return supercell.lattice.structure(supercell.matrix, self.occupations[run][frame])


@dataclass(frozen=True)
class PoolDesign:
    """Where the pool comes from. `concentrations` bound a species' share of each sublattice that allows it."""

    supercells: Sequence[Supercell]
    concentrations: Mapping[str, tuple[float, float]]
    annealing: AnnealingSettings

    def __post_init__(self) -> None:
        for supercell in self.supercells:
            for allowed, basis in self.lattice.sublattices.items():
                low, high = self._bounds(allowed, sites := supercell.cells * len(basis))
                if (low > high).any() or not low.sum() <= sites <= high.sum():
                    raise ValueError(
                        f'no whole numbers of {", ".join(allowed)} meet "concentrations" on the {sites} sites that '
                        "they share in one of the supercells. Widen the ranges, or leave that supercell out"
                    )

    @cached_property
    def lattice(self) -> Lattice:
        return self.supercells[0].lattice

    def covers(self, structure: Structure) -> bool:
        """Whether a structure's composition lies within the concentrations."""
        occupations = self.lattice.occupations(structure).reshape(-1, len(self.lattice.species))
        for allowed, basis in self.lattice.sublattices.items():
            counts = np.bincount(occupations[:, basis].ravel(), minlength=len(allowed))
            low, high = self._bounds(allowed, counts.sum())
            if (counts < low).any() or (counts > high).any():
                return False
        return True

    def anneal(self, parameters: Floats, rng: np.random.Generator, at_least: int = 1) -> Pool:
        """Cool each supercell `annealing.runs` times, or enough for `at_least` runs, each at a random composition."""
        rounds = max(self.annealing.runs, -(-at_least // len(self.supercells)))
        supercells = [self.supercells[index] for _ in range(rounds) for index in rng.permutation(len(self.supercells))]
        occupations = [self._run(supercell, parameters, rng) for supercell in supercells]
        return Pool(supercells, occupations, np.array(list(map(cluster_vectors, supercells, occupations))))

    def _run(self, supercell: Supercell, parameters: Floats, rng: np.random.Generator) -> Occupations:
        sites = {allowed: supercell.cells * len(basis) for allowed, basis in self.lattice.sublattices.items()}
        counts = {allowed: self._draw_counts(allowed, total, rng) for allowed, total in sites.items()}
        intervals = min(2 * self.annealing.cycles, MAX_SNAPSHOTS)
        interval = -(-self.annealing.cycles * sum(sites.values()) // intervals)
        start, cooling = random_occupations(supercell, counts, rng), (self.annealing.start, self.annealing.stop)
        return anneal(
            supercell, parameters, start, cooling, intervals=intervals, interval=interval, rng=rng
        ).occupations

    def _draw_counts(self, allowed: tuple[str, ...], sites: int, rng: np.random.Generator) -> Indices:
        """Take the species in random order, and give each a uniform draw from what the others leave possible."""
        low, high = self._bounds(allowed, sites)
        for index in rng.permutation(len(allowed)):
            fewest = max(low[index], sites - high.sum() + high[index])
            most = min(high[index], sites - low.sum() + low[index])
            low[index] = high[index] = rng.integers(fewest, most + 1)
        return low

    def _bounds(self, allowed: tuple[str, ...], sites: int) -> tuple[Indices, Indices]:
        """The fewest and the most of each species on a sublattice."""
        low, high = sites * np.array([self.concentrations.get(symbol, (0.0, 1.0)) for symbol in allowed]).T
        return np.ceil(low - 1e-9).astype(int), np.floor(high + 1e-9).astype(int)
