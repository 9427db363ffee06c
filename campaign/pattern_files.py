"""Users' files of patterns and frames."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def read_frame(path: Path) -> NDArray[np.float64]:
    return np.load(path)
