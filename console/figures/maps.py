"""A map as a figure like the paper's Figure 1: the phases, the acquisition and the uncertainty."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from phasescout.campaign.entries import Reading
from phasescout.campaign.errors import InputError
from phasescout.campaign.folder import Folder
from phasescout.campaign.maps import PhaseMap
from phasescout.console.figures.canvas import Picture, literal
from phasescout.console.figures.panels import AVOIDED, FONT, NEXT, UNUSED, PanelDrawing, reading_style
from phasescout.console.geometry import shapes
from phasescout.console.geometry.frame import Frame
from phasescout.console.geometry.section import Section
from phasescout.console.geometry.slicing import choose_sections
from phasescout.console.scene import TITLES, MapSource, Panel, Scene, Shading, folder_of, map_of


def draw_map(
    phase_map: MapSource,
    readings: Iterable[Mapping[str, Any] | Reading] = (),
    next_points: Iterable[Mapping[str, Any]] = (),
    *,
    panels: Sequence[Panel] | None = None,
    axes: Sequence[str] | None = None,
    at: Mapping[str, float | Sequence[float]] | None = None,
) -> Figure:
    """Draw a map with its readings and next points. A campaign's folder or a mapper brings its own.

    Args:
        readings: `{axis: value, "phase": ...}` for each, as `PhaseMapper.ingest` takes them.
        next_points: `{axis: value}` for each.
        panels: some of "phases", "acquisition" and "uncertainty"; all by default.
        axes: the names of the two axes to draw, where there are more.
        at: the value or values at which to slice each of the other axes.
    """
    if isinstance(phase_map, PhaseMap):
        scene = Scene.of_map(phase_map, readings, next_points)
    elif isinstance(phase_map, Folder | str | PathLike):
        if list(readings) or list(next_points):
            raise InputError("A campaign's folder brings its own readings and next points. Leave them out.")
        scene = Scene.of_folder(folder_of(phase_map))
    else:
        mapper = phase_map
        scene = Scene.of_map(map_of(mapper), list(readings) or mapper.readings, list(next_points) or mapper.pending)
    return draw_scene(scene, panels, axes, at)


def save_map_figure(folder: Folder) -> Path:
    """Draw a campaign's latest map as `map.png` in its folder."""
    path = folder.path / "map.png"
    draw_map(folder).savefig(path, pil_kwargs={"compress_level": 3})
    return path


def draw_scene(
    scene: Scene,
    panels: Sequence[Panel] | None = None,
    axes: Sequence[str] | None = None,
    at: Mapping[str, float | Sequence[float]] | None = None,
) -> Figure:
    """One slice has its panels side by side, or stacked if it is a strip. Several have a row for each panel."""
    panels = scene.panels if panels is None else panels
    if not panels or any(panel not in scene.panels for panel in panels):
        raise InputError(f"panels={panels!r}: list one or more of {', '.join(scene.panels)}.")
    frame = Frame(scene.phase_map.axes, scene.phase_map.points)
    through = next(iter(scene.next_points), None)
    sections = choose_sections(frame, axes, at or {}, through, varied=2 if len(panels) == 1 else 1)
    marked = np.vstack([scene.points, scene.next_points])
    diagrams = {section: shapes.diagram(section, scene.phase_map, marked) for row in sections for section in row}
    cells = [[(panel, section) for section in row] for panel in panels for row in sections]
    strip, alone = sections[0][0].plane.y is None, len(diagrams) == 1
    if alone and not strip:
        cells = [[row[0] for row in cells]]
    keys = _legend_keys(scene) if "phases" in panels else {}
    sheet = _Sheet.of(sections[0][0], len(cells), len(cells[0]), list(keys), bars=set(panels) != {"phases"})
    figure = Picture(sheet.width, sheet.height)
    for row, its_cells in enumerate(cells):
        for column, (panel, section) in enumerate(its_cells):
            drawing = PanelDrawing(sheet.panel(figure, row, column), section, scene, sheet.picture_width)
            if panel == "phases":
                drawing.phases(diagrams[section])
            elif strip:
                drawing.curve(scene.shading(panel))
            else:
                drawing.quantity(shading := scene.shading(panel), diagrams[section])
                if alone or column == len(its_cells) - 1:
                    _colour_bar(sheet.bar(figure, row, column), shading)
            heading = TITLES[panel] if len(panels) > 1 and (alone or column == 0) else ""
            sheet.entitle(drawing.axes, heading, section.caption)
    if keys:
        spacing: dict[str, Any] = {"ncols": sheet.legend_columns, "columnspacing": 1.2, "handletextpad": 0.2}
        figure.legend(keys.values(), map(literal, keys), loc="lower center", frameon=False, fontsize=FONT, **spacing)
    return figure


