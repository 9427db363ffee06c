"""Readings as the mapper keeps them, and the checks that a user's mapping passes to become one."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasescout.campaign.errors import InputError
from phasescout.campaign.readings import Phase

SUM_TOLERANCE = 0.011  # thirds are typed as 0.33
NOT_A_PHASE = ("", "nan")


@dataclass(frozen=True, eq=False)
class Observation:
    """A phase read at the (d,) `row`. It names only the phases that it speaks for, because more may yet appear.

    Attributes:
        chances: how well each of them explains the `given` label or vector.
        epsilon: the chance that it is wrong all the same; None where nobody knows.
    """

    row: NDArray[np.float64]
    given: Phase
    chances: dict[str, float]
    epsilon: float | None

    @property
    def doubt(self) -> float:
        """The chance that its likeliest phase is wrong, as far as that is stated."""
        return 1 - max(self.chances.values()) * (1 - (self.epsilon or 0.0))


def phase_name(value: Any) -> str:
    """Return the name of a phase, which may be given as a whole number."""
    if isinstance(value, Real) and float(value).is_integer():
        return str(value if isinstance(value, bool) else int(float(value)))
    if not isinstance(value, str) or value.strip().lower() in NOT_A_PHASE:
        raise InputError(f'{value!r:.60} is no phase. Give a name, or probabilities such as {{"A": 0.8, "B": 0.2}}.')
    return str(value).strip()


def probability(value: Any, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1 + 1e-6:
        raise InputError(f"{what} is {value!r:.60}, which is no probability. Give a number from 0 to 1.")
    return min(float(value), 1.0)


def probability_vector(values: Mapping[Any, Any], what: str) -> dict[str, float]:
    """Return the probability of each phase, scaled to sum to exactly 1."""
    vector = {phase_name(name): probability(value, f'{what} for "{name}"') for name, value in values.items()}
    total = sum(vector.values())
    if abs(total - 1) > SUM_TOLERANCE:
        raise InputError(f"{what} sums to {total:g} over the phases, so it is no probability vector. Make it sum to 1.")
    return {name: value / total for name, value in vector.items()}


def parse_phase(value: Any, listed: Sequence[str] | None) -> Phase:
    """Return a label or a vector. Where phases are `listed`, it names no other, and a vector may be a sequence."""
    if listed and isinstance(value, list | tuple | np.ndarray):
        if np.shape(value) != (len(listed),):
            raise InputError(f"The phase has shape {np.shape(value)}. Give a probability for each of {list(listed)}.")
        value = dict(zip(listed, value, strict=True))
    phase: Phase
    if isinstance(value, Mapping):
        phase = {name: share for name, share in probability_vector(value, "The probability").items() if share > 0}
    else:
        phase = phase_name(value)
    for name in [phase] if isinstance(phase, str) else phase:
        if listed and name not in listed:
            raise InputError(f'"{name}" is not among the phases {list(listed)}. Correct it, or add it to them.')
    return phase


def parse_id(value: Any) -> Hashable:
    if not isinstance(value, Hashable):
        raise InputError(f'"_id" is {value!r:.60}. Use text or a number.')
    return value
