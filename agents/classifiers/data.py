"""Values out of a reading's data, checked. What is wrong with them ends as a verdict, never as a phase."""

import difflib
import math
import reprlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from phasescout.campaign.readings import Status

Data: TypeAlias = Mapping[str, Any]
Array: TypeAlias = NDArray[np.float64]


class NoPhase(Exception):
    """Why a measurement gives no phase."""

    status: Status


class Failed(NoPhase):
    """The data are missing or malformed."""

    status = "failed"


class Unclassifiable(NoPhase):
    """The data are sound, but do not tell the phase. A user's function may raise this."""

    status = "unclassifiable"


class NoBeam(NoPhase):
    """The instrument could not measure; the point is taken again. A user's function may raise this."""

    status = "no_beam"


def value(data: Data, key: str) -> Any:
    if key not in data:
        nearest = difflib.get_close_matches(key, list(data), n=8, cutoff=0)
        raise Failed(f'the reading has no data key "{key}"; it has {", ".join(nearest) or "none"}')
    return data[key]


def numbers(given: Any, what: str) -> NDArray[Any]:
    """An array of real numbers in its own dtype, without axes of length one."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise Failed(f"{what} has rows of unequal length") from None
    if array.dtype.kind not in "biuf":
        raise Failed(f"{what} is {reprlib.repr(given)}, not numbers")
    return array.squeeze()


def scalar(data: Data, key: str) -> float:
    array = numbers(value(data, key), f'"{key}"')
    if array.ndim:
        raise Failed(f'"{key}" has shape {array.shape}, where one number is needed')
    number = float(array)
    if not math.isfinite(number):
        raise Failed(f'"{key}" is {"NaN" if math.isnan(number) else number}')
    return number
