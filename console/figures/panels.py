"""One panel of a figure: a slice's phases or one of its quantities, with its scales and marks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke

from phasescout.console import colours
from phasescout.console.figures.canvas import literal
from phasescout.console.geometry import shapes, triangle
from phasescout.console.geometry.frame import Array
from phasescout.console.geometry.section import Section
from phasescout.console.scene import Scene, Shading

FONT = 9.5
MARKERS = dict(zip(colours.MARKERS, "os^Dvp", strict=True))
NEXT: dict[str, Any] = {"marker": "*", "ms": 15, "mfc": colours.NEXT, "mec": "black", "mew": 1.1, "ls": ""}
UNUSED: dict[str, Any] = {"marker": "x", "color": colours.UNUSED, "mew": 1.1, "ls": ""}
AVOIDED: dict[str, Any] = {"facecolor": "none", "edgecolor": colours.UNUSED, "hatch": "///", "linewidth": 0.8}


def reading_style(style: colours.Style, size: float) -> dict[str, Any]:
    edge = {"mec": colours.INK, "mew": min(0.6, size / 10)}
    return {"marker": MARKERS[style.marker], "ms": size, "mfc": style.colour, "ls": "", **edge}


class PanelDrawing:
    """Draws on axes whose picture is `inches` wide."""

    def __init__(self, axes: Axes, section: Section, scene: Scene, inches: float) -> None:
        self.axes, self.section, self.scene, self.inches = axes, section, scene, inches
        self._shown = section.shows(scene.points)
        self._marker = 72 * min(inches, 3.8) * scene.marker_size

    def phases(self, diagram: shapes.Diagram) -> None:
        self._fill(shapes.covered(self.section), color=colours.ground(bool(diagram.fields)), linewidth=0)
        for field in diagram.fields:
            self._fill(field.rings, color=self.scene.styles[field.phase].tint, linewidth=0.6)
        self._lines([self.section.paper(each.line) for each in diagram.boundaries], linewidths=0.8)
        self.axes.plot(*self.section.samples.T, ".", ms=1.6, color=colours.INK, alpha=0.4, mew=0)
        labels = np.array(self.scene.labels, object)
        for phase, style in self.scene.styles.items():
            self._mark(self.scene.points[self._shown & (labels == phase)], **reading_style(style, self._marker))
        self._mark(self.scene.points[self._shown & (labels == "")], ms=self._marker, **UNUSED)
        for field in diagram.fields:
            self._tag(field)
        self._finish()

    def quantity(self, shading: Shading, diagram: shapes.Diagram) -> None:
        bands = shapes.bands(self.section, shading.values, shading.levels)
        for rings, colour in zip(bands, shading.colours, strict=True):
            self._fill(rings, color=colour, linewidth=0.3)
        self._lines([self.section.paper(each.line) for each in diagram.boundaries], linewidths=0.5, alpha=0.55)
        dots: dict[str, Any] = {"marker": "o", "mfc": colours.INK, "mec": "white", "mew": self._marker / 20, "ls": ""}
        self._mark(self.scene.points[self._shown], ms=0.5 * self._marker, **dots)
        self._finish()

    def curve(self, shading: Shading) -> None:
        """A strip's quantity, as a curve over its one axis."""
        x, values = shapes.profile(self.section, shading.values)
        self.axes.fill_between(x, values, color=shading.colours[len(shading.colours) // 3], linewidth=0)
        self.axes.plot(x, values, color=shading.colours[-1], linewidth=1.2)
        for place, _ in self.section.place(self.scene.next_points):
            self.axes.axvline(place, color=colours.INK, linestyle=":", linewidth=1)
        self._rectangle()
        self.axes.set_ylim(0, 1.04 * shading.levels[-1])
        self.axes.set_ylabel(shading.label.replace(" (", "\n(").replace(" of another", " of\nanother"), size=FONT - 1)

    def _finish(self) -> None:
        self._fill(shapes.within(self.section, self.scene.avoided), **AVOIDED)
        self._mark(self.scene.next_points[self.section.shows(self.scene.next_points)], **NEXT)
        if self.section.triangle:
            self._triangle(self.section.triangle)
            return
        self._rectangle()
        if self.section.plane.y is None:
            self.axes.set_yticks([])

    def _rectangle(self) -> None:
        frame, (x, y) = self.section.frame, self.section.plane
        across, up = self.section.limits.T
        self.axes.set(xscale="log" if frame.axes[x].log else "linear", xlim=across)
        self.axes.set(yscale="log" if y is not None and frame.axes[y].log else "linear", ylim=up)
        self.axes.set_xlabel(literal(frame.title(x)), size=FONT + 0.5)
        self.axes.set_ylabel("" if y is None else literal(frame.title(y)), size=FONT + 0.5)
        self.axes.tick_params(which="both", labelsize=FONT - 0.5)
        for axis in (self.axes.xaxis, self.axes.yaxis):
            if axis.get_scale() == "linear":
                # An offset such as "+1.2e3" would be lost among the titles.
                axis.get_major_formatter().set_useOffset(False)  # type: ignore[attr-defined]

    def _triangle(self, scales: triangle.Triangle) -> None:
        lines, numbers, titles = scales.scales()
        self._lines(lines, linewidths=0.8, clip_on=False)
        for letterings, size in ((numbers, FONT - 1.5), (titles, FONT + 0.5)):
            for text, (x, y), degrees in letterings:
                self.axes.text(x, y, literal(text), rotation=degrees, size=size, ha="center", va="center")
        across, up = triangle.LIMITS.T
        self.axes.set(xlim=across, ylim=up, aspect="equal")
        self.axes.set_axis_off()

    def _tag(self, field: shapes.Field) -> None:
        size = FONT - 1
        # Text is flat, so it may reach a little beyond the largest circle that fits.
        text = self.scene.tag(field.phase, 2.3 * field.room * self.inches * 72 / (0.62 * size))
        if text:
            halo = [withStroke(linewidth=2.2, foreground="white", alpha=0.85)]
            x, y = self.section.paper(field.middle)
            self.axes.text(x, y, literal(text), size=size, ha="center", va="center", path_effects=halo, zorder=4)

    def _fill(self, rings: Sequence[Array], **style: Any) -> None:
        if rings:
            outline = Path.make_compound_path(*(Path(self.section.paper(ring), closed=True) for ring in rings))
            # `add_patch` would walk every vertex in Python, to find limits that are set anyway.
            self.axes.add_artist(PathPatch(outline, **style))

    def _lines(self, lines: Sequence[Array], **style: Any) -> None:
        self.axes.add_collection(LineCollection(lines, colors=colours.INK, capstyle="round", **style), autolim=False)

    def _mark(self, points: Array, **style: Any) -> None:
        if len(points):
            self.axes.plot(*self.section.place(points).T, clip_on=False, zorder=4, **style)
