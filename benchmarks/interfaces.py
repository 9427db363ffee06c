"""The time and memory of every feature through every interface, at its usual size and at ten times that.

    python -m benchmarks.interfaces [--only commands python plan page]

The diagrams are random ones, drawn here. A command's memory is the peak of all its processes together.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.diagrams import RandomDiagram
from phasescout.campaign import Folder

PHASESCOUT = [str(Path(sys.executable).with_name("phasescout"))]
SEED = 9041
PYTHON_STEPS = """
import sys, time, numpy as np
from benchmarks.diagrams import RandomDiagram
from phasescout.agents import PhaseMapper
from phasescout.campaign import Space
side, readings = map(int, sys.argv[1:3])
points = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), -1).reshape(-1, 2)
truth = RandomDiagram(2, int(sys.argv[3]))
mapper, steps = PhaseMapper(Space.from_points(points, ["x", "y"])), []
for _ in range(readings):
    began = time.perf_counter()
    [point] = mapper.suggest(1)
    mapper.ingest([{**point, "phase": str(truth(np.array([[point["x"], point["y"]]]))[0])}])
    mapper.predict()
    steps.append(time.perf_counter() - began)
print(f"a step {1e3 * np.median(steps):.0f} ms")
"""


def measure(label, command, cwd=None, note=lambda output, began: ""):
    """Run a command, and print its row."""
    with tempfile.TemporaryFile("w+") as output:
        began, peak = time.time(), 0
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, cwd=cwd)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.02 if time.time() < began + 1 else 0.1)
        seconds = time.time() - began
        output.seek(0)
        text = output.read()
    assert process.wait() in (0, None), text
    print(f"| {label} | {seconds:.2f} | {peak / 1e6:.0f} | {note(text, began)} |", flush=True)


def write_table(path, side, measured=None):
    """A grid of a random diagram; with `measured`, all but so many phases are left blank."""
    points = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), -1).reshape(-1, 2)
    phases = RandomDiagram(2, SEED)(points)
    known = set(np.random.default_rng(SEED).permutation(len(points))[:measured].tolist())
    rows = (f"{x:.5f},{y:.5f},{phases[row] if row in known else ''}" for row, (x, y) in enumerate(points))
    path.write_text("\n".join(["x,y,phase", *rows]))
    return path


def commands(path):
    def run(label, *arguments, **options):
        measure(f"`{label}`", [*PHASESCOUT, *arguments], path, **options)

    def first_reading(folder):
        return lambda _, began: (
            f"first reading after {min(r.time for r in Folder(folder).state().readings.values()) - began:.1f} s"
        )

    run("--help", "--help")
    run("init", "init")
    run("check", "check", "campaign.toml")
    run("run", "run", "campaign.toml")
    run("demo --budget 60", "demo", "--budget", 60, "--out", "demo", note=first_reading(path / "demo"))
    for side, readings in ((10, 20), (32, 200), (100, 200)):
        run(f"suggest, {side**2} rows, {readings} read", "suggest", write_table(path / "sheet.csv", side, readings))
    for side, readings in ((41, 60), (130, 600)):
        folder, size = path / f"table-{side}", f", {side**2} points, {readings} readings"
        table = write_table(path / f"known-{side}.csv", side)
        run(
            f"demo --table{size}",
            "demo",
            "--table",
            table,
            "--budget",
            readings,
            "--out",
            folder,
            note=first_reading(folder),
        )
        run(f"resume for one more{size}", "resume", folder, "--budget", readings + 1)
        for words in (["status"], ["export"], ["map"], ["report"], ["relabel", 1, "other"], ["catalog", "--rebuild"]):
            run(f"{words[0]}{size}", words[0], folder, *words[1:])


def python(_):
    for side, readings in ((41, 60), (130, 60), (41, 600)):
        command = [sys.executable, "-c", PYTHON_STEPS, side, readings, SEED]
        measure(f"`PhaseMapper`, {side**2} points, {readings} readings", command, note=lambda text, _: text.strip())


def module(name, label):
    """Another benchmark, whose own figures become the note."""
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    return lambda _: measure(
        label, command, note=lambda text, _: "; ".join(" ".join(each.split()) for each in text.splitlines())
    )


PARTS = {
    "commands": commands,
    "python": python,
    "plan": module("loop", "The plan over each transport"),
    "page": module("page", "The page"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parts = parser.parse_args().only
    print("| What | Seconds | MB | Note |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as path:
        for part in parts:
            PARTS[part](Path(path))


if __name__ == "__main__":
    main()