@dataclass(frozen=True)
class _Sheet:
    """Where the panels go, in inches. Matplotlib's own layout engines would draw everything twice more."""

    rows: int
    columns: int
    panel_width: float
    panel_height: float
    picture_width: float
    left: float
    right: float
    above: float
    below: float
    legend_columns: int
    legend_height: float

    @classmethod
    def of(cls, section: Section, rows: int, columns: int, keys: Sequence[str], *, bars: bool) -> "_Sheet":
        scale = 1.25 if rows * columns == 1 else 1.0 if rows == 1 and columns <= 3 else 0.75
        above = 0.4 + 0.17 * len(_caption_lines(section.caption))
        if section.triangle:
            width, height, left, below, picture = 4.4 * scale, 3.72 * scale, 0.0, 0.05, 3.4 * scale
        elif section.plane.y is None:
            width, height, left, below, picture = 8.0, 1.15, 1.05, 0.5, 8.0
        else:
            width, height, left, below, picture = 3.5 * scale, 3.3 * scale, 0.85, 0.55, 3.5 * scale
        right = 0.85 if bars and section.plane.y is not None else 0.3
        key_width = 0.5 + 0.085 * max(map(len, keys), default=0)
        across = max(int(columns * (left + width) / key_width), 1)
        lines = math.ceil(len(keys) / across)
        across = math.ceil(len(keys) / max(lines, 1))
        return cls(rows, columns, width, height, picture, left, right, above, below, across, 0.1 + 0.205 * lines)

    @property
    def _pitch(self) -> float:
        # In a single row each panel has its own colour bar. Rows of slices share one, at their end.
        return self.left + self.panel_width + (0.85 * self.right if self.rows == 1 else 0)

    @property
    def width(self) -> float:
        return (self.columns - 1) * self._pitch + self.left + self.panel_width + self.right

    @property
    def height(self) -> float:
        return self.rows * (self.above + self.panel_height + self.below) + self.legend_height

    def panel(self, figure: Figure, row: int, column: int) -> Axes:
        return self._axes(figure, row, self.left + column * self._pitch, self.panel_width, 0)

    def bar(self, figure: Figure, row: int, column: int) -> Axes:
        left = self.left + column * self._pitch + self.panel_width + 0.1
        return self._axes(figure, row, left, 0.13, 0 if self.left else 0.1 * self.panel_height)

    def entitle(self, axes: Axes, heading: str, caption: Sequence[str]) -> None:
        lines = _caption_lines(caption)
        axes.set_title("\n".join(map(literal, lines)), size=FONT, y=1, pad=8)
        above = (0, 11 + 12.2 * len(lines))
        axes.annotate(heading, (0.5, 1), above, "axes fraction", "offset points", ha="center", size=11, weight="bold")

    def _axes(self, figure: Figure, row: int, left: float, width: float, inset: float) -> Axes:
        bottom = self.height - (row + 1) * (self.above + self.panel_height + self.below) + self.below + inset
        box = np.array([left, bottom, width, self.panel_height - 2 * inset]) / np.tile([self.width, self.height], 2)
        return figure.add_axes(tuple(box))


def _caption_lines(caption: Sequence[str]) -> list[str]:
    return [", ".join(caption[start : start + 2]) for start in range(0, len(caption), 2)]


def _colour_bar(axes: Axes, shading: Shading) -> None:
    colours = ScalarMappable(BoundaryNorm(shading.levels, len(shading.colours)), ListedColormap(shading.colours))
    bar = axes.figure.colorbar(colours, cax=axes, ticks=shading.levels[::2], format="%g")
    bar.set_label(shading.label, size=FONT - 0.5)
    axes.tick_params(labelsize=FONT - 1)
    axes.minorticks_off()


def _legend_keys(scene: Scene) -> dict[str, Artist]:
    keys: dict[str, Artist] = {
        scene.key(phase): Line2D([], [], **reading_style(style, 8)) for phase, style in scene.styles.items()
    }
    if len(scene.next_points):
        keys["next point"] = Line2D([], [], **NEXT)
    if "" in scene.labels:
        keys["reading not used"] = Line2D([], [], **UNUSED)
    if scene.avoided:
        keys["kept out"] = Patch(**AVOIDED)
    return keys
