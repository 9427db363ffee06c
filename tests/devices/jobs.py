"""Simulations for other processes to import."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path


def die_once(marker, point):
    """Kill the worker that first takes a point, as the system does one that runs out of memory."""
    with suppress(FileExistsError):
        Path(marker).touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)
    return {"x_again": point["x"]}


def die_below_zero(point):
    if point["x"] < 0:
        os._exit(1)
    return {"x_again": point["x"]}


def hang(path):
    Path(path).write_text(str(os.getpid()))
    time.sleep(600)


def diagram_that_kills(point):
    """Note each evaluation in the folder PHASESCOUT_TEST_NOTES, and kill the worker that makes the fifth."""
    notes = Path(os.environ["PHASESCOUT_TEST_NOTES"])
    with (notes / "started").open("a") as file:
        file.write(f"{point['x']} {point['T']}\n")
    if len((notes / "started").read_text().splitlines()) >= 5:
        die_once(notes / "killed", point)
    time.sleep(0.05)
    return {"phase": "liquid" if point["T"] > 500 + 200 * point["x"] else "solid", "worker": os.getpid()}
