"""Readings to a 2.5% map in batches of 8 and with predicted maps, against one at a time with none.

    python -m benchmarks.batches_and_priors DATA_FOLDER [--tables FOLDER] [--seeds 3] [--first-seed 200]

The predicted maps are the table itself, shifted by 5% of the range in a random direction; the table warped by 5% (root
mean square), differently in each part; and the next table's picture under this one's phase names. The last column is
the least share of a map that a resume, given the readings of a plain campaign all at once, labels as the campaign did.
"""

import numpy as np
from scipy.spatial import KDTree

from benchmarks import table_options
from phasescout.agents import PhaseMapper
from phasescout.campaign import Space
from phasescout.campaign.maps import PhaseMap

TARGET = 0.025
SHIFT = 0.05


def unit(table):
    return (table.points - table.points.min(axis=0)) / np.ptp(table.points, axis=0)


def labels_at(table, x):
    return table.labels[KDTree(unit(table)).query(x)[1]]


def displaced(table, seed, waviness):
    """Return the table's labels under a displacement that turns by about `waviness` radians across the map."""
    rng, x = np.random.default_rng(seed), unit(table)
    axes = x.shape[1]
    displacement = np.cos(x @ rng.normal(0, waviness, (axes, axes)) + rng.uniform(0, 2 * np.pi, axes))
    return labels_at(table, x + SHIFT * displacement / np.sqrt(np.square(displacement).sum(axis=1).mean()))


def disguised(table, other):
    """Return the picture of `other`, its phases named as those of `table` in order of size: the hardest to refute."""

    def by_size(labels):
        names, counts = np.unique(labels, return_counts=True)
        return names[np.argsort(-counts)].tolist()

    picture = labels_at(other, unit(table)[:, np.arange(len(other.axes)) % len(table.axes)])
    names = dict(zip(by_size(picture), by_size(table.labels), strict=False))
    return np.array([names.get(label, f"other {label}") for label in picture])


def mapper(table, seed, predicted=None):
    space, prior = Space.from_points(table.points, names=table.axes), None
    if predicted is not None:
        phases = np.unique(predicted)
        prior = PhaseMap(space.axes, space.points, tuple(phases.tolist()), 1.0 * (predicted[:, None] == phases), 0.0)
    return PhaseMapper(space, seed=seed, prior=prior)


def run(yardstick, table, mappers, batch=1):
    """Return the readings at which the mean error of the `{seed: mapper}` first meets the target."""
    campaigns = [yardstick.Campaign(table, each, seed) for seed, each in mappers.items()]
    for readings in range(yardstick.STARTING_POINTS + batch, yardstick.BUDGET, batch):
        if np.mean([campaign.step(batch) for campaign in campaigns]) <= TARGET:
            return readings
    return yardstick.BUDGET


def agreement(table, seed, live):
    resumed = mapper(table, seed)
    resumed.ingest(live.readings)
    return np.mean(resumed.predict().labels == live.predict().labels)


def compare(yardstick, table, other, seeds):
    """Return the readings of plain campaigns, the other four counts as shares of that, and the worst agreement."""
    plain = {seed: mapper(table, seed) for seed in seeds}
    readings = run(yardstick, table, plain)
    counts = [
        run(yardstick, table, {seed: mapper(table, seed) for seed in seeds}, batch=8),
        run(yardstick, table, {seed: mapper(table, seed, displaced(table, seed, 0)) for seed in seeds}),
        run(yardstick, table, {seed: mapper(table, seed, displaced(table, seed, 3)) for seed in seeds}),
        run(yardstick, table, {seed: mapper(table, seed, disguised(table, other)) for seed in seeds}),
    ]
    return readings, np.array(counts) / readings, min(agreement(table, *each) for each in plain.items())


def main():
    yardstick, tables, seeds = table_options.parse(__doc__, seeds=3)

    def line(name, readings, ratios):
        return f"{name:16}{readings:>9}" + "".join(f"{ratio:9.2f}" for ratio in ratios)

    print(" " * 16 + "".join(f"{name:>9}" for name in ("readings", "batches", "shifted", "warped", "wrong", "resume")))
    everything = []
    first, *others = tables.values()
    for (name, table), other in zip(tables.items(), [*others, first], strict=True):
        readings, ratios, alike = compare(yardstick, table, other, seeds)
        print(f"{line(name, readings, ratios)}{alike:9.1%}", flush=True)
        everything.append(ratios)
    print(line("geometric mean", "", np.exp(np.log(everything).mean(axis=0))))


if __name__ == "__main__":
    main()
