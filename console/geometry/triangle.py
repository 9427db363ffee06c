"""The Gibbs triangle of three components: its outline, scales and titles on paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phasescout.console.geometry.frame import Array, round_levels

CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])
LIMITS = np.array([[-0.15, -0.17], [1.15, 0.93]])  # the lower left and upper right of the paper, with the titles


class Lettering(NamedTuple):
    text: str
    place: Array
    degrees: float = 0.0


@dataclass(frozen=True)
class Triangle:
    """The components of the left, right and top corner each run from their `lows` to `side` more.

    A space that keeps to one corner of the whole triangle thus fills the picture.
    """

    titles: Sequence[str]
    lows: Array
    side: float

    @staticmethod
    def paper(shares: Array) -> Array:
        """Place (..., 2) shares of the right and the top component."""
        return np.asarray(shares @ CORNERS[1:])

    def scales(self) -> tuple[list[Array], list[Lettering], list[Lettering]]:
        """Return the lines of the outline and the ticks, the ticks' numbers, and the titles.

        Amounts grow anticlockwise, and each tick points along its line of constant amount.
        """
        lines, numbers, titles = [CORNERS[[0, 1, 2, 0]]], [], []
        for component, degrees in enumerate((60, 0, -60)):
            start, end, opposite = CORNERS[component - 1], CORNERS[component], CORNERS[component - 2]
            along, low = start - opposite, self.lows[component]
            for amount in round_levels(low, low + self.side, 5) if self.side else ():
                if -1e-6 <= (share := (amount - low) / self.side) <= 1 + 1e-6:
                    foot = start + share * (end - start)
                    lines.append(np.array([foot, foot + 0.02 * along]))
                    numbers.append(Lettering(f"{amount:.4g}", foot + 0.062 * along))
            outward = ((start + end) / 2 - opposite) / np.sqrt(0.75)
            titles.append(Lettering(self.titles[component], (start + end) / 2 + 0.145 * outward, degrees))
        return lines, numbers, titles
