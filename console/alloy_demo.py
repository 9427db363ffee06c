"""The alloy demo: train Ni-Pt in a folder within the campaign's, then map that expansion's phase diagram."""

import sys
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from phasescout.agents.opening import begin
from phasescout.campaign.entries import Ending
from phasescout.campaign.folder import Folder
from phasescout.campaign.settings.alloy import require_alloy_extra
from phasescout.campaign.settings.campaign import Settings, recorded_settings, settings_from
from phasescout.campaign.settings.run import Goal
from phasescout.console import demos
from phasescout.console.running import resume_campaign

_TRAINING = "expansion"  # where alloy-diagram.toml looks for it


def run_alloy_demo(goal: Goal, seed: int, path: Path) -> tuple[Folder, Ending]:
    """The goal is the map's. Both campaigns are recorded first, so that `resume` finds its way from any point."""
    require_alloy_extra()
    diagram = _settings("alloy-diagram", path.resolve(), seed)
    assert diagram.simulation is not None
    stop = diagram.stop if goal == Goal() else goal
    diagram = replace(diagram, stop=stop, simulation=replace(diagram.simulation, seed=seed))
    folder = begin(diagram)
    begin(_settings("alloy", diagram.folder / _TRAINING, seed))
    return folder, finish_training(diagram) or resume_campaign(diagram)


def finish_training(settings: Settings) -> Ending | None:
    """Before a map's first reading, finish the training within its folder. Return how that ended, if it fell short."""
    ordering = settings.simulation.ordering if settings.simulation else None
    if ordering is None or not ordering.expansion.is_relative_to(settings.folder):
        return None
    training = Folder(ordering.expansion)
    if Folder(settings.folder).state().readings or training.state().progress.ending == "finished":
        return None
    print(f"Training the cluster expansion in {training.path}", file=sys.stderr)
    if (ending := resume_campaign(recorded_settings(training))) != "finished":
        return ending
    print(f"Training is finished: {training.state().progress.reason}. Mapping its phase diagram.", file=sys.stderr)
    return None


def _settings(name: str, folder: Path, seed: int) -> Settings:
    data: dict[str, Any] = tomllib.loads(files(demos).joinpath(f"{name}.toml").read_text(encoding="utf-8"))
    given = {"name": f"demo-{name}", "folder": folder, "model": {"seed": seed}, "simulated": True}
    return settings_from(data | given, folder)
