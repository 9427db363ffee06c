"""What the terminal shows while a campaign runs: its log, and under that a bar."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from phasescout.campaign.errors import RecordError
from phasescout.campaign.folder import Folder
from phasescout.campaign.state import CampaignState

_REFRESH_SECONDS = 0.2


@contextmanager
def showing_progress(folder: Folder) -> Iterator[None]:
    over = Event()
    folder.log.touch()
    thread = Thread(target=_show, args=(folder, folder.log.stat().st_size, over), daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def _show(folder: Folder, offset: int, over: Event) -> None:
    bar = Progress(BarColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn(), transient=True)
    task, state, last = bar.add_task("starting", total=None), CampaignState(), False
    # A terminal that has gone away must not end a campaign.
    with suppress(OSError, RecordError), folder.open() as journal, folder.log.open(errors="replace") as log, bar:
        log.seek(offset)
        while not last:
            last = over.wait(_REFRESH_SECONDS)
            if text := log.read():
                bar.console.out(text.rstrip("\n"), highlight=False)
            if bar.console.is_terminal and state.follow(journal):
                standing = f"{state.spent} readings, expected error {state.error_text(state.expected_error)}"
                bar.update(task, completed=state.spent, total=state.goal.budget, description=standing)
