"""The parts of the page that show the map: its pictures, and the controls that choose their slice."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from dash import html, set_props
from dash.development.base_component import Component

from phasescout.campaign.maps import PhaseMap
from phasescout.console.geometry.frame import Frame, Plane
from phasescout.console.geometry.slicing import SLICES
from phasescout.console.page import flat, layout, solid
from phasescout.console.page.layout import field_id
from phasescout.console.page.plots import Plot
from phasescout.console.page.tab import Tab
from phasescout.console.page.watcher import section_of
from phasescout.console.scene import Scene

SIDE_PIXELS = 81  # the small panels need no finer a raster


def lay_out(tab: Tab, frame: Frame) -> bool:
    """Send the fields and sliders that these axes need, and say whether the tab lacked them."""
    if not tab.changed("axes", (frame.axes, frame.points.shape, frame.low, frame.high)):
        return False
    options = [{"value": i, "label": _plane_title(frame, plane)} for i, plane in enumerate(frame.planes())]
    set_props("plane", {"options": options, "value": 0})
    set_props("sliders", {"children": layout.sliders(frame)})
    set_props("point-fields", {"children": layout.point_fields(frame)})
    set_props("region-fields", {"children": layout.region_fields(frame)})
    for part in ("stops", "sliders", "suggestion"):
        tab.seen.pop(part, None)
    return True


class MapParts:
    """The slice that a tab looks at in this round."""

    def __init__(self, tab: Tab, phase_map: PhaseMap, frame: Frame) -> None:
        self._tab, self._state = tab, tab.watcher.state
        self._scene = Scene.of_campaign(phase_map, self._state)
        plane = frame.planes()[tab.choices.plane or 0]
        held = self._held(frame, plane)
        self._section = section_of(frame, plane, tuple(held.items()))
        tab.seen["view"] = [list(plane), [list(pair) for pair in held.items()]]
        # What every picture depends on, apart from the readings.
        self._source = plane, held, tab.watcher.map_revision, list(self._state.outstanding), len(self._state.steering)

    def send_phases(self, selected: int | None) -> bool:
        """Send the main picture, and say whether it had changed."""
        tab, upcoming = self._tab, self._state.upcoming
        if self._state.by_hand and upcoming and tab.changed("suggestion", upcoming[0].id):
            fill_point(self._section.frame, upcoming[0].point)
        if not tab.changed("phases", (self._source, len(self._state.changes), selected)):
            return False
        set_props("phases", {"figure": flat.phases_plot(self._scene, self._section, selected)})
        tab.send("legend", keys := _legend(self._scene), children=lambda: keys)
        return True

    def send_side_views(self) -> None:
        section = self._section
        if self._tab.changed("quantities", self._source):
            coarse = section_of(section.frame, section.plane, tuple(section.held.items()), SIDE_PIXELS)
            for panel, figure in flat.quantity_plots(self._scene, section if section.plane.y is None else coarse):
                set_props(panel, {"figure": figure})
        if len(section.held) == 1:
            self._tab.send("solid", (self._source, len(self._state.changes)), figure=self._solid)

    def _held(self, frame: Frame, plane: Plane) -> dict[int, float]:
        """The slice to show: through the next point, until the reader takes hold of a slider."""
        tab, stops = self._tab, dict(self._tab.choices.sliders)
        if not stops:
            return frame.held_at(plane)
        moved = list(stops.values()) != tab.seen.get("stops", list(stops.values()))
        if tab.choices.follow and moved:
            set_props("follow", {"value": []})
        elif tab.choices.follow:
            point = next(iter([*self._scene.next_points, *self._scene.used_points[-1:]]), None)
            for column, value in frame.held_at(plane, point).items():
                if (stop := int(np.searchsorted(frame.stops(column), value))) != stops[column]:
                    stops[column] = stop
                    set_props({"slider": column}, {"value": stop})
        tab.seen["stops"] = list(stops.values())
        held = {column: float(frame.stops(column)[stops[column]]) for column in frame.sliced(plane)}
        if tab.changed("sliders", held):
            for column in stops:
                set_props({"slider-box": column}, {"hidden": column not in held})
            for column, title in zip(held, frame.describe(held), strict=True):
                set_props({"slider-title": column}, {"children": title})
        return held

    def _solid(self) -> Plot:
        shown = self._section
        [(column, value)] = shown.held.items()
        stops = shown.frame.some_stops(column, SLICES[0], including=value)
        others = [section_of(shown.frame, shown.plane, ((column, stop),)) for stop in stops if stop != value]
        return solid.solid_plot(self._scene, shown, others)


def fill_point(frame: Frame, point: Mapping[str, Any], source: str = "Filled in from the suggestion") -> None:
    """Type a point into the page's fields, with every digit, so that it comes back as the same point."""
    set_props("at-point", {"children": source})
    for column, name in enumerate(frame.names):
        set_props(field_id(f"point-{column}"), {"value": str(point.get(name, "")).removesuffix(".0")})


def _plane_title(frame: Frame, plane: Plane) -> str:
    names = [frame.names[column] for column in plane if column is not None]
    if frame.is_triangle(plane):
        return f"{'-'.join([frame.names[frame.balances[plane.x]], *names])} triangle"
    return " against ".join(reversed(names))


def _legend(scene: Scene) -> list[Component]:
    keys: list[Component] = [
        html.Span(
            [html.I(className=style.marker, style={"background": style.colour}), scene.key(phase)],
            title=phase,
        )
        for phase, style in scene.styles.items()
    ]
    extras = {
        "☆ next point": len(scene.next_points),
        "✕ not used": "" in scene.labels,
        "▨ kept out": len(scene.avoided),
    }
    return keys + [html.Span(text, className="hint") for text, present in extras.items() if present]
