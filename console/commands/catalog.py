"""`phasescout catalog`"""

from pathlib import Path
from typing import Annotated

import typer


def catalog(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The campaign's folder.")],
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Write it all again from the journal.")] = False,
) -> None:
    """Bring a campaign's databroker catalog up to date, and list its runs."""
    from contextlib import closing

    from tiled.client.container import Container
    from tiled.queries import Key

    from phasescout.campaign.catalog import open_catalog, rebuild_catalog
    from phasescout.campaign.catalog.writer import OUR_MARK
    from phasescout.campaign.folder import Folder
    from phasescout.campaign.log import line

    campaign = Folder(folder)
    if rebuild:
        rebuild_catalog(campaign)
    runs = open_catalog(campaign)
    with closing(runs.context):
        # A server holds other people's runs too.
        ours = Container.search(runs, Key(OUR_MARK) == campaign.state().uid)
        for uid, run in ours.items():
            stop = run.metadata.get("stop", {}).get("exit_status", "none")
            fields = {"uid": uid, "plan": run.start.get("plan_name"), "stop": stop, "streams": ",".join(run)}
            typer.echo(line("run", fields.items()))
