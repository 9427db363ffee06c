"""From a table of readings to the next points, with no campaign running."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from phasescout.campaign.errors import InputError
from phasescout.campaign.maps import PhaseMap
from phasescout.campaign.readings import Proposal
from phasescout.campaign.settings.model import ModelSettings
from phasescout.campaign.space import Space
from phasescout.campaign.tables import Table, TableOptions, read_table
from phasescout.campaign.tables.labels import RowState
from phasescout.console.table_spaces import space_of, within_campaign


@dataclass(frozen=True)
class Advice:
    """The next points, what there is to say about them, and the map with its readings if it was asked for."""

    proposals: list[Proposal]
    remarks: list[str]
    phase_map: PhaseMap | None
    readings: list[dict[str, Any]]

    def draw(self, path: Path) -> None:
        from phasescout.console.figures import draw_map

        assert self.phase_map is not None
        next_points = [proposal.point for proposal in self.proposals]
        figure = draw_map(self.phase_map, self.readings, next_points, panels=None if next_points else ["phases"])
        try:
            figure.savefig(path)
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}.") from error


@dataclass(frozen=True)
class Spreadsheet:
    """A table, and the space to search. Unless it is `ranged`, by options or a campaign file, that is the rows."""

    path: Path
    table: Table
    space: Space
    model: ModelSettings
    ranged: bool

    @classmethod
    def open(cls, path: Path, options: TableOptions, ranges: Sequence[str], campaign: Path | None) -> Self:
        if campaign is None:
            table = read_table(path, options)
            if not len(table.rows) and not ranges:
                raise InputError(f"{path}: it has no rows. Add points with a blank phase, or give each axis a --range.")
            return cls(path, table, space_of(table, ranges), ModelSettings(), ranged=bool(ranges))

        from phasescout.campaign.settings.campaign import load_settings

        if ranges or options.axes:
            raise InputError("--campaign names the axes and their ranges. Leave out --range and --axis.")
        settings = load_settings(campaign)
        if settings.space is None:
            raise InputError(f"{campaign} has no [space] to take ranges from.")
        space = Space.from_settings(settings.space)
        table = replace(read_table(path, replace(options, axes=space.names)), names=space.names)
        return cls(path, table, within_campaign(table, space, settings.space), settings.model, ranged=True)

    def advise(self, count: int, *, seed: int | None, epsilon: float | None, with_map: bool) -> Advice:
        remarks = [self._summary(), *self.table.notes]
        has_candidates = bool(len(self.table.where("candidate")))
        if not (has_candidates or self.ranged):
            all_measured = len(self.table.where("measured")) == len(self.table.rows)
            remarks.append(
                f"{'Every row is measured' if all_measured else 'No row is left to measure'}, so there is nothing to "
                "suggest. Add rows with a blank phase, or search between them with --range or --campaign."
            )
            return Advice([], remarks, self._map_as_measured() if with_map else None, [])

        from phasescout.agents import PhaseMapper  # loads torch

        given = {key: value for key, value in (("seed", seed), ("epsilon", epsilon)) if value is not None}
        mapper = PhaseMapper.from_settings(self.space, msgspec.structs.replace(self.model, **given))
        readings = self._readings()
        mapper.ingest(readings)
        mapper.register_failures(self._points("failed"))
        mapper.register_suggestions(self._points("pending"))
        if has_candidates:
            blank = set(map(tuple, self.table.points[self.table.where("candidate")].tolist()))
            mapper.closed = np.array([tuple(row) not in blank for row in self.space.points.tolist()])
        proposals = mapper.propose(count)
        if len(proposals) < count:
            remarks.append(f"{_counted(len(proposals), 'point')} can be suggested; no other is left to measure.")
        return Advice(proposals, remarks, mapper.predict(acquisition=True) if with_map else None, readings)

    def line(self, proposal: Proposal) -> str:
        """Say where to measure, in which row if it is a candidate, and why."""
        blank = self.table.where("candidate")
        wanted = [proposal.point[name] for name in self.table.names]
        rows = self.table.rows[blank[(self.table.points[blank] == wanted).all(axis=1)]]
        point = ", ".join(f"{name} = {value:.10g}" for name, value in proposal.point.items())
        return f"{f'row {rows[0]}' if len(rows) else 'next'}: {point} ({proposal.reason})"

    def _points(self, state: RowState) -> list[dict[str, Any]]:
        return [self.table.point(index) for index in self.table.where(state)]

    def _readings(self) -> list[dict[str, Any]]:
        table, allowed = self.table, self.model.phases
        for index in table.where("measured"):
            if allowed is not None and table.phases[index] not in allowed:
                raise InputError(
                    f'{self.path}: row {table.rows[index]} has the phase "{table.phases[index]}", but the campaign '
                    f"file allows only {', '.join(allowed)}. Correct one of the two."
                )
        return [table.reading(index) for index in table.where("measured")]

    def _map_as_measured(self) -> PhaseMap:
        measured = self.table.where("measured")
        phases, codes = np.unique(self.table.phases[measured], return_inverse=True)
        return PhaseMap(self.space.axes, self.table.points[measured], tuple(phases), np.eye(len(phases))[codes], 0.0)

    def _summary(self) -> str:
        table, measured = self.table, self.table.where("measured")
        counts = {state: len(table.where(state)) for state in ("pending", "failed", "withdrawn")}
        others = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
        mixtures = "".join(
            f" {' + '.join(each.components)} is a composition that sums to {each.total:g}."
            for each in self.space.compositions
        )
        return (
            f"{self.path.name}: {_counted(len(measured), 'reading')} of "
            f"{_counted(len(set(table.phases[measured])), 'phase')} among {_counted(len(table.rows), 'row')}"
            f"{f' ({others})' if others else ''}. Axes: {', '.join(table.names)}.{mixtures}"
        )


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
