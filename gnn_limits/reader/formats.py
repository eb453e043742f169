"""A table from a text file, a workbook, a Parquet file or a data frame."""

import contextlib
import io
import itertools
import warnings
from typing import Any
from xml.etree.ElementTree import ParseError

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from gnn_limits.reader.contents import check_size, damage, decode
from gnn_limits.reader.delimited import read_delimited
from gnn_limits.reader.table import HEAD, Locate, Table, filled, listing


def read_table(
    name: str,
    contents: bytes,
    sheet: str | None,
    locate: Locate,
    *,
    comment: str | None,
    encoding: str | None,
    notes: list[str],
) -> Table:
    """The contents, not the name, tell the format."""
    if contents.startswith(b"PAR1"):
        return _parquet(name, contents)
    if contents.startswith(b"PK\x03\x04"):
        return _workbook(name, contents, sheet, locate).tidied()
    return read_delimited(name, decode(name, contents, encoding, notes), locate, comment).tidied()


def from_frame(name: str, frame: pd.DataFrame) -> Table:
    """An index becomes the first column, unless it is the default one or repeats a column."""
    names, index = list(map(str, frame.columns)), frame.index
    if any(index.names) or not index.equals(pd.RangeIndex(len(frame))):
        levels = [i for i, level in enumerate(index.names) if level is None or level not in frame]
        names = [*(str(index.names[i] or "") for i in levels), *names]
        frame = frame.reset_index(levels, allow_duplicates=True) if levels else frame

    def column(values: pd.Series) -> pa.Array:
        if isinstance(values.dtype, pd.SparseDtype | pd.CategoricalDtype):
            values = pd.Series(values.astype(object).tolist())
        if not isinstance(values.dtype, pd.IntervalDtype):
            with contextlib.suppress(pa.ArrowException, OverflowError):  # mixed types
                return pa.array(values, from_pandas=True)
        return pa.array(values.astype(object).map(str, na_action="ignore"), from_pandas=True)

    columns = [column(values) for _, values in frame.items()]
    return Table(name, names, columns).tidied()


def _parquet(name: str, contents: bytes) -> Table:
    with damage(name, "Parquet file", pa.ArrowException, OSError):
        file = pyarrow.parquet.ParquetFile(io.BytesIO(contents))
        about = file.metadata
        unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_size(name, max(unpacked, 4 * about.num_rows * about.num_columns))
        return from_frame(name, file.read().to_pandas(types_mapper=pd.ArrowDtype))


def _workbook(name: str, contents: bytes, sheet: str | None, locate: Locate) -> Table:
    """The named sheet, or else the only one that holds such a table."""
    import openpyxl

    broken = LookupError, OSError, ParseError, TypeError, ValueError
    with damage(name, "xlsx workbook", *broken), warnings.catch_warnings(action="ignore"):
        book, sheets = openpyxl.load_workbook(io.BytesIO(contents), True, data_only=True), {}
        for page in book.worksheets:
            page.reset_dimensions()  # some programs state a wrong size
            rows = [list(map(_cell, row)) for row in page.iter_rows(values_only=True)]
            if any(map(filled, rows[:HEAD])):
                sheets[page.title] = rows
    starts = {title: locate(rows[:HEAD]) for title, rows in sheets.items()}
    found = [sheet] if sheet else [title for title in starts if starts[title].sure] or list(starts)
    if len(found) != 1 or found[0] not in sheets:
        raise ValueError(
            f"{name} has data on the sheets: {listing(list(sheets)) or 'none'}. Name the one to "
            f"read, as in {name}::SHEET."
        )
    start = starts[found[0]]
    rows = sheets[found[0]][start.row :]
    check_size(name, len(rows) * max(map(len, rows)))
    cells = list(itertools.zip_longest(*rows, fillvalue=""))
    names = [column[0] if start.header else "" for column in cells]
    columns = [pa.array(column[start.header :], pa.large_string()) for column in cells]
    return Table(name, names, columns, lambda row: f"row {start.row + start.header + row + 1}")


def _cell(value: Any) -> str:
    if isinstance(value, float):
        # A fourth decimal keeps 1.234 from being taken for a thousand beside text such as 0,5.
        text = str(int(value) if value.is_integer() else value)
        return text + "0" * (text[-4:-3] == "." and "e" not in text)
    return "" if value is None else str(value).strip()
