"""A user's table of points and phases."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from phasescout.campaign.errors import InputError
from phasescout.campaign.tables import roles
from phasescout.campaign.tables.columns import Column, decimal_mark, find, listed, split_columns, words
from phasescout.campaign.tables.files import read_sheet
from phasescout.campaign.tables.labels import RowState, commonest_spellings, read_labels
from phasescout.campaign.tables.options import TableOptions

Array = NDArray[np.float64]

SURE = 0.99
_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True, eq=False)
class Table:
    """N rows over d axes, in the file's order.

    Attributes:
        phases: (N,) the phase of each row, or "".
        states: (N,) whether each is a reading, a candidate (a blank phase), pending, failed or withdrawn.
        epsilons: (N,) the chance that each phase is wrong, or NaN where the table does not say.
        rows: (N,) their numbers, as a spreadsheet shows them.
        notes: what was decided on the user's behalf, to be shown to them.
    """

    names: tuple[str, ...]
    units: tuple[str, ...]
    points: Array
    phases: NDArray[np.object_]
    states: NDArray[np.str_]
    epsilons: Array
    rows: NDArray[np.int64]
    notes: tuple[str, ...]

    def where(self, *states: RowState) -> NDArray[np.intp]:
        """Return the indices of the rows that are in one of these states."""
        return np.flatnonzero(np.isin(self.states, states))


def read_table(path: Path | str, options: TableOptions | None = None) -> Table:
    """Read CSV, TSV or xlsx. An `InputError` names the row or column at fault, and the option that settles it."""
    options = options or TableOptions()
    with _blaming(path):
        sheet = read_sheet(Path(path), options)
        columns = split_columns(sheet)
        ignored = [find(columns, name) for name in options.ignore]
        kept = [each for each in columns if each not in ignored]
        phase = roles.phase_column(kept) if options.phase is None else find(columns, options.phase)
        after = {words(each.heading): each for each in kept if each.number > phase.number}
        exported = phase.heading == "phase" and _is_ours(after)
        beside = after if exported else {words(each.heading): each for each in kept}

        labels, states = read_labels(phase, beside.get("status"), exported=exported)
        spellings = {} if exported or options.exact_phases else commonest_spellings(labels)
        if options.axes:
            axes = roles.named_axes(columns[: columns.index(phase)] if exported else columns, options.axes, phase)
        elif exported:
            axes = kept[: kept.index(phase)]
        else:
            axes = roles.possible_axes(kept, phase, np.isin(states, ["candidate"]))
        quality = [beside[name] for name in ("epsilon", "probability") if name in beside and beside[name] not in axes]
        mark = _MARKS.get(options.decimal or "") or decimal_mark([*axes, *quality], sheet.separator)

        values = {each: _axis_values(each, mark) for each in axes}
        if not options.axes and not exported:
            values = {each: values[each] for each in roles.without_followers(values)}
            roles.require_plain_layout(values, phase)
        unused = [each for each in kept if each not in (*values, *quality, phase, beside.get("status"))]
        notes = [
            f'"{rare}" is read as "{usual}"; --exact-phases keeps them apart.' for rare, usual in spellings.items()
        ]
        if unused and not exported:
            notes.append(f"Not used: {listed(unused)}.")
        return Table(
            names=tuple(each.heading or f"column {each.number}" for each in values),
            units=tuple(each.written_unit for each in values),
            points=np.column_stack(list(values.values())),
            phases=np.array([spellings.get(label, label) for label in labels], object),
            states=np.array(states, str),
            epsilons=_epsilons(quality, mark, len(labels)),
            rows=np.array(phase.rows, int),
            notes=tuple(notes),
        )


def read_columns(path: Path | str, wanted: Sequence[str] = ()) -> dict[str, Array]:
    """Read a list of samples: its columns of numbers by heading, with NaN for an empty cell.

    A column that answers to one of the `wanted` names gets that name. Otherwise phases and serial numbers are left out.
    """
    with _blaming(path):
        sheet = read_sheet(Path(path), TableOptions())
        columns = split_columns(sheet)
        phases = roles.headed_as_phase(columns)
        names = {e: e.heading for e in columns if e.holds_numbers and not roles.is_bookkeeping(e) and e not in phases}
        for name in wanted:
            with suppress(InputError):  # it may be an axis that the samples are crossed with
                if (column := find(columns, name)).heading not in wanted or column.heading == name:
                    names[column] = name
        roles.require_distinct_headings(list(names))
        mark = decimal_mark(list(names), sheet.separator)
        return {names[each]: each.numbers(mark) for each in columns if each in names}


def _is_ours(after_phase: dict[str, Column]) -> bool:
    """Recognise the output of `phasescout export` or `phasescout map`, whose axes are all that precedes the phase."""
    is_map = "uncertainty" in after_phase and any(each.heading.startswith("p(") for each in after_phase.values())
    return is_map or {"status", "id", "epsilon"} <= after_phase.keys()


@contextmanager
def _blaming(path: Path | str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _axis_values(column: Column, mark: str | None) -> Array:
    values = column.numbers(mark)
    for index in np.flatnonzero(np.isnan(values)):
        remedy = f"Fill it in, delete the row, or pass --ignore {column.number} if it is no axis."
        raise column.fault(column.cells[index], f"but a point needs a number on every axis. {remedy}")
    return values


def _epsilons(quality: Sequence[Column], mark: str | None, count: int) -> Array:
    """Take each row's `epsilon`, or else the rest of its `probability`. A sure classifier is no promise of truth."""
    epsilons = np.full(count, np.nan)
    for column in quality:
        values = column.numbers(mark) / (100 if column.written_unit == "%" else 1)
        for index in np.flatnonzero((values < 0) | (values > 1)):
            remedy = f"Give a number from 0 to 1, or pass --ignore {column.number}."
            raise column.fault(column.cells[index], f"which is no probability. {remedy}")
        given = values if words(column.heading) == "epsilon" else np.where(values > SURE, np.nan, 1 - values)
        epsilons = np.where(np.isnan(epsilons), given, epsilons)
    return epsilons
