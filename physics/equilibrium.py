"""The equilibrium of a binary alloy, by the common tangent."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

GAS_CONSTANT = 8.314462e-3  # kJ / (mol K)


class Share(NamedTuple):
    """One phase of an equilibrium: its index, the fraction of all atoms that it holds and its own composition."""

    phase: int
    fraction: float
    composition: float


def common_tangent(compositions: NDArray[np.float64], gibbs: NDArray[np.float64], overall: float) -> list[Share]:
    """Return the one or two phases of least total Gibbs energy, by the lever rule.

    `gibbs` holds the (K, C) energies of K phases at (C,) rising `compositions`, which span `overall`. Each phase's
    curve must be convex: there is no miscibility gap.
    """
    lowest, stable = gibbs.min(axis=0), gibbs.argmin(axis=0)
    split = int(np.clip(np.searchsorted(compositions, overall), 1, len(compositions) - 1))
    left, right = compositions[:split, None], compositions[None, split:]
    levers = (overall - left) / (right - left)
    chords = (1 - levers) * lowest[:split, None] + levers * lowest[None, split:]
    i, j = np.unravel_index(chords.argmin(), chords.shape)
    lever = float(levers[i, j])
    ends = [
        Share(int(stable[i]), 1 - lever, float(compositions[i])),
        Share(int(stable[split + j]), lever, float(compositions[split + j])),
    ]
    if ends[0].phase == ends[1].phase:
        return [Share(ends[0].phase, 1.0, overall)]
    return [share for share in ends if share.fraction > 1e-9]
