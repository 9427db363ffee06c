"""Runs as the catalog should hold them, and how much of each it holds already."""

from bisect import bisect_left
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import accumulate

from phasescout.campaign.catalog.columns import Column, column_for, column_name
from phasescout.campaign.codec import Document


@dataclass
class _Row:
    # The seq_num, then the order of arrival.
    place: tuple[int, int]
    time: float
    load: Callable[[], Document]


class Stream:
    """The events of one stream in order, each retaken one in the place of the one before.

    The catalog holds `stored` rows, of which the first `intact` are still right. With `stored` None, it has to be
    written afresh.
    """

    def __init__(self) -> None:
        self.descriptors: list[Document] = []
        self.columns: dict[str, Column] = {}
        self.names: dict[str, str] = {}
        self.stored: int | None = None
        self.intact = 0
        self.described = 0
        self._rows: list[_Row] = []
        self._by_identity: dict[Hashable, _Row] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def put(self, identity: Hashable, event: Document, load: Callable[[], Document]) -> None:
        """Add an event, or replace the earlier of that identity. Only `load` is kept, so frames stay on the disk."""
        time = float(event["time"])
        row = self._by_identity.get(identity) or _Row((int(event["seq_num"]), len(self)), time, load)
        if time < row.time:
            return
        self._fit(event["data"])
        position = bisect_left(self._rows, row.place, key=lambda row: row.place)
        if identity not in self._by_identity:
            self._by_identity[identity] = row
            self._rows.insert(position, row)
        row.time, row.load = time, load
        self.intact = min(self.intact, position)

    def events(self, start: int, stop: int) -> list[Document]:
        """These rows, with seq_nums that rise: the catalog pairs arrays with scalars by them."""
        numbers = list(accumulate((row.place[0] for row in self._rows[:stop]), lambda last, own: max(last + 1, own)))
        return [{**row.load(), "seq_num": n} for row, n in zip(self._rows[start:stop], numbers[start:], strict=True)]

    @property
    def written(self) -> bool:
        return self.stored == self.intact == len(self) and self.described == len(self.descriptors)

    def mark_written(self) -> None:
        self.stored = self.intact = len(self)
        self.described = len(self.descriptors)

    def _fit(self, data: Document) -> None:
        for key in dict.fromkeys([*self.columns, *data]):
            column = column_for(data.get(key))
            if key not in self.names:
                self.names[key] = column_name(str(key), self.names.values())
                column = column.joined(column_for(None)) if self._rows else column
            else:
                column = column.joined(self.columns[key])
            if column != self.columns.get(key):
                self.columns[key], self.stored = column, None


@dataclass
class Run:
    start: Document
    stop: Document | None = None
    streams: dict[str, Stream] = field(default_factory=dict)

    def mark_written(self) -> None:
        for stream in self.streams.values():
            stream.mark_written()

    def mark_doubtful(self) -> None:
        """A write was cut short, so what the catalog holds of the streams that were due is unknown."""
        for stream in self.streams.values():
            if not stream.written:
                stream.stored = None
