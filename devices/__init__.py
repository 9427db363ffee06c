"""Simulated ophyd devices, and the samples that they measure."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from phasescout.devices.detector import SimulationDetector
    from phasescout.devices.motor import SimMotor

__all__ = ["SimMotor", "SimulationDetector"]

_MODULES = {"SimMotor": "motor", "SimulationDetector": "detector"}


def __getattr__(name: str) -> Any:
    # Every worker process imports this package for its sample, and is spared the second that ophyd takes to load.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
