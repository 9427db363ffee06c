"""Which slices of a map with three axes or more are put on paper."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from phasescout.campaign.errors import InputError
from phasescout.console.geometry.frame import Array, Frame, Plane
from phasescout.console.geometry.section import PIXELS, Section

SLICES = (4, 3)  # along the first sliced axis and the second
MOST_SLICES = 36
FINE_PIXELS = 321  # for a slice that has the paper to itself


def choose_plane(frame: Frame, axes: Sequence[str] | None) -> Plane:
    if axes is None:
        return frame.planes()[0]
    count = min(len(frame.free), 2)
    if isinstance(axes, str) or not len(axes) == len(set(axes)) == count:
        raise InputError(f"axes={axes!r}: name {count} of {', '.join(frame.names[column] for column in frame.free)}.")
    return Plane(*map(frame.column, axes))


def choose_sections(
    frame: Frame,
    axes: Sequence[str] | None,
    at: Mapping[str, float | Sequence[float]],
    through: Array | None,
    varied: int,
) -> list[list[Section]]:
    """Return rows of slices, in which the first sliced axis changes along a row.

    Axes that `at` leaves open are held at the (d,) point `through`, but for the first `varied` of them.
    """
    asked = {frame.column(name): np.atleast_1d(values).astype(float).tolist() for name, values in at.items()}
    open_planes = [plane for plane in frame.planes() if not set(plane) & set(asked)]
    plane = open_planes[0] if axes is None and open_planes else choose_plane(frame, axes)
    for column, values in asked.items():
        name, (low, high) = frame.names[column], frame.unstraighten(np.array([frame.low, frame.high]))[:, column]
        if column in plane:
            raise InputError(f'"{name}" is drawn, so it cannot be sliced as well.')
        if not values or not all(low - 1e-9 * abs(low) <= value <= high + 1e-9 * abs(high) for value in values):
            raise InputError(f'"{name}" cannot be sliced at {values}. Give values from {low:g} to {high:g}.')
        asked[column] = list(dict.fromkeys(frame.nearest_level(column, value) for value in values))
    held = frame.held_at(plane, through)
    stops = {column: asked.get(column, [value]) for column, value in held.items()}
    varied -= sum(len(values) > 1 for values in asked.values())
    for column, count in zip([each for each in held if each not in asked], SLICES[: max(varied, 0)], strict=False):
        stops[column] = frame.some_stops(column, count, None if through is None else held[column])
    across = next((column for column, values in stops.items() if len(values) > 1), None)
    order = sorted(stops, key=lambda column: column == across)
    slices = [dict(sorted(zip(order, values, strict=True))) for values in product(*(stops[each] for each in order))]
    if len(slices) > MOST_SLICES:
        raise InputError(f"That makes {len(slices)} slices, and the limit is {MOST_SLICES}. Ask for fewer.")
    width = 1 if across is None else len(stops[across])
    sections = [Section(frame, plane, each, PIXELS if len(slices) > 1 else FINE_PIXELS) for each in slices]
    return [sections[start : start + width] for start in range(0, len(sections), width)]
