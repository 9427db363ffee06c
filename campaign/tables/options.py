"""What settles an ambiguous table."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The options of `phasescout suggest`. A column is named by its heading, or by its number from 1.

    Attributes:
        phase: the column of phases.
        axes: the columns that are axes; by default, the columns of numbers.
        ignore: columns that are no axes.
        sheet: the sheet of a workbook.
        decimal: the decimal mark, for numbers such as 1,250.
        encoding: that of a text file which is not Unicode.
        exact_phases: keep phases apart that differ only in letter case, spaces or the order of a mixture.
    """

    phase: str | None = None
    axes: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    sheet: str | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    exact_phases: bool = False
