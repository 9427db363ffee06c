"""Write fresh diagrams as tables in the yardstick's format.

    python -m benchmarks.diagrams OUT_FOLDER [--first-seed 0] [--calphad]

The random ones are competing smooth fields in 1 to 6 dimensions, with thin two-phase regions and islands. `--calphad`
adds real systems, which pycalphad (`pip install pycalphad`) computes from the databases that its package ships.
"""

import argparse
import csv
import itertools
from collections import Counter
from importlib.resources import files
from pathlib import Path

import numpy as np

WAVES = 64
SIDES = {1: 401, 2: 41, 3: 13, 4: 7}  # points along each axis; beyond that, they are scattered
SCATTERED = 3000
RANDOM = (1, 2, 2, 2, 3, 3, 4, 5, 6)  # the dimensions of each table

# The database, the two elements and the range of temperature.
BINARIES = {
    "pb_sn": ("pbsn.tdb", "PB", "SN", (300, 620)),
    "al_mg": ("Al-Mg_Zhong.tdb", "AL", "MG", (400, 960)),
    "au_sn": ("AuSn-13Don.tdb", "AU", "SN", (400, 1360)),
    "nb_re": ("nbre_liu.tdb", "NB", "RE", (1500, 3500)),
    "ca_mg": ("CaMg-06Zho.tdb", "CA", "MG", (500, 1140)),
}


class RandomDiagram:
    """Phases on the unit cube. Each has a smooth random field, and the highest wins.

    Unless it is `plain`, a thin region `A+B` lies along some boundaries, and two islands lie anywhere.
    """

    def __init__(self, dimensions, seed, plain=False):
        rng = np.random.default_rng([dimensions, seed])
        phases = rng.integers(3, 7)
        length = rng.uniform(0.35, 0.7) * np.sqrt(dimensions / 2) * rng.uniform(0.7, 1.4, dimensions)
        # Frequencies from Student's t give a Matern field, rougher for fewer degrees of freedom.
        freedom = rng.choice([5, 9, 30])
        scales = np.sqrt(freedom / rng.chisquare(freedom, (phases, 1, WAVES)))
        self.frequencies = rng.normal(size=(phases, dimensions, WAVES)) * scales / length[:, None]
        self.shifts = rng.uniform(0, 2 * np.pi, (phases, 1, WAVES))
        probes = rng.random((2000, dimensions))
        self.levels = self.fields(probes).mean(axis=0)
        self.widths = np.triu(rng.uniform(0.05, 0.2, (phases, phases)) * (rng.random((phases, phases)) < 0.4), 1)
        self.centres = rng.uniform(0.1, 0.9, (2, dimensions))
        self.stretches = rng.uniform(0.6, 1.6, (2, dimensions))
        self.radii = [np.quantile(row, rng.uniform(0.008, 0.03)) for row in self.distances_to_islands(probes)]
        if plain:
            self.widths[:], self.radii = 0, [0, 0]

    def fields(self, points):
        return np.cos(points @ self.frequencies + self.shifts).sum(axis=2).T * np.sqrt(2 / WAVES)

    def distances_to_islands(self, points):
        return np.linalg.norm((points - self.centres[:, None]) * self.stretches[:, None], axis=2)

    def __call__(self, points):
        """Return the phase at each of (n, d) points."""
        fields = self.fields(points) - self.levels
        second, first = np.argsort(fields, axis=1)[:, -2:].T
        low, high = np.minimum(first, second), np.maximum(first, second)
        names = np.array(list("ABCDEF"), object)
        mixed = np.ptp(np.sort(fields, axis=1)[:, -2:], axis=1) < self.widths[low, high]
        labels = np.where(mixed, names[low] + "+" + names[high], names[first])
        for number, (distances, radius) in enumerate(zip(self.distances_to_islands(points), self.radii, strict=True)):
            labels[distances < radius] = f"island{number + 1}"
        return labels.astype(str)


def random_table(dimensions, seed):
    if dimensions in SIDES:
        points = np.array(list(itertools.product(np.linspace(0, 1, SIDES[dimensions]), repeat=dimensions)))
    else:
        points = np.random.default_rng(seed).random((SCATTERED, dimensions))
    return [f"x{axis + 1}" for axis in range(dimensions)], points, RandomDiagram(dimensions, seed)(points)


def calphad_table(file, solvent, solute, temperatures):
    from pycalphad import Database, equilibrium, variables

    database = Database(str(files("pycalphad") / "tests" / "databases" / file))
    fractions, kelvins = np.linspace(0.005, 0.995, 41), np.linspace(*temperatures, 41)
    conditions = {variables.X(solute): fractions, variables.T: kelvins, variables.P: 101325, variables.N: 1}
    stable = equilibrium(database, [solvent, solute, "VA"], list(database.phases), conditions).Phase
    rows = stable.squeeze().transpose(f"X_{solute}", "T", "vertex").values.reshape(41 * 41, -1)
    labels = np.array(["+".join(sorted(filter(None, row))) for row in rows])
    points, solved = np.array(list(itertools.product(fractions, kelvins))), labels != ""
    return [f"x_{solute.title()}", "T_K"], points[solved], labels[solved]


def write(path, names, points, labels):
    with path.open("w", newline="") as file:
        rows = ([*point, label] for point, label in zip(points.round(6).tolist(), labels, strict=True))
        csv.writer(file).writerows([[*names, "phase"], *rows])
    shares = sorted(Counter(labels).values())
    print(f"{path.stem:14} {len(points):5} points, {len(shares):2} phases, the smallest {shares[0] / len(points):.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--calphad", action="store_true")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for seed, dimensions in enumerate(RANDOM, start=args.first_seed):
        write(args.folder / f"random_{dimensions}d_{seed}.csv", *random_table(dimensions, seed))
    for name, system in BINARIES.items() if args.calphad else ():
        write(args.folder / f"{name}.csv", *calphad_table(*system))


if __name__ == "__main__":
    main()
