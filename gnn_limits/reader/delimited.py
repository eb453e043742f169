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
from gnn_limits.reader.table import HEAD, Locate, Table, counts_rows, filled

_SEPARATORS = "\t;|,"  # the first wins a tie, because a comma may be a decimal one


def read_delimited(name: str, text: str, locate: Locate, comment: str | None) -> Table:
    """Lines that begin with the pattern ``comment`` count as empty."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if comment and ("#" in text or "%" in text):
        text = re.sub(rf"(?m)^[ \t]*(?:{comment}).*", "", text)
    first_lines = "".join(itertools.islice(_lines(text), HEAD))
    if comment and re.search(r"(?m) \{('.*)?\}$", first_lines):
        text, first_lines = (re.sub(r"(?m) \{.*\}$", _weight, t) for t in (text, first_lines))
    likely = _separators(name, first_lines)
    heads = (
        (s, [[c.strip() for c in row] for _, row in _records(name, _regular(first_lines, s), s)])
        for s in likely
    )
    separator = next(
        (s for s, rows in heads if any(map(filled, rows)) and locate(rows).sure), likely[0]
    )
    text = _regular(text, separator)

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
    if separator != "," and len(names) == width - 1 and counts_rows(rows[below:]):
        names = ["", *names]  # R gives its row numbers no name
    names = names[names[0] == "#" and len(names) == width + 1 :]
    if (
        separator == "\t"
        and '"' not in body
        and any(len(row) == len(names) - 1 > 1 for row in rows[below:])
    ):
        # An editor has trimmed the tab before an empty last cell.
        width = len(names)
        body = re.sub(rf"(?m)^(?:[^\t\n]*\t){{{width - 2}}}[^\t\n]*(?=\n)", "\\g<0>\t", body)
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


def _weight(attributes: re.Match[str]) -> str:
    """NetworkX ends each edge with a dict."""
    weight = re.search(r"'weight': (?:np\.\w+\()?([^,})]+)", attributes[0])
    return f" {weight[1] if weight else 1}"


def _regular(text: str, separator: str) -> str:
    """With single spaces as separators, and none between a separator and a quote."""
    if separator == " ":
        text = re.sub("  +", " ", text.replace("\t", " "))
        return text.replace(" \n", "\n").replace("\n ", "\n").strip(" ")
    mark = re.escape(separator)
    spaced = f'{separator} "' in text[: 2**16]
    return re.sub(f'{mark} +"(?!"[^{mark}\n])', f'{separator}"', text) if spaced else text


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


def _separators(name: str, text: str) -> list[str]:
    """Spaces, and the sign that cuts the most rows into equally many cells: the likelier first."""

    def regular(separator: str, text: str) -> int:
        rows = [row for _, row in _records(name, text, separator) if filled(row) and len(row) > 1]
        width = _usual_width(rows)
        return sum(len(row) == width for row in rows)

    counts = {separator: regular(separator, text) for separator in _SEPARATORS}
    best = max(counts, key=counts.__getitem__)
    spaced = regular(" ", "\n".join(" ".join(line.split()) for line in text.split("\n")))
    return [" ", best] if spaced > 2 * counts[best] else [best, " "]
