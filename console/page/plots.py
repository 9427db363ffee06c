"""What the page's Plotly figures share. They are plain dictionaries, as `plotly.graph_objects` is slow."""

import html
from base64 import b64encode
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from phasescout.console import colours
from phasescout.console.geometry.frame import Array

Plot: TypeAlias = dict[str, Any]

FONT = {"family": "system-ui, sans-serif", "size": 13, "color": colours.INK}
MARGIN = {"l": 62, "r": 18, "t": 22, "b": 46}
CONFIG = {
    "displaylogo": False,
    "showSendToCloud": False,
    "modeBarButtons": [["zoom2d", "pan2d", "select2d", "resetScale2d", "toImage"]],
}


def literal(text: str) -> str:
    """Keep Plotly from reading a user's text as its own kind of HTML."""
    return html.escape(text, quote=False)


def plot(traces: Sequence[Plot], **layout: Any) -> Plot:
    shared = {"font": FONT, "margin": MARGIN, "showlegend": False, "hovermode": "closest", "hoverdistance": 7}
    return {"data": list(traces), "layout": shared | layout}


def axis(title: str, *, log: bool = False, limits: Array | None = None, **more: Any) -> Plot:
    look = {"showline": True, "mirror": True, "ticks": "outside", "showgrid": False, "zeroline": False}
    scale: Plot = {"type": "log" if log else "linear", "exponentformat": "power", "automargin": True}
    if limits is not None:
        scale["range"] = (np.log10(limits) if log else limits).tolist()
        if log and limits[1] > 50 * limits[0]:
            scale |= {"dtick": 1, "minexponent": 2}
    return {"title": {"text": literal(title), "standoff": 6, "font": {"size": 13}}, **look, **scale, **more}


def coordinates(vertices: Array) -> Plot:
    """The x, y and perhaps z of (n, 2) or (n, 3) vertices, as Plotly's typed arrays."""
    columns = zip("xyz", vertices.T.astype("<f8"), strict=False)
    return {name: {"dtype": "f8", "bdata": b64encode(column.tobytes()).decode()} for name, column in columns}


def joined(lines: Sequence[Array]) -> Plot:
    """Many lines as the coordinates of one trace, with a gap after each."""
    if not lines:
        return {"x": [], "y": []}
    gap = np.full((1, lines[0].shape[1]), np.nan)
    return coordinates(np.vstack([part for line in lines for part in (line, gap)]))


def strokes(lines: Sequence[Array], width: float, colour: str = colours.INK, **more: Any) -> Plot:
    return {**joined(lines), "mode": "lines", "line": {"color": colour, "width": width}, "hoverinfo": "skip", **more}
