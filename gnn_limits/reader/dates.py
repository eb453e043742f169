"""Dates and times as people write them. pandas reads each, once the order of its parts is known."""

import re
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.numbers import gaps
from gnn_limits.reader.table import Table, mask

_CLOCK = r"([T ,]+\d{1,2}:\d\d.*)?"
_MONTH = (
    r"(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t(ember)?)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DAY_AND_MONTH = r"(0[1-9]|[12]\d|3[01])[-.](0[1-9]|1[0-2])[-.]"  # unlike most versions
_YEAR_FIRST = rf"^[12]\d{{3}}([-/](0[1-9]|1[0-2])|[-/.]\d\d?[-/.]\d\d?{_CLOCK})$"
_YEAR_LAST = rf"^(\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|{_DAY_AND_MONTH}\d\d){_CLOCK}$"
_IN_WORDS = (
    rf"^([A-Za-z]+, )?(\d\d?[ -]{_MONTH}[ -]\d\d(\d\d)?|{_MONTH} (\d\d?,? )?\d{{4}}){_CLOCK}$"
)
_ANY = f"{_YEAR_FIRST}|{_YEAR_LAST}|{_IN_WORDS}"
_NO_DATE = r"^(0000-00-00|0001-01-01|9999-12-31|NaT$)"  # what databases and pandas write for none
_SHORT_YEAR = r"^(\d\d?[-/. ]\w+\.?[-/. ])(\d\d)\b"
_LAST_CENTURY, _AHEAD = 69, 5  # as in POSIX, and the years that a date may lie in the future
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
    """Nothing tells whether 03/04/50 begins with the day, or which century is meant."""


def holds_dates(cells: pa.Array) -> bool:
    """Whether most cells of text that are not empty look like dates."""
    filled = cells.filter(pc.not_equal(cells, ""))
    filled = filled.filter(~gaps(filled)) if gaps(filled[:_SAMPLE]).any() else filled
    sample = filled[:_SAMPLE]
    return 2 * mask(pc.match_substring_regex(sample, _ANY)).sum() > len(
        sample
    ) and not _are_seasons(sample)


def _are_seasons(cells: pa.Array) -> bool:
    """Whether all are like 2008-09 and 2009-10, which each could be a month."""
    found = [re.fullmatch(r"(\d{4})[-/](\d\d)", cell) for cell in pc.unique(cells).to_pylist()]
    return len(found) > 1 and all(own and (int(own[1]) + 1) % 100 == int(own[2]) for own in found)


def read_days(table: Table, column: int, remedy: str, day_first: bool | None = None) -> Days:
    """The dates of a column, or an error at the first cell that is neither one nor empty.

    ``day_first`` is the order that an earlier table had, and holds unless this one shows its own.
    """
    encoded = table.text(column).dictionary_encode()
    words, codes = encoded.dictionary, encoded.indices.to_numpy()
    is_empty = gaps(words) | mask(pc.match_substring_regex(words, _NO_DATE))
    is_last, is_date = (mask(pc.match_substring_regex(words, p)) for p in (_YEAR_LAST, _ANY))
    texts = pd.Series(words.to_pylist(), dtype=object).where(is_date)
    texts = _with_centuries(table, column, texts.where(~is_empty))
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


def _with_centuries(table: Table, column: int, texts: pd.Series) -> pd.Series:
    """The dates with four digits in each year. Two that may be of either century are refused."""

    def whole(found: re.Match[str]) -> str:
        if date.today().year % 100 + _AHEAD < (year := int(found[2])) < _LAST_CENTURY:
            raise UnclearDates(
                f"{table.source}: {found[0]} in {table.label(column)} may be in 19{year} or in "
                f"20{year}. {AS_ISO}"
            )
        return f"{found[1]}{19 if year >= _LAST_CENTURY else 20}{found[2]}"

    return texts.str.replace(_SHORT_YEAR, whole, regex=True) if texts.notna().any() else texts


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
