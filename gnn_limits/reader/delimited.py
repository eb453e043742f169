"""Tables in text files, whatever separates their cells."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnn_limits.reader.contents import damage
from gnn_limits.reader.table import HEAD, Locate, Table, filled

_SEPARATORS = "\t;|,"  # the first wins a tie, because a comma may be a decimal one


def read_delimited(name: str, text: str, locate: Locate, comment: str | None) -> Table:
    """Lines that begin with the pattern ``comment`` count as empty."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if comment and ("#" in text or "%" in text):
        text = re.sub(rf"(?m)^[ \t]*(?:{comment}).*", "", text)
    first_lines = "".join(itertools.islice(_lines(text), HEAD))
    separator = _separator(name, first_lines)
    if separator == " ":
        text = re.sub("  +", " ", text.replace("\t", " ")).replace(" \n", "\n").replace("\n ", "\n")
        text = text.strip(" ")
    elif f'{separator} "' in first_lines:  # a quote counts only right after the separator
        mark = re.escape(separator)
        text = re.sub(f'{mark} +"(?!"[^{mark}\n])', f'{separator}"', text)

    head = list(itertools.islice(_records(name, text, separator), HEAD))
    rows = [[cell.strip() for cell in row] for _, row in head]
    if not any(map(filled, rows)):
        raise ValueError(f"{name} holds no rows. Check that it was saved whole.")
    start = locate(rows)
    names = rows[start.row] if start.header else [""] * len(rows[start.row])
    below = start.row + start.header
    if below == len(rows):
        return Table(name, names, [pa.array([], pa.large_string())] * len(names))
    skipped = head[below][0] - 1
    body = text[sum(map(len, itertools.islice(_lines(text), skipped))) :]

    # A separator at the end of every row, or of the header alone, is no column.
    width = _usual_width(rows[below:]) or len(names)
    if any(names[width:]) or any(any(row[len(names) :]) for row in rows[below:]):
        width = len(names)
    names = (names + [""] * width)[:width]

    def place(row: int) -> str:
        lines = (line for line, cells in _records(name, body, separator) if len(cells) == width)
        return f"line {skipped + next(itertools.islice(lines, row, None))}"

    def check_rows(strict: bool) -> None:
        for line, cells in _records(name, body, separator, strict, skipped):
            if len(cells) != width and not _is_filler(separator.join(cells), separator):
                raise ValueError(
                    f"{name}, line {line}: {separator.join(cells)[:80]!r} has {len(cells)} cells, "
                    f"but the table has {width} columns. Put a cell that holds {separator!r} in "
                    "quotes, give the row all its cells, or remove it."
                )

    with damage(name, "table", pa.ArrowInvalid):
        try:
            columns = _parse(body, separator, width)
        except pa.ArrowInvalid:
            check_rows(strict=False)
            raise
    if '"' in body and any(pc.any(pc.match_substring(c, "\n")).as_py() for c in columns):
        check_rows(strict=True)  # an open quote would swallow the rows below it
    return Table(name, names, columns, place, separator)


def _parse(body: str, separator: str, width: int) -> list[pa.Array]:
    def ragged(row: Any) -> str:
        return "skip" if _is_filler(row.text, separator) else "error"

    names = list(map(str, range(width)))
    return pyarrow.csv.read_csv(
        io.BytesIO(body.encode() + b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, block_size=2**24, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=ragged
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    ).columns


def _is_filler(line: str, separator: str) -> bool:
    return not line.strip(f' \t"\x1a{separator}') or line.lstrip().startswith("# ")


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r".*\n|.+", text))


def _records(
    name: str, text: str, separator: str, strict: bool = False, line: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line. Arrow is faster, but does not count lines."""
    reader, done = csv.reader(_lines(text), delimiter=separator, strict=strict), 0
    try:
        for cells in reader:
            yield line + done + 1, cells
            done = reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"{name}, line {line + done + 1}: a cell does not end ({error}). Close its quote, and "
            "double any quote inside it."
        ) from error


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(row) for row in rows if filled(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _separator(name: str, text: str) -> str:
    """The one that cuts the most rows into equally many cells. Spaces come last."""

    def regular(separator: str, text: str) -> int:
        rows = [row for _, row in _records(name, text, separator) if filled(row) and len(row) > 1]
        width = _usual_width(rows)
        return sum(len(row) == width for row in rows)

    counts = {separator: regular(separator, text) for separator in _SEPARATORS}
    best = max(counts, key=counts.__getitem__)
    spaced = regular(" ", "\n".join(" ".join(line.split()) for line in text.split("\n")))
    tabbed = best == "\t" and all("\t" in line for line in text.strip().split("\n")[-3:])
    return " " if spaced > counts[best] * (1 if best == "\t" and not tabbed else 2) else best
