"""The column of phases: which rows are readings, and which spellings are one phase."""

import re
import unicodedata
from collections import Counter
from typing import Literal, NamedTuple, TypeAlias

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


class Labels(NamedTuple):
    """Each row's phase, or "", and its state; and a note on each spelling that was taken for another."""

    phases: list[str]
    states: list[RowState]
    notes: list[str]


def read_labels(phase: Column, status: list[Column], exported: list[bool], *, exact: bool) -> Labels:
    """Read the phases: to the letter in the rows that a program `exported`, and otherwise as a person meant them."""
    cells = list(zip(phase.cells, exported, strict=True))
    read = {(cell, ours): _as_exported(cell) if ours else _as_typed(phase, cell) for cell, ours in dict.fromkeys(cells)}
    if len({_essence(label) for label, _ in read.values() if label}) > MAX_PHASES:
        raise InputError(f"{phase} names more than {MAX_PHASES} phases, the limit. Choose another with --phase.")
    labels, states = [read[cell][0] for cell in cells], [read[cell][1] for cell in cells]
    for column in status:
        given = {cell: _STATES.get(words(plain(cell))) for cell in set(column.cells)}
        states = [given[cell] or state for cell, state in zip(column.cells, states, strict=True)]
    fixed = {label for (_, ours), (label, _) in read.items() if ours}
    spellings = {} if exact else _usual_spellings(labels, fixed)
    notes = [f'"{rare}" is read as "{usual}"; --exact-phases keeps them apart.' for rare, usual in spellings.items()]
    return Labels([spellings.get(label, label) for label in labels], states, notes)


def _as_exported(cell: Cell) -> tuple[str, RowState]:
    label = unicodedata.normalize("NFC", unguarded(cell)) if isinstance(cell, str) else plain(cell)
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


def _usual_spellings(labels: list[str], fixed: set[str]) -> dict[str, str]:
    """Map each other spelling of a phase to a `fixed` one or else the commonest, as "b + a" to "A+B"."""
    usual: dict[tuple[str, ...], str] = {}
    ranked = sorted((label for label, _ in Counter(labels).most_common()), key=lambda label: label not in fixed)
    spellings = {label: usual.setdefault(_essence(label), label) for label in ranked}
    return {label: spelling for label, spelling in spellings.items() if label != spelling and label not in fixed}


def _essence(label: str) -> tuple[str, ...]:
    text = re.sub(r"(?<=\w)\.$|\s", "", unicodedata.normalize("NFKC", label).casefold())
    parts = text.split("+")
    # A sign is no mixture: "+m" and "m+" stay apart.
    return tuple(sorted(parts)) if all(parts) else (text,)
