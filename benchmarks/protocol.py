"""The yardstick of the data folder, whose protocol every count of measurements follows."""

import importlib.util
import sys
from pathlib import Path


def load_yardstick(data: Path):
    """Import `yardstick.py` from the data folder."""
    spec = importlib.util.spec_from_file_location("yardstick", data / "yardstick.py")
    module = sys.modules["yardstick"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
