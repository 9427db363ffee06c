"""The default model: a smooth field for each pair of phases, whose sign says which of the two is the stable one."""

from .field_model import FieldModel

__all__ = ["FieldModel"]
