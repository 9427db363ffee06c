"""What is known before the first reading: a predicted map, earlier campaigns, and runs in a catalog."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from phasescout.campaign.errors import InputError
from phasescout.campaign.folder import Folder
from phasescout.campaign.maps import PhaseMap
from phasescout.campaign.settings.model import PriorSettings
from phasescout.campaign.space import Space


def load_map(source: PhaseMap | str | PathLike[str], space: Space) -> PhaseMap:
    """Return a predicted map with the space's axes: a `PhaseMap`, a saved one, a campaign's latest, or a table."""
    predicted = source if isinstance(source, PhaseMap) else _read_map(Path(source), space)
    theirs = {axis.name: axis for axis in predicted.axes}
    for axis in space.axes:
        if axis.name not in theirs:
            raise InputError(f'The prior has no axis "{axis.name}", only {", ".join(theirs)}. Name its axes alike.')
        if axis.unit and theirs[axis.name].unit not in ("", axis.unit):
            raise InputError(f'The prior has "{axis.name}" in {theirs[axis.name].unit}. Convert it to {axis.unit}.')
    points = np.asarray(predicted.points, float)[:, [list(theirs).index(name) for name in space.names]]
    chances = np.asarray(predicted.probabilities, float)
    if not (chances.size and chances.shape == (len(points), len(predicted.phases)) and np.isfinite(points).all()):
        raise InputError("The prior needs one or more finite points, and a probability of each phase at each.")
    if (chances < 0).any() or not np.allclose(chances.sum(axis=1), 1, atol=0.011):
        raise InputError("The prior's probabilities must sum to 1 at each point, and none may be negative.")
    for name, column in zip(space.names, points.T, strict=True):
        low, high = space.bounds[name]
        if column.max() < low or column.min() > high:
            raise InputError(f'The prior\'s "{name}" lies wholly outside {low:g} to {high:g}. Check its unit.')
    return PhaseMap(space.axes, points, tuple(predicted.phases), chances, predicted.expected_error)


def _read_map(path: Path, space: Space) -> PhaseMap:
    if path.is_dir() or path.suffix == ".npz":
        file = Folder(path).map if path.is_dir() else path
        try:
            return PhaseMap.load(file)
        except (OSError, KeyError, ValueError) as error:
            raise InputError(f"{file} holds no map for a prior: {error}") from None
    raise NotImplementedError


def campaign_readings(folder: str | PathLike[str]) -> list[dict[str, Any]]:
    """Return the readings that stand in a campaign's folder, corrections applied, for `PhaseMapper.recall`."""
    usable = Folder(Path(folder)).state().usable.values()
    return [{**reading.point, "phase": reading.phase, "epsilon": reading.epsilon} for reading in usable]


def earlier_readings(settings: PriorSettings, space: Space) -> list[dict[str, Any]]:
    """Return all the readings that `[model.prior]` names."""
    return [reading for folder in settings.campaigns for reading in campaign_readings(folder)]
