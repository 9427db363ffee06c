"""CSV that is safe to open in a spreadsheet, and reads back unchanged."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

# Apostrophes count too, so that text which already starts with one survives the round trip.
_FORMULA = re.compile(r"['\s]*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def write_table(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[float | str | None]]) -> None:
    """Write CSV: numbers in full, `None` as an empty cell, and an apostrophe before text that starts a formula."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_guarded, header))
    writer.writerows(map(_guarded, row) for row in rows)


def _guarded(cell: float | str | None) -> float | str | None:
    if not isinstance(cell, str):
        return cell
    # The csv module quotes only the line ends that it writes itself, and a bare return would start a new row.
    text = re.sub(r"\r\n?", "\n", cell)
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    """Take off the apostrophe that `write_table` puts before such text."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
