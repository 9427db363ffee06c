"""How much sooner 8 workers finish a map than one, when a reading is 1 s of waiting.

    python -m benchmarks.workers

Each row is a whole campaign on the four-phase demo, with its plan, queue, agent and journal, until the mapper is
sure of a 2% error. Both clocks end when it stops: one starts with the first suggestion, the other before any process
is started. The Dask cluster, on loopback, is running beforehand, as a facility's would be.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from phasescout.campaign.folder import Folder
from phasescout.campaign.maps import PhaseMap
from phasescout.campaign.settings.run import Goal
from phasescout.console.demos import demo_settings
from phasescout.console.running import run_campaign
from phasescout.devices.samples import FourPhase
from tests.devices.cluster import loopback_cluster

GOAL = 5


def campaign(folder, **simulation):
    """Return the readings, the map's true error, and the seconds of mapping and of the whole run."""
    demo = demo_settings("four-phase")
    settings = replace(
        demo,
        folder=folder,
        stop=Goal(target_error=0.02, budget=300),
        catalog=replace(demo.catalog, enabled=False),
        simulation=replace(demo.simulation, duration=1.0, **simulation),
    )
    began = time.time()
    assert run_campaign(settings) == "finished"
    state, phase_map, space = Folder(folder).state(), PhaseMap.load(Folder(folder).map), settings.build_space()
    truth = [FourPhase()(space.point(row))["phase"] for row in phase_map.points]
    first, ended = min(each.time for each in state.suggestions.values()), state.progress.time
    return len(state.readings), np.mean(phase_map.labels != truth), ended - first, ended - began


def main():
    with tempfile.TemporaryDirectory() as scratch:
        rows = {
            "8 local workers": campaign(Path(scratch, "local"), workers=8),
            "1 worker": campaign(Path(scratch, "one")),
        }
        with loopback_cluster(8, scratch) as cluster:
            rows["8 Dask workers"] = campaign(Path(scratch, "dask"), workers=8, scheduler=cluster.scheduler_address)
    *_, one_mapping, one_whole = rows["1 worker"]
    print(f"\n{'':<17}{'readings':>9}{'error':>7}{'mapping':>10}{'sooner':>8}{'whole':>9}{'sooner':>8}{'goal':>6}")
    for name, (readings, error, mapping, whole) in sorted(rows.items()):
        times = f"{mapping:>8.1f} s{one_mapping / mapping:>8.1f}{whole:>7.1f} s{one_whole / whole:>8.1f}"
        print(f"{name:<17}{readings:>9}{error:>7.1%}{times}{'' if name == '1 worker' else GOAL:>6}")


if __name__ == "__main__":
    main()
