"""Bring one tab up to date: send it those parts of the page whose sources have changed since it last asked."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from dash import html, set_props
from dash.development.base_component import Component

from phasescout.console import wording
from phasescout.console.geometry.frame import Frame, Plane
from phasescout.console.geometry.section import Section
from phasescout.console.geometry.slicing import SLICES
from phasescout.console.page import details, flat, forms, layout, solid, status
from phasescout.console.page.layout import field_id
from phasescout.console.page.watcher import Watcher, section_of, stamp
from phasescout.console.scene import Scene

WAIT_SECONDS = 1.5  # for news, before an idle call is answered
SIDE_PIXELS = 81  # the small panels need no finer a raster


@dataclass(frozen=True)
class Choices:
    """What the reader has chosen to look at. `sliders` gives the number of a stop for each free column."""

    plane: int | None
    sliders: Mapping[int, int]
    follow: bool
    reading: object


def catch_up(watcher: Watcher, choices: Choices, seen: Mapping[str, Any]) -> dict[str, Any]:
    """Update a tab, or wait a while for news. `seen` is its record of what it shows, and is returned amended."""
    with watcher.latest():
        news = watcher.news
        if seen.get("complete") != (complete := f"{news} {choices}"):
            return _Round(watcher, choices, {**seen, "complete": complete}).run()
    # The next round draws the news: by then the reader may have chosen another slice.
    watcher.wait_for_news(news, WAIT_SECONDS)
    return dict(seen)


class _Round:
    def __init__(self, watcher: Watcher, choices: Choices, seen: Mapping[str, Any]) -> None:
        self.watcher, self.state, self.choices, self.seen = watcher, watcher.state, choices, dict(seen)
        self.selected = forms.chosen_number(choices.reading, self.state)
        self.by_hand = wording.by_hand(self.state)

    def run(self) -> dict[str, Any]:
        watcher, state = self.watcher, self.state
        self._send("page", kinds := self._kinds(), className=lambda: kinds)
        self._send("status", (watcher.revision, watcher.agent_runs), children=lambda: status.headline(watcher))
        self._steering()
        self._reading()
        if watcher.frame is not None and self._changed("axes", (watcher.frame.axes, watcher.frame.points.shape)):
            self._lay_out(watcher.frame)
            return self.seen | {"complete": None}  # the next round finds the sliders and fields in place
        section = None if watcher.frame is None else self._section(watcher.frame)
        # A new reading is painted first. The rest waits for the next round, but never for a second one.
        if section is not None and self._phases(section) and not self.seen.get("behind"):
            return self.seen | {"complete": None, "behind": True}
        self._send("log", stamp(watcher.folder.log), children=lambda: "\n".join(watcher.log_tail()))
        self._send("errors", (len(state.summaries), state.goal), figure=lambda: status.errors_plot(state))
        if section is not None:
            self._side_views(section)
        if self._has_alloy:
            self._send("alloy", state.is_alloy and len(state.summaries), children=self._alloy_figures)
        return self.seen | {"behind": False}

    def _changed(self, part: str, source: object) -> bool:
        digest = hashlib.blake2b(repr((self.state.uid, source)).encode(), digest_size=8).hexdigest()
        changed, self.seen[part] = self.seen.get(part) != digest, digest
        return changed

    def _send(self, component: str | dict[str, Any], source: object, **props: Callable[[], Any]) -> None:
        if self._changed(str(component), source):
            set_props(component, {name: build() for name, build in props.items()})

    def _kinds(self) -> str:
        """The classes by which the style sheet shows and hides sections."""
        watcher, free = self.watcher, len(self.watcher.frame.free) if self.watcher.frame else 0
        kinds = {
            "start": watcher.journal is None,
            "campaign": watcher.journal is not None,
            "alloy": self._has_alloy,
            "hand": self.by_hand,
            "machine": watcher.agent_runs or not self.by_hand,
            "map": free > 0,
            "strip": free == 1,
            "slices": free > 2,
            "solid": free == 3,
        }
        return " ".join(f"is-{kind}" for kind, holds in kinds.items() if holds)

    def _steering(self) -> None:
        state, phases = self.state, list(self.state.phases)
        unit = state.error_unit[0].strip()
        self._send("target-title", unit, children=lambda: f"Target error ({unit})")
        self._send("known-phases", phases, children=lambda: [html.Option(value=phase) for phase in phases])
        self._send(field_id("old"), phases, options=lambda: phases)
        if self._changed("buttons", offered := status.offered_buttons(self.watcher)):
            set_props({"button": "pause"}, {"hidden": "pause" not in offered})
            set_props({"button": "continue"}, {"hidden": "continue" not in offered})
            set_props("ask-stop", {"hidden": "stop" not in offered})
        if self._changed("actions", len(state.steering)):
            set_props("actions", {"children": status.actions_table(state)})
            options = [
                {"value": number, "label": f"{number}: {wording.action_text(state, action)}"}
                for number, action in reversed(state.corrections.items())
            ]
            set_props(field_id("correction"), {"options": options, "value": max(state.corrections, default=None)})

    def _reading(self) -> None:
        watcher, number = self.watcher, self.selected
        if number is None or watcher.journal is None:
            self._send("verdict", None, children=list)
            self._send("raw", None, children=list)
            return
        journal, reading = watcher.journal, list(self.state.readings.values())[number - 1]
        source = (number, len(self.state.changes), watcher.map_revision)
        self._send("verdict", source, children=lambda: details.verdict(watcher, number))
        self._send("raw", (number, reading.time), children=lambda: details.raw_data(journal, reading))

    @property
    def _has_alloy(self) -> bool:
        """Whether the campaign trains a cluster expansion, or maps one."""
        return self.state.is_alloy or "ordering" in self.state.settings.get("simulation", {})

    def _alloy_figures(self) -> list[Component]:
        from phasescout.console.alloy_figures import alloy_figures
        from phasescout.console.figures.canvas import data_url

        return [
            html.Section([html.H2(title), html.Img(src=data_url(figure), alt=title)], className="card")
            for title, figure in alloy_figures(self.watcher.folder).items()
        ]

    @cached_property
    def _scene(self) -> Scene:
        assert self.watcher.phase_map is not None
        return Scene.of_campaign(self.watcher.phase_map, self.state)

    def _section(self, frame: Frame) -> Section:
        plane = frame.planes()[self.choices.plane or 0]
        held = self._held(frame, plane)
        self.seen["view"] = [list(plane), [list(pair) for pair in held.items()]]
        return section_of(frame, plane, tuple(held.items()))

    @property
    def _map_source(self) -> object:
        """What every picture of the map depends on, apart from the readings."""
        return self.seen["view"], self.watcher.map_revision, list(self.state.outstanding), len(self.state.steering)

    def _phases(self, section: Section) -> bool:
        """Send the main picture, and say whether it had changed."""
        if not self._changed("phases", (self._map_source, len(self.state.changes), self.selected)):
            return False
        scene, upcoming = self._scene, wording.upcoming(self.state)
        set_props("phases", {"figure": flat.phases_plot(scene, section, self.selected)})
        self._send("legend", keys := _legend(scene), children=lambda: keys)
        if self.by_hand and upcoming and self._changed("suggestion", upcoming[0].id):
            fill_point(section.frame, upcoming[0].point)
        return True

    def _side_views(self, section: Section) -> None:
        if self._changed("quantities", self._map_source):
            coarse = section_of(section.frame, section.plane, tuple(section.held.items()), SIDE_PIXELS)
            for panel, figure in flat.quantity_plots(self._scene, section if section.plane.y is None else coarse):
                set_props(panel, {"figure": figure})
        if len(section.held) == 1:
            self._send("solid", (self._map_source, len(self.state.changes)), figure=lambda: self._solid(section))

    def _lay_out(self, frame: Frame) -> None:
        options = [{"value": i, "label": _plane_title(frame, plane)} for i, plane in enumerate(frame.planes())]
        set_props("plane", {"options": options, "value": 0})
        set_props("sliders", {"children": layout.sliders(frame)})
        set_props("point-fields", {"children": layout.point_fields(frame)})
        set_props("region-fields", {"children": layout.region_fields(frame)})
        self.seen.pop("stops", None)

    def _held(self, frame: Frame, plane: Plane) -> dict[int, float]:
        """The slice to show: through the next point, until the reader takes hold of a slider."""
        stops = dict(self.choices.sliders)
        if not stops:
            return frame.held_at(plane)
        moved = list(stops.values()) != self.seen.get("stops", list(stops.values()))
        if self.choices.follow and moved:
            set_props("follow", {"value": []})
        elif self.choices.follow:
            point = next(iter([*self._scene.next_points, *self._scene.used_points[-1:]]), None)
            for column, value in frame.held_at(plane, point).items():
                if (stop := int(np.searchsorted(frame.stops(column), value))) != stops[column]:
                    stops[column] = stop
                    set_props({"slider": column}, {"value": stop})
        self.seen["stops"] = list(stops.values())
        held = {column: float(frame.stops(column)[stops[column]]) for column in frame.sliced(plane)}
        if self._changed("sliders", held):
            for column in stops:
                set_props({"slider-box": column}, {"hidden": column not in held})
            for column, title in zip(held, frame.describe(held), strict=True):
                set_props({"slider-title": column}, {"children": title})
        return held

    def _solid(self, shown: Section) -> dict[str, Any]:
        [(column, value)] = shown.held.items()
        stops = shown.frame.some_stops(column, SLICES[0], including=value)
        others = [section_of(shown.frame, shown.plane, ((column, stop),)) for stop in stops if stop != value]
        return solid.solid_plot(self._scene, shown, others)


def fill_point(frame: Frame, point: Mapping[str, Any]) -> None:
    """Type a point into the page's fields, with every digit, so that it comes back as the same point."""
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
