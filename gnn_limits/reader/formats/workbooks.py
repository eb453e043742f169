"""Tables on the sheets of an xlsx workbook."""

import io
import itertools
import warnings
import zipfile
from typing import Any
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from gnn_limits.reader.formats.contents import check_size, damage
from gnn_limits.reader.table import HEAD, Grid, Table, filled
from gnn_limits.runtime.text import listing

_BROKEN = OSError, ParseError, ValueError


def read_workbook(name: str, contents: bytes, sheet: str | None) -> Grid:
    """The rows of the named sheet, or else of the only one that holds a table."""
    pages = _pages(name, contents, computed=True)
    texts = {title: [list(map(_text, row)) for row in rows] for title, rows in pages.items()}
    texts = {title: rows for title, rows in texts.items() if any(map(filled, rows[:HEAD]))}
    tables = [t for t, rows in texts.items() if sum(filled(row) > 1 for row in rows[:HEAD]) > 1]
    found = [sheet] if sheet else tables or list(texts)
    if len(found) != 1 or (title := found[0]) not in texts:
        raise ValueError(
            f"{name} has data on the sheets: {listing(list(texts)) or 'none'}. Name the one to "
            f"read, as in {name}::SHEET."
        )
    if any(map(_is_blank, itertools.chain(*pages[title]))):
        _check_formulas(name, pages[title], _pages(name, contents, computed=False)[title])
    check_size(name, len(rows := texts[title]) * max(map(len, rows)))

    def table(first: int, header: bool) -> Table:
        cells = list(itertools.zip_longest(*rows[first:], fillvalue=""))
        names = [column[0] if header else "" for column in cells]
        columns = [pa.array(column[header:], pa.large_string()) for column in cells]
        return Table(name, names, columns, lambda row: f"row {first + header + row + 1}").tidied()

    return Grid(rows[:HEAD], table)


def _pages(name: str, contents: bytes, computed: bool) -> dict[str, list[Any]]:
    """Each sheet's rows of cells, in which a formula is its stored result if ``computed``."""
    import openpyxl

    with damage(name, "xlsx workbook", *_BROKEN), warnings.catch_warnings(action="ignore"):
        archive = zipfile.ZipFile(io.BytesIO(contents))
        sheets = (archive.read(file) for file in archive.namelist() if "worksheets/" in file)
        is_plain = not any(b"mergeCell" in sheet for sheet in sheets)  # and can be streamed
        book = openpyxl.load_workbook(io.BytesIO(contents), read_only=is_plain, data_only=computed)
        rows_of = _rows if is_plain else _unmerged_rows
        return {page.title: rows_of(page) for page in book.worksheets}


def _rows(page: Any) -> list[Any]:
    page.reset_dimensions()  # some programs state a wrong size
    return list(page.iter_rows())


def _unmerged_rows(page: Any) -> list[Any]:
    """The rows, with a merged cell in each place that it covers, unless it is a title."""
    rows = list(map(list, page.iter_rows(min_row=1, min_col=1)))
    own = [sum(cell.value is not None for cell in row) for row in rows]
    for merged in page.merged_cells.ranges:
        for row, column in merged.cells:
            if own[merged.min_row - 1] > 1 and own[row - 1]:  # a tall header stays one row
                rows[row - 1][column - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return rows


def _is_blank(cell: Any) -> bool:
    """Whether the file has this cell, but no value for it, not even an empty text."""
    return hasattr(cell, "coordinate") and cell.value is None and cell.data_type == "n"


def _check_formulas(name: str, results: list[Any], written: list[Any]) -> None:
    """Refuse a formula without a stored result, as programs write them."""
    for result, cell in zip(itertools.chain(*results), itertools.chain(*written), strict=True):
        if cell.data_type == "f" and _is_blank(result):
            raise ValueError(
                f"{name}, cell {cell.coordinate}: the formula has no stored result. Open the "
                "workbook in a spreadsheet program, and save it again."
            )


def _text(cell: Any) -> str:
    if isinstance(value := cell.value, float):
        # A fourth decimal keeps 1.234 from being taken for a thousand beside text such as 0,5.
        text = str(int(value) if value.is_integer() else value)
        return text + "0" * (text[-4:-3] == "." and "e" not in text)
    return "" if value is None else str(value).strip()
