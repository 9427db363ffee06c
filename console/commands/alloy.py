"""`phasescout hand-out` and `phasescout take-back`: an alloy campaign whose structures are calculated elsewhere."""

from pathlib import Path
from typing import Annotated

import typer

from phasescout.campaign.settings.alloy import require_alloy_extra

Campaign = Annotated[Path, typer.Argument(metavar="DIR", help="The alloy campaign's folder.")]


def hand_out(
    campaign: Campaign,
    database: Annotated[Path, typer.Argument(metavar="JOBS.db", help="An ASE database. A new one, or one to add to.")],
) -> None:
    """Write the structures that wait for an energy to an ASE database."""
    require_alloy_extra()
    from phasescout.console.alloy_jobs import write_jobs

    typer.echo(write_jobs(campaign, database))


def take_back(
    campaign: Campaign,
    database: Annotated[Path, typer.Argument(metavar="RESULTS.db", help="An ASE database of finished calculations.")],
    abandon: Annotated[bool, typer.Option("--abandon", help="Record those still without a result as failed.")] = False,
) -> None:
    """Take in total energies and relaxed structures. Once all are back, the next generation is chosen."""
    require_alloy_extra()
    from phasescout.console.alloy_jobs import read_results

    typer.echo(read_results(campaign, database, abandon=abandon))
