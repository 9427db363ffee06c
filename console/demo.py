"""Running a demo, and drawing what a campaign found."""

import sys
from pathlib import Path

from msgspec.structs import replace

from phasescout.campaign.entries import Ending
from phasescout.campaign.errors import describe
from phasescout.campaign.folder import Folder
from phasescout.campaign.settings.run import Goal
from phasescout.console.demos import DEFAULT_DEMO, demo_settings
from phasescout.console.running import run_campaign


def run_demo(name: str | None, table: Path | None, goal: Goal, seed: int, folder: Path) -> tuple[Folder, Ending]:
    """A goal that is given replaces the demo's own as a whole, so that a budget alone is spent to the last reading."""
    goal.require_share()
    Folder(folder).require_unused()
    if name == "alloy" and table is None:
        from phasescout.console.alloy_demo import run_alloy_demo

        return run_alloy_demo(goal, seed, folder)
    settings = demo_settings(name or DEFAULT_DEMO, table)
    assert settings.simulation is not None
    settings = replace(
        settings,
        folder=folder,
        stop=settings.stop if goal == Goal() else goal,
        model=replace(settings.model, seed=seed),
        simulation=replace(settings.simulation, seed=seed),
    )
    return Folder(folder), run_campaign(settings)


def draw_results(folder: Folder) -> list[Path]:
    """Save the pictures of a campaign that has ended. A picture that fails changes nothing of how it ended."""
    state, pictures = folder.state(), []
    if not (state.usable and folder.map.exists()):
        return []
    try:
        from phasescout.console.figures import save_map_figure

        pictures.append(save_map_figure(folder))
        if state.settings.get("simulation", {}).get("sample") == "skyrmion":
            from phasescout.console.textures import draw_textures

            pictures.append(draw_textures(folder))
    except Exception as error:
        print(f"phasescout: a picture could not be drawn: {describe(error)}", file=sys.stderr)
    return pictures
