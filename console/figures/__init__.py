"""Figures for papers and notebooks, drawn with matplotlib and without its global state."""

from phasescout.console.figures.maps import draw_map, save_map_figure

__all__ = ["draw_map", "save_map_figure"]
