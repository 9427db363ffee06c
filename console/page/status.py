"""How the campaign stands: its state, its figures, its expected error so far and the operator's actions."""

import numpy as np
from dash import html
from dash.development.base_component import Component

from phasescout.campaign.state import CampaignState
from phasescout.console import colours, wording
from phasescout.console.page.details import table
from phasescout.console.page.plots import Plot, axis, plot
from phasescout.console.page.watcher import Watcher

MOST_ACTIONS = 30


def headline(watcher: Watcher) -> list[Component]:
    if watcher.journal is None:
        return [html.H1("PhaseScout"), html.Span(f"{watcher.folder.path} holds no campaign yet.", className="hint")]
    state = watcher.state
    word, reason = wording.activity(state, watcher.agent_runs)
    title = [
        html.H1(state.settings.get("name")),
        html.Span(word, id="activity", className=f"pill {word}"),
        html.Span(reason, className="hint"),
    ]
    facts = wording.standing(state)
    if word != "stopped" and (upcoming := next(iter(state.upcoming), None)):
        where = "" if state.is_alloy else wording.point_text(upcoming.point)
        facts["Next"] = f"{where} ({upcoming.reason})"
    shown = [html.Span([f"{name} ", html.B(text)], className="fact") for name, text in facts.items()]
    return [html.Div(title, className="row"), html.Div(shown, id="facts")]


def offered_buttons(watcher: Watcher) -> list[str]:
    """Those of "pause", "continue" and "stop" that would do something now."""
    state, by_hand = watcher.state, watcher.state.by_hand
    word, _ = wording.activity(state, watcher.agent_runs)
    if word == "stopped":
        return ["continue"] if by_hand and state.progress.ending == "stopped" else []
    if word == "paused":
        return ["continue", "stop"]
    return ["pause", "stop"] if watcher.agent_runs else ["stop"]


def errors_plot(state: CampaignState) -> Plot:
    curve = wording.error_curve(state)
    line = {"color": colours.CURVE, "width": 2}
    traces = [{"x": curve.readings, "y": curve.errors, "mode": "lines", "line": line, "hoverinfo": "x+y"}]
    marks = []
    if curve.target is not None:
        label = {"text": "target", "textposition": "start", "yanchor": "bottom"}
        span = {"xref": "paper", "x0": 0, "x1": 1, "y0": curve.target, "y1": curve.target, "label": label}
        marks.append({"type": "line", "line": {"color": colours.TARGET, "dash": "dash"}, **span})
    ticks = {"tickmode": "array", "tickvals": curve.ticks, "ticktext": [f"{tick:g}" for tick in curve.ticks]}
    up = axis(curve.label, log=True, limits=np.array(curve.limits), showgrid=True, **ticks)
    across = axis("Readings", limits=np.array([0, max([*curve.readings, 10])]))
    return plot(traces, shapes=marks, xaxis=across, yaxis=up, uirevision="errors")


def actions_table(state: CampaignState) -> Component:
    """The latest actions, the newest first."""
    numbered = list(enumerate(state.steering, 1))[: -MOST_ACTIONS - 1 : -1]
    return table(
        [number, wording.time_text(entry.time)[5:19], wording.action_text(state, entry.action)]
        for number, entry in numbered
    )
