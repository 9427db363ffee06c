"""`phasescout ui`: the live page."""

import os
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from phasescout.campaign.folder import Folder


def ui(
    campaign: Annotated[
        Path,
        typer.Argument(
            metavar="DIR", help="A campaign's folder. A campaign file, or a new folder, starts a campaign by hand."
        ),
    ],
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 takes a free one.")] = 0,
    open_browser: Annotated[bool, typer.Option("--open", help="Open the page in the default browser.")] = False,
) -> None:
    """Watch and steer a campaign from a web page."""
    # Threads that spin for the page's small matrices would take cores from an agent on this machine.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from phasescout.console.page.server import PageServer

    server = PageServer(_folder_of(campaign), port)
    typer.echo(f"The page is at {server.url}")
    typer.echo("Whoever has that address can steer the campaign. Ctrl-C closes the page and leaves the campaign be.")
    if open_browser:
        webbrowser.open(server.url)
    server.run()


def _folder_of(path: Path) -> "Folder":
    from phasescout.campaign.folder import Folder
    from phasescout.campaign.settings.campaign import load_settings
    from phasescout.console.steering import start_by_hand

    if path.is_file() or (path.suffix == ".toml" and not path.exists()):
        settings = load_settings(path)
        if Folder(settings.folder).journal.exists():
            return Folder(settings.folder)
        return start_by_hand(settings)
    folder = Folder(path.resolve())
    if path.exists() and any(path.iterdir()):
        folder.open().close()
    return folder
