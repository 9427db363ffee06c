"""The command line of the benchmarks that run seeded campaigns on each table of a folder."""

import argparse
from pathlib import Path

from benchmarks.protocol import load_yardstick


def parse(description, seeds):
    """Return the yardstick, the tables by name, and the seeds, of which there are `seeds` by default."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", type=Path, help="a folder of other tables, such as benchmarks.diagrams writes")
    parser.add_argument("--seeds", type=int, default=seeds, help="campaigns on each table")
    parser.add_argument("--first-seed", type=int, default=200)
    args = parser.parse_args()
    yardstick = load_yardstick(args.data)
    paths = sorted((args.tables or args.data / "diagrams").glob("*.csv"))
    tables = {path.stem: yardstick.Table.read(path) for path in paths}
    return yardstick, tables, range(args.first_seed, args.first_seed + args.seeds)
