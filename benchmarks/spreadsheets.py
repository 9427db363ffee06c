"""`phasescout suggest` from a cold start, and the table reader beside pandas.

    python -m benchmarks.spreadsheets DATA_FOLDER

Each time is the best of three. A command is a new process, timed on the wall clock and in CPU seconds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd

from phasescout.campaign.tables import files, read_table


def seconds(job):
    """Return the least wall time and the least CPU time, that of child processes included."""
    times = []
    for _ in range(3):
        wall, cpu = time.perf_counter(), sum(os.times()[:4])
        job()
        times.append((time.perf_counter() - wall, sum(os.times()[:4]) - cpu))
    return tuple(map(min, zip(*times, strict=True)))


def python(*arguments, exit_code=0):
    assert subprocess.run([sys.executable, *arguments], capture_output=True).returncode == exit_code


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    tables = parser.parse_args().data / "tables"
    suggest, large = partial(python, "-m", "phasescout.console", "suggest"), tables / "cu_mg_zn_all.csv"
    with tempfile.TemporaryDirectory() as scratch:
        too_long = Path(scratch, "too_long.csv")
        too_long.write_text("T,phase\n" + "300,FCC\n" * files.MAX_ROWS)
        jobs = {
            "suggest, 100 rows (goal: 3 s)": partial(suggest, tables / "pdc_example.csv"),
            "  importing torch, and no more": partial(python, "-c", "import torch"),
            "suggest, 108,171 measured rows": partial(suggest, large),
            "suggest, refusing a table past the row limit": partial(suggest, too_long, exit_code=2),
            "read_table, 108,171 rows": partial(read_table, large),
            "  pandas.read_csv, which checks nothing": partial(pd.read_csv, large),
        }
        print(f"{'':<48}{'wall, s':>9}{'CPU, s':>9}")
        for name, job in jobs.items():
            print(f"{name:<48}" + "".join(f"{each:>9.2f}" for each in seconds(job)), flush=True)


if __name__ == "__main__":
    main()
