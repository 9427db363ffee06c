"""The space that goes with a user's table: its rows, the ranges given as options, or a campaign's."""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np
from msgspec.structs import replace

from phasescout.campaign.embedding import SUM_TOLERANCE, find_compositions
from phasescout.campaign.errors import InputError
from phasescout.campaign.settings.space import Composition, Dimension, SpaceSettings
from phasescout.campaign.space import Space
from phasescout.campaign.tables import Table
from phasescout.campaign.tables.columns import matching

FEWEST_FOR_COMPOSITION = 3  # two rows may sum to 100 by chance
_USUAL_SHARE = 0.8  # of the rows; where so many have one sum, the others were meant to
_ROWS_GLANCED_AT = 200


def space_of(table: Table, ranges: Sequence[str]) -> Space:
    """Return the table's rows, within any ranges; or, where no row is a candidate, the box that the ranges span."""
    given = {axis.name: axis for axis in (_range(text, table) for text in ranges)}
    if len(given) < len(ranges):
        raise InputError("--range is given twice for one axis. Keep one.")
    if not ranges or len(table.where("candidate")):
        if any(axis.resolution for axis in given.values()):
            raise InputError(
                f"Rows with a blank phase, such as row {table.rows[table.where('candidate')[0]]}, are the only "
                'candidates, so a --range takes no step. To search the whole range, write "pending" as the phase of '
                "each row that is still being measured."
            )
        return Space.from_points(table.points, table.names, table.units, axes=list(given.values()))

    enough = len(table.points) >= FEWEST_FOR_COMPOSITION
    compositions = find_compositions(table.points, table.names) if enough else []
    if not compositions and (nearly := _nearly_a_composition(table)):
        _require_sums(table, [nearly], "Correct it, or name the axes in a --campaign file if they are independent.")
    for place, composition in enumerate(compositions):
        steps = [step for name in composition.components if name in given and (step := given[name].resolution)]
        compositions[place] = replace(composition, resolution=min(steps, default=None))
    components = [name for composition in compositions for name in composition.components]
    axes = []
    for name, unit, column in zip(table.names, table.units, table.points.T, strict=True):
        if name in components:
            axes.append(replace(given.get(name, Dimension(name, unit=unit)), resolution=None))
        elif name in given:
            axes.append(given[name])
        else:
            example = f'--range "{name}={column.min():g}:{column.max():g}"' if len(column) else "a --range"
            raise InputError(
                f'The axis "{name}" has no range. Add {example}, or leave it out with --ignore. A component of a '
                "composition needs none, once three rows or more show it: each must sum to 1 or 100, as the pure "
                "components do."
            )
    return Space(axes, compositions=compositions)


def _nearly_a_composition(table: Table) -> Composition | None:
    """Return columns that sum to 1 or 100 in so many of the rows that the others must be slips."""
    points = table.points[:: max(len(table.points) // _ROWS_GLANCED_AT, 1)]
    groups = (
        list(group) for size in range(2, len(table.names) + 1) for group in combinations(range(len(table.names)), size)
    )
    for group, total in product(groups, (1.0, 100.0)):
        fitting = points[:, group][_fit(points[:, group], total)]
        if len(fitting) >= max(_USUAL_SHARE * len(points), FEWEST_FOR_COMPOSITION + 1):
            for composition in find_compositions(fitting, [table.names[column] for column in group]):
                return composition
    return None


def _require_sums(table: Table, compositions: Sequence[Composition], remedy: str) -> None:
    """Refuse a typed row that misses its total. An exported one holds readbacks, which may well miss it."""
    typed = ~np.isin(table.rows, list(table.exported))
    for composition in compositions:
        amounts = table.points[:, [table.names.index(name) for name in composition.components]]
        for index in np.flatnonzero(typed & ~_fit(amounts, composition.total)):
            raise InputError(
                f"In row {table.rows[index]}, {' + '.join(composition.components)} is {amounts[index].sum():g}, but "
                f"the composition sums to {composition.total:g}. {remedy}"
            )


def _fit(amounts: np.ndarray, total: float) -> np.ndarray:
    return np.abs(amounts.sum(axis=1) - total) <= SUM_TOLERANCE * total


def _range(text: str, table: Table) -> Dimension:
    name, _, numbers = text.rpartition("=")
    try:
        low, high, *step = map(float, numbers.split(":"))
        (resolution,) = tuple(step) or (None,)
    except ValueError:
        raise InputError(f"--range {text}: write it as AXIS=LOW:HIGH or AXIS=LOW:HIGH:STEP, as T_K=300:900.") from None
    places = matching(table.names, name.strip())
    if len(places) != 1:
        raise InputError(f"--range {text}: the table's axes are {', '.join(table.names)}. Name one of them.")
    return Dimension(table.names[places[0]], unit=table.units[places[0]], min=low, max=high, resolution=resolution)


def within_campaign(table: Table, space: Space, settings: SpaceSettings) -> Space:
    """Return the campaign's space; or, where the table has candidates, those of its rows that the campaign allows."""
    _require_sums(table, space.compositions, "Correct the row, or the campaign file's total.")
    if not len(table.where("candidate")):
        return space
    allowed = np.array([_allows(space, row) for row in table.points])
    if not allowed[table.where("candidate")].any():
        raise InputError("The campaign file allows none of the rows with a blank phase. Check its [space] and units.")
    axes = [replace(axis, values=None, points=None, resolution=None) for axis in settings.axes]
    return Space.from_points(table.points[allowed], table.names, axes=axes, reading_seconds=settings.reading_seconds)


def _allows(space: Space, row: np.ndarray) -> bool:
    try:
        space.check(space.point(row))
    except InputError:
        return False
    return True
