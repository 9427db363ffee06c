"""The commands that read the record: `status` and `export`."""

import json
import sys
from datetime import datetime
from typing import Annotated

import typer

from phasescout.campaign.folder import Folder
from phasescout.campaign.log import line
from phasescout.campaign.readings import likeliest
from phasescout.console import wording
from phasescout.console.commands.options import CampaignFolder

_COLUMNS = ("phase", "probability", "epsilon", "status", "reason", "id", "time", "run")


def status(
    directory: CampaignFolder, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Say what a campaign is doing, what it has found, and why it stopped."""
    folder = Folder(directory)
    state, running = folder.state(), folder.has_writer()
    activity, reason = wording.activity(state, running)
    facts = {
        "campaign": state.settings["name"],
        "folder": str(directory),
        "state": activity,
        "ending": state.progress.ending,
        "reason": reason,
        "readings": len(state.readings),
        "usable": len(state.usable),
        "budget": state.goal.budget,
        "phases": dict(state.phases),
        "expected_error": state.expected_error,
        "target_error": state.goal.target_error,
        "next": [{"_id": each.id, **each.point} for each in state.upcoming],
        "runs": state.runs,
    }
    if as_json:
        typer.echo(json.dumps(facts, indent=2))
        return
    typer.echo(f"campaign: {facts['campaign']}, in {directory}")
    typer.echo(f"state: {state.progress.ending or activity}" + (f" ({_printable(reason)})" if reason else ""))
    typer.echo(f"readings: {len(state.readings)}, of which {len(state.usable)} are usable")
    if state.phases:
        typer.echo("phases: " + ", ".join(f"{_printable(name)} ({count})" for name, count in state.phases.items()))
    typer.echo(f"expected error: {state.error_text(state.expected_error)}")
    if state.outstanding and not state.is_alloy:
        upcoming = state.upcoming[0]
        typer.echo(line("next:", [("id", upcoming.id), *upcoming.point.items()]))


def export(directory: CampaignFolder) -> None:
    """Print the readings as CSV, in the order taken."""
    from phasescout.campaign.settings.campaign import recorded_settings
    from phasescout.campaign.tables import write_table

    folder = Folder(directory)
    state = folder.state()
    readings = state.readings.values()
    axes = list(dict.fromkeys(name for reading in readings for name in reading.point))
    axes = axes or list(recorded_settings(folder).build_space().names)
    phases = list(dict.fromkeys(name for each in readings if isinstance(each.phase, dict) for name in each.phase))
    values = list(dict.fromkeys(key for each in readings for key in each.values if key not in (*axes, *_COLUMNS)))
    rows = (
        [
            *(reading.point.get(name) for name in axes),
            likeliest(reading.phase) if reading.phase else None,
            reading.probability,
            reading.epsilon,
            "retracted" if reading.id in state.retracted else reading.status,
            reading.reason,
            reading.id,
            datetime.fromtimestamp(reading.time).astimezone().isoformat(timespec="milliseconds"),
            reading.run,
            *(reading.phase.get(name, 0.0) if isinstance(reading.phase, dict) else None for name in phases),
            *(reading.values.get(key) for key in values),
        ]
        for reading in readings
    )
    write_table(sys.stdout, [*axes, *_COLUMNS, *(f"p({name})" for name in phases), *values], rows)


def _printable(text: str) -> str:
    return text if text.isprintable() else json.dumps(text)
