"""Bring one tab up to date: send it those parts of the page whose sources have changed since it last asked."""

from collections.abc import Mapping
from typing import Any

from dash import html, set_props
from dash.development.base_component import Component

from phasescout.campaign.folder import Folder
from phasescout.campaign.state import CampaignState
from phasescout.console import wording
from phasescout.console.page import details, forms, status
from phasescout.console.page.layout import field_id
from phasescout.console.page.map_parts import MapParts, lay_out
from phasescout.console.page.tab import Choices, Tab
from phasescout.console.page.watcher import Watcher, stamp

WAIT_SECONDS = 1.5  # for news, before an idle call is answered


def catch_up(watcher: Watcher, choices: Choices, seen: Mapping[str, Any]) -> dict[str, Any]:
    """Update a tab, or wait a while for news. Return its record of what it shows, amended."""
    tab = Tab(watcher, choices, dict(seen))
    with watcher.latest():
        news = watcher.news
        if tab.changed("everything", (news, choices)) or seen.get("unfinished"):
            tab.seen["unfinished"] = not _send_round(tab)
            return tab.seen
    # The next round draws the news: by then the reader may have chosen another slice.
    watcher.wait_for_news(news, WAIT_SECONDS)
    return tab.seen


def _send_round(tab: Tab) -> bool:
    """Send what has changed, and say whether that was all."""
    watcher, state = tab.watcher, tab.watcher.state
    selected = forms.chosen_number(tab.choices.reading, state)
    tab.send("page", kinds := _kinds(watcher), className=lambda: kinds)
    tab.send("status", (watcher.revision, watcher.agent_runs), children=lambda: status.headline(watcher))
    _send_steering(tab)
    _send_reading(tab, selected)
    if watcher.phase_map is not None and watcher.frame is not None:
        if lay_out(tab, watcher.frame):
            return False  # the next round finds the sliders and fields in place
        parts = MapParts(tab, watcher.phase_map, watcher.frame)
        # A new reading is painted first. The rest waits for the next round, but never for a second one.
        if parts.send_phases(selected) and not tab.seen.get("unfinished"):
            return False
        parts.send_side_views()
    tab.send("log", stamp(watcher.folder.log), children=lambda: "\n".join(watcher.log_tail()))
    tab.send("errors", (len(state.summaries), state.goal), figure=lambda: status.errors_plot(state))
    if _has_alloy(state):
        tab.send("alloy", state.is_alloy and len(state.summaries), children=lambda: _alloy_cards(watcher.folder))
    return True


def _kinds(watcher: Watcher) -> str:
    """The classes by which the style sheet shows and hides sections."""
    free, by_hand = len(watcher.frame.free) if watcher.frame else 0, watcher.state.by_hand
    kinds = {
        "start": watcher.journal is None,
        "campaign": watcher.journal is not None,
        "alloy": _has_alloy(watcher.state),
        "hand": by_hand,
        "machine": watcher.agent_runs or not by_hand,
        "map": free > 0,
        "strip": free == 1,
        "slices": free > 2,
        "solid": free == 3,
    }
    return " ".join(f"is-{kind}" for kind, holds in kinds.items() if holds)


def _send_steering(tab: Tab) -> None:
    state = tab.watcher.state
    phases, unit = list(state.phases), state.error_unit[0].strip()
    tab.send("target-title", unit, children=lambda: f"Target error ({unit})")
    tab.send("known-phases", phases, children=lambda: [html.Option(value=phase) for phase in phases])
    tab.send(field_id("old"), phases, options=lambda: phases)
    if tab.changed("buttons", offered := status.offered_buttons(tab.watcher)):
        set_props({"button": "pause"}, {"hidden": "pause" not in offered})
        set_props({"button": "continue"}, {"hidden": "continue" not in offered})
        set_props("ask-stop", {"hidden": "stop" not in offered})
    if tab.changed("actions", len(state.steering)):
        set_props("actions", {"children": status.actions_table(state)})
        options = [
            {"value": number, "label": f"{number}: {wording.action_text(state, action)}"}
            for number, action in reversed(state.corrections.items())
        ]
        set_props(field_id("correction"), {"options": options, "value": max(state.corrections, default=None)})


def _send_reading(tab: Tab, number: int | None) -> None:
    watcher, journal = tab.watcher, tab.watcher.journal
    if number is None or journal is None:
        tab.send("verdict", None, children=list)
        tab.send("raw", None, children=list)
        return
    reading = list(watcher.state.readings.values())[number - 1]
    source = (number, len(watcher.state.changes), watcher.map_revision)
    tab.send("verdict", source, children=lambda: details.verdict(watcher, reading))
    tab.send("raw", (number, reading.time), children=lambda: details.raw_data(journal, reading))


def _has_alloy(state: CampaignState) -> bool:
    """Whether the campaign trains a cluster expansion, or maps one."""
    return state.is_alloy or "ordering" in state.settings.get("simulation", {})


def _alloy_cards(folder: Folder) -> list[Component]:
    # Only these pictures need matplotlib.
    from phasescout.console.alloy_figures import alloy_figures
    from phasescout.console.figures.canvas import data_url

    return [
        html.Section([html.H2(title), html.Img(src=data_url(figure), alt=title)], className="card")
        for title, figure in alloy_figures(folder).items()
    ]
