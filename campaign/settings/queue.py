"""`[queue]`: how the plan and the agent reach each other."""

from pathlib import Path

from phasescout.campaign.errors import InputError
from phasescout.campaign.settings.base import Section


class QueueSettings(Section, frozen=True):
    """By default the agent listens on a free ZeroMQ port on loopback, and the campaign's folder says which."""

    address: str | None = None
    key_file: Path | None = None

    def __post_init__(self) -> None:
        if self.address is not None and not self.address.startswith("tcp://"):
            raise InputError(f'"address" is "{self.address}". Write it as "tcp://HOST:PORT"')
