"""What a person touches: the command line, figures and the web page."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from phasescout.console.figures import draw_map

__all__ = ["draw_map"]

# Imported on first use, so that the command line starts without matplotlib.
_HOMES = {"draw_map": "figures"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
