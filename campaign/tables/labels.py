"""The column of phases: which rows are readings, and which spellings are one phase."""

import re
import unicodedata
from collections import Counter
from typing import Literal, TypeAlias

from phasescout.campaign.errors import InputError
from phasescout.campaign.readings import MAX_PHASES
from phasescout.campaign.tables.columns import Column, plain, says_nothing, words
from phasescout.campaign.tables.numerals import Cell
from phasescout.campaign.tables.writing import unguarded

# A "withdrawn" row says nothing about its point: the reading was retracted, or there was no beam.
RowState: TypeAlias = Literal["measured", "candidate", "pending", "failed", "withdrawn"]

_STATES: dict[str, RowState] = {
    "pending": "pending",
    "running": "pending",
    "in progress": "pending",
    "failed": "failed",
    "unclassifiable": "failed",
    "retracted": "withdrawn",
    "no beam": "withdrawn",
}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")


def read_labels(phase: Column, status: list[Column], *, exported: bool) -> tuple[list[str], list[RowState]]:
    """Return each row's phase, or "", and its state, which a `status` column overrules.

    The phases of an export are taken to the letter.
    """
    read = {cell: _as_exported(cell) if exported else _as_typed(phase, cell) for cell in dict.fromkeys(phase.cells)}
    if len({_essence(label) for label, _ in read.values() if label}) > MAX_PHASES:
        raise InputError(
            f"{phase} names more than {MAX_PHASES} phases, the limit. Choose the right column with --phase."
        )
    labels, states = [read[cell][0] for cell in phase.cells], [read[cell][1] for cell in phase.cells]
    for column in status:
        given = {cell: _STATES.get(words(plain(cell))) for cell in set(column.cells)}
        states = [given[cell] or state for cell, state in zip(column.cells, states, strict=True)]
    return labels, states


def _as_exported(cell: Cell) -> tuple[str, RowState]:
    label = unguarded(cell) if isinstance(cell, str) else plain(cell)
    return label, "measured" if label else "candidate"


def _as_typed(column: Column, cell: Cell) -> tuple[str, RowState]:
    label = plain(cell)
    if says_nothing(label):
        return "", "candidate"
    if state := _STATES.get(words(label)):
        return "", state
    if _SPREADSHEET_ERROR.fullmatch(label):
        raise column.fault(cell, "which is a formula's error. Correct it, or leave the cell empty.")
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label), "measured"


def commonest_spellings(labels: list[str]) -> dict[str, str]:
    """Map each rarer spelling of a phase to its commonest, as "fcc" to "FCC" and "B + A" to "A+B"."""
    commonest: dict[tuple[str, ...], str] = {}
    spellings = {label: commonest.setdefault(_essence(label), label) for label, _ in Counter(labels).most_common()}
    return {label: usual for label, usual in spellings.items() if label != usual}


def _essence(label: str) -> tuple[str, ...]:
    text = re.sub(r"(?<=\w)\.$|\s", "", unicodedata.normalize("NFKC", label).casefold())
    parts = text.split("+")
    # A sign is no mixture: "+m" and "m+" stay apart.
    return tuple(sorted(parts)) if all(parts) else (text,)
