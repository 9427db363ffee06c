"""How much of the journal the catalog holds: a small file beside them both."""

import secrets
from typing import Any, Self

import msgspec

from phasescout.campaign.folder import Folder
from phasescout.campaign.settings.catalog import CatalogSettings

_FILE = "catalog.json"


class Mark(msgspec.Struct, frozen=True):
    """The catalog at `place` holds the journal up to the rows `entry` and `document`.

    It is `writing` until its feeder has ended in good order, and may then hold some of what follows. Each `edition`
    of an embedded catalog has a folder of its own, since Tiled keeps its connections by path.
    """

    place: str
    measurements: bool
    edition: str
    entry: int = 0
    document: int = 0
    writing: bool = False

    @classmethod
    def blank(cls, folder: Folder, settings: CatalogSettings) -> Self:
        # Tiled stores absolute paths, so the embedded catalog of a folder that was moved is in another place.
        return cls(settings.url or str(folder.catalog.resolve()), settings.measurements, secrets.token_hex(4))

    @classmethod
    def read(cls, folder: Folder, settings: CatalogSettings) -> Self | None:
        """The mark, if there is one for the catalog that these settings mean."""
        try:
            mark = msgspec.json.decode((folder.path / _FILE).read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        blank = cls.blank(folder, settings)
        return mark if (mark.place, mark.measurements) == (blank.place, blank.measurements) else None

    def saved(self, folder: Folder, **changes: Any) -> Self:
        mark, partial = msgspec.structs.replace(self, **changes), folder.path / f"{_FILE}.partial"
        partial.write_bytes(msgspec.json.encode(mark))
        partial.replace(folder.path / _FILE)
        return mark
