"""Dates and times as people write them. pandas reads each, once the order of its parts is known."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.numbers import gaps
from gnn_limits.reader.table import Table, mask

_CLOCK = r"([T ,]+\d{1,2}:\d\d.*)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = rf"^[12]\d{{3}}([-/](0[1-9]|1[0-2])|[-/.]\d\d?[-/.]\d\d?{_CLOCK})$"
_YEAR_LAST = rf"^(\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d){_CLOCK}$"
_IN_WORDS = (
    rf"^([A-Za-z]+, )?(\d\d?[ -]{_MONTH}[ -]\d\d(\d\d)?|{_MONTH} (\d\d?,? )?\d{{4}}){_CLOCK}$"
)
_ANY = f"{_YEAR_FIRST}|{_YEAR_LAST}|{_IN_WORDS}"
_NO_DATE = r"^(0000-00-00|NaT$)"  # MySQL's and pandas'
_SAMPLE = 200  # cells that tell whether the whole column is worth a look
_MONTHS = 12
AS_ISO = "Write dates as 2020-12-31."


class Days(NamedTuple):
    """A column's days since 1970 in UTC, with NaN for a gap.

    ``day_first`` is ``None`` if no date begins with its day or its month as a number.
    """

    values: np.ndarray
    day_first: bool | None


class UnclearDates(ValueError):
    """Nothing tells whether dates such as 03/04/2020 begin with the day or the month."""


def holds_dates(cells: pa.Array) -> bool:
    """Whether most cells of text that are not empty look like dates."""
    filled = cells.filter(pc.not_equal(cells, ""))
    filled = filled.filter(~gaps(filled)) if gaps(filled[:_SAMPLE]).any() else filled
    return 2 * mask(pc.match_substring_regex(filled[:_SAMPLE], _ANY)).sum() > len(filled[:_SAMPLE])


def read_days(table: Table, column: int, remedy: str, day_first: bool | None = None) -> Days:
    """The dates of a column, or an error at the first cell that is neither one nor empty.

    ``day_first`` is the order that an earlier table had, and holds unless this one shows its own.
    """
    encoded = table.text(column).dictionary_encode()
    words, codes = encoded.dictionary, encoded.indices.to_numpy()
    is_empty = gaps(words) | mask(pc.match_substring_regex(words, _NO_DATE))
    is_last, is_date = (mask(pc.match_substring_regex(words, p)) for p in (_YEAR_LAST, _ANY))
    texts = pd.Series(words.to_pylist(), dtype=object).where(is_date)
    if is_last.any():
        day_first = _is_day_first(table, column, texts[is_last], day_first)
    times = pd.to_datetime(texts.where(~is_last), format="ISO8601", utc=True, errors="coerce")
    days = _in_days(times)
    for is_ours, order in (
        (is_last, bool(day_first)),
        (is_date & ~is_last & np.isnan(days), False),
    ):
        times = pd.to_datetime(texts[is_ours], "coerce", order, utc=True, format="mixed")
        days[is_ours] = _in_days(times)
    table.refuse_any((np.isnan(days) & ~is_empty)[codes], column, f"is no date. {remedy}")
    return Days(days[codes], day_first)


def _in_days(times: pd.Series) -> np.ndarray:
    return times.to_numpy("datetime64[us]").astype("timedelta64[us]") / np.timedelta64(1, "D")


def _is_day_first(table: Table, column: int, texts: pd.Series, earlier: bool | None) -> bool:
    """The order that a number above 12 shows, or else the earlier one. Dots follow a day."""
    first, second = texts.str.extract(r"(\d+)\D(\d+)").astype(int).max() > _MONTHS
    where = f"{table.source}: the dates in {table.label(column)}"
    if first and second:
        raise UnclearDates(
            f"{where} begin with the day in some rows, and the month in others. {AS_ISO}"
        )
    if first or second:
        return bool(first)
    if earlier is None and not texts.str.match(r"\d+\.").all():
        raise UnclearDates(
            f"{where}, such as {texts.iloc[0]}, may begin with the day or with the month. {AS_ISO}"
        )
    return earlier is not False
