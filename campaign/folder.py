"""A campaign is one folder. This is what lies in it, and who may write there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from phasescout.campaign.errors import InputError
from phasescout.campaign.journal import Journal
from phasescout.campaign.state import CampaignState


class FolderInUse(InputError):
    """Another process is the campaign's writer."""


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def journal(self) -> Path:
        return self.path / "journal.sqlite"

    @property
    def log(self) -> Path:
        return self.path / "agent.log"

    @property
    def map(self) -> Path:
        """The latest `PhaseMap`; absent until the agent has made one."""
        return self.path / "map.npz"

    @property
    def catalog(self) -> Path:
        return self.path / "catalog"

    @property
    def queue_address(self) -> Path:
        """Where the running agent listens."""
        return self.path / "queue.address"

    @property
    def queue_key(self) -> Path:
        return self.path / "queue.key"

    def open(self, *, writable: bool = False) -> Journal:
        if not self.journal.exists():
            raise InputError(f"{self.path} is not a campaign folder: it has no {self.journal.name}.")
        return Journal(self.journal, writable=writable)

    def state(self) -> CampaignState:
        state = CampaignState()
        with self.open() as journal:
            state.follow(journal)
        return state

    @contextmanager
    def lock(self, patience: float = 1.0) -> Iterator[None]:
        """Be the campaign's one writer. The system frees the lock when its holder dies."""
        lock = FileLock(self.path / "writer.lock", thread_local=False)
        try:
            lock.acquire(timeout=patience)
        except Timeout:
            raise FolderInUse(f"another agent is already writing {self.path}. Stop it first.") from None
        try:
            yield
        finally:
            lock.release()

    def has_writer(self) -> bool:
        try:
            with self.lock(patience=0):
                return False
        except FolderInUse:
            return True
        except OSError:  # Nobody writes to a folder that cannot be written to.
            return False
