"""The column of times by which a table is split."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from gnn_limits.reader.dates import AS_ISO, holds_dates, read_days
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.options import Options
from gnn_limits.reader.table import Table
from gnn_limits.schema.columns import Dates, Numeric

_REMEDY = f"--time needs a date or a number in every row. {AS_ISO}"


class Times(NamedTuple):
    """A column's days or numbers. ``day_first`` is as in ``Days``."""

    column: int
    values: np.ndarray
    are_dates: bool
    day_first: bool | None = None

    @classmethod
    def read(cls, numbers: Numbers, column: int, options: Options) -> Self:
        if holds_dates((table := numbers.table).text(column)):
            earlier = options.like.day_first if options.like else None
            days, day_first = read_days(table, column, _REMEDY, earlier)
            times = cls(column, days, True, day_first)
        else:
            times = cls(column, numbers.strict(column, _REMEDY), False)
        table.refuse_any(np.isnan(times.values), column, f"is no time. {_REMEDY}")
        return times

    def as_column(self, table: Table) -> Numeric:
        """The encoding of the times as a feature."""
        name = table.label(self.column)
        if self.are_dates:
            return replace(Dates.of(name, self.values, standardise=True), day_first=self.day_first)
        return Numeric.of(name, self.values, standardise=True)

    def parsed(self, text: str) -> float:
        """The time that ``--split`` names. Among dates, a year stands for its first day."""
        text = f"{text}-01-01" if self.are_dates and len(text) == 4 else text
        cell = Table("--split", ["its value"], [pa.array([text], pa.large_string())])
        value = Numbers(cell, ".", ()).parse(0).values[0]
        if self.are_dates:
            value = (
                read_days(cell, 0, AS_ISO, self.day_first)[0][0]
                if holds_dates(cell.text(0))
                else math.nan
            )
        if math.isnan(value):
            raise ValueError(
                f"--split {text} is neither a column nor a time like those of --time. Name the "
                "column of the split, or the time at which the test part begins."
            )
        return float(value)
