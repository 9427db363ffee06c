"""How the values of one data key are stored. The values decide, since a device's description is often wrong."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

_TEXT = np.dtype(str)
# Tiled keeps a table in SQL, where a name has at most 63 bytes, and some signs are forbidden.
_LONGEST_NAME = 52
_JSON_TYPES = {"b": "boolean", "i": "integer", "u": "integer", "f": "number", "U": "string"}


@dataclass(frozen=True)
class Column:
    """A type and shape that hold every value so far. What is no number, or array of numbers, is kept as text."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    has_nan: bool = False

    @property
    def tabular(self) -> bool:
        """Whether it goes in the stream's table. Tiled's SQLite cannot read back a column that starts with many NaN."""
        return not (self.shape or self.has_nan)

    def joined(self, other: "Column") -> "Column":
        """The column that holds the values of both. Numbers that are absent or short are made up with NaN."""
        if self is other or self == other:
            return self
        if _TEXT in (self.dtype, other.dtype) and not (self.shape or other.shape):
            return Column(_TEXT)
        if self.shape == other.shape:
            return Column(np.result_type(self.dtype, other.dtype), self.shape, self.has_nan or other.has_nan)
        if len(self.shape) == len(other.shape):
            shape = tuple(map(max, self.shape, other.shape))
        else:
            shape = max(self.shape, other.shape, key=len)
        return Column(np.result_type(np.float32, *(c.dtype for c in (self, other) if c.dtype != _TEXT)), shape)

    def stack(self, values: Sequence[Any]) -> NDArray[Any]:
        """The values along a new first axis."""
        if self.dtype == _TEXT:
            return np.array([_as_text(value) for value in values], dtype=object)
        if self.tabular:
            return np.array(values, self.dtype)
        stacked = np.full((len(values), *self.shape), np.nan if self.dtype.kind == "f" else 0, self.dtype)
        for row, value in enumerate(values):
            if (numbers := _as_numbers(value)) is not None and numbers.ndim == len(self.shape):
                stacked[row, ...][tuple(slice(length) for length in numbers.shape)] = numbers
        return stacked

    def description(self) -> dict[str, Any]:
        """What a descriptor says of such a key."""
        kind = "array" if self.shape else _JSON_TYPES[self.dtype.kind]
        return {"dtype": kind, "dtype_numpy": self.dtype.str, "shape": list(self.shape)}


_USUAL: dict[type, Column] = {float: Column(np.dtype(float)), str: Column(_TEXT), bool: Column(np.dtype(bool))}


def column_for(value: Any) -> Column:
    if (usual := _USUAL.get(type(value))) is not None and value == value:  # Only NaN differs from itself.
        return usual
    if (numbers := _as_numbers(np.nan if value is None else value)) is None:
        return Column(_TEXT)
    if not numbers.size or (not numbers.shape and numbers.dtype.kind in "uf"):
        return Column(np.dtype(float), has_nan=bool(np.isnan(numbers).all()))
    return Column(numbers.dtype, numbers.shape)


def column_name(key: str, taken: Collection[str]) -> str:
    """The key itself, unless Tiled would refuse it or mistake it for another, as `T` for `t`."""
    name = re.sub(r"""['"`;\\%()=+/\x00-\x1f]|--|^\.""", "_", key).encode()[:_LONGEST_NAME].decode(errors="ignore")
    if not re.match(r"(?!ts_)[a-z]", name, re.IGNORECASE | re.ASCII):
        name = f"key_{name}"
    lowered = {"time", "seq_num", "internal", *map(str.lower, taken)}
    while name.lower() in lowered:
        name += "_"
    return name


def plain(value: Any) -> Any:
    """The value in the types that JSON has."""
    return msgspec.to_builtins(value, str_keys=True, enc_hook=lambda odd: odd.tolist() if np.ndim(odd) else str(odd))


def _as_numbers(value: Any) -> NDArray[Any] | None:
    try:
        array = np.asarray(value)
    except ValueError:  # Rows of unequal length.
        return None
    return array if array.dtype.kind in "biuf" else None


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else msgspec.json.encode(plain(value)).decode()
