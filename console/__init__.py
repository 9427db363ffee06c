"""What a person touches: the command line, figures and the web page."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from phasescout.console.figures import draw_map
    from phasescout.console.map_exports import boundary_lines, map_dataset, write_map_table
    from phasescout.console.report import write_report

__all__ = ["boundary_lines", "draw_map", "map_dataset", "write_map_table", "write_report"]

# Imported on first use, so that the command line starts without matplotlib.
_HOMES = {
    "boundary_lines": "map_exports",
    "draw_map": "figures",
    "map_dataset": "map_exports",
    "write_map_table": "map_exports",
    "write_report": "report",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
