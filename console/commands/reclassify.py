"""`phasescout reclassify`"""

from pathlib import Path
from typing import Annotated

import typer

from phasescout.console.commands.options import CampaignFile, CampaignFolder
from phasescout.console.commands.record import status


def reclassify(
    directory: CampaignFolder,
    file: CampaignFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the new campaign.")],
) -> None:
    """Classify a campaign's raw readings again with an edited campaign file, and measure nothing."""
    from msgspec.structs import replace

    from phasescout.agents import reclassifying
    from phasescout.campaign.actions import Relabel, Rename
    from phasescout.campaign.folder import Folder
    from phasescout.campaign.settings.campaign import load_settings

    source = Folder(directory)
    reclassifying.reclassify(source, replace(load_settings(file), folder=out.resolve()))
    status(out)
    if left := sum(isinstance(action, Relabel | Rename) for action in source.state().corrections.values()):
        typer.echo(f"not carried over, since the names may differ now: {left} of the operator's relabels and renames")
