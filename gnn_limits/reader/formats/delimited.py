"""Tables in text files, whose cells Arrow cuts."""

import collections
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnn_limits.reader.formats.contents import damage
from gnn_limits.reader.table import HEAD, Grid, Rows, Table, check_width, counts_rows, filled

SEPARATORS = "\t", ";", "|", ",", " "
_WIDTH_LINES = 5  # which show at once that a table is too wide
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


def read_delimited(name: str, text: str, comment: str | None, separator: str | None) -> Grid:
    """The rows of ``text``, but for the lines that begin with the pattern ``comment``.

    A ``separator`` that this file does not have is meant for another file.
    """
    if "\0" in text:
        raise ValueError(f"{name} is not text: it has a NUL. Save it as CSV, xlsx or Parquet.")
    for line in itertools.islice(filter(str.strip, _lines(text)), _WIDTH_LINES):
        check_width(name, 1 + max(map(re.sub(r'"[^"]*"| +(?= )', "", line).count, SEPARATORS)))
    remark = ""
    if comment:
        text, remark = _without_comments(text, comment)
        text = _without_networkx_dicts(text)
    if not separator or separator not in _first_lines(text):
        separator = _separator(name, _first_lines(text))
    whole = _Text.regular(name, text, separator)
    lines, rows = whole.head()
    if not any(map(filled, rows)):
        raise ValueError(f"{name} holds no rows. Check that it was saved whole.")

    def table(first: int, header: bool) -> Table:
        names = rows[first] if header else [""] * len(rows[first])
        if not (below := rows[first + header :]):
            return Table(name, names, [pa.array([], pa.large_string())] * len(names)).tidied()
        body = whole.from_line(lines[first + header])
        names = _aligned(names, below, separator, body.text.startswith('"'))
        if separator == "\t" and any(len(row) == len(names) - 1 > 1 for row in below):
            body = body.with_last_tabs(len(names))
        cuts = remark.split(separator), remark.split(), remark.split(",")
        remarked = next((cells for cells in cuts if len(cells) == len(names)), [])
        return replace(body.table(names), remark=list(map(str.strip, remarked))).tidied()

    return Grid(rows, table)


def _without_comments(text: str, comment: str) -> tuple[str, str]:
    """The text with empty lines in their place, and the words of the last one above the table."""
    if "#" not in text and "%" not in text:
        return text, ""
    line = rf"[ \t]*(?:{comment})[#% \t]*(.*)"
    above = re.match(rf"(?:{line}\n|[ \t]*\n)*", text)
    return re.sub(f"(?m)^{line}", "", text), (above and above[1]) or ""


def _without_networkx_dicts(text: str) -> str:
    """The text with a weight in the place of the dict with which NetworkX ends each edge."""

    def weight(attributes: re.Match[str]) -> str:
        found = re.search(r"'weight': (?:np\.\w+\()?([^,})]+)", attributes[0])
        return f"{attributes[1]}{found[1] if found else 1}"

    has_dicts = re.search(r"(?m)[ \t,;]\{('.*)?\}$", _first_lines(text))
    return re.sub(r"(?m)([ \t,;])\{.*\}$", weight, text) if has_dicts else text


def _separator(name: str, text: str) -> str:
    """The sign that cuts the most rows into equally many cells, or an error that asks.

    Spaces count last, since names hold them: only if no sign cuts half of the rows, or if they
    alone give nothing but numbers, as in ``1 2 0,5``.
    """
    unquoted = re.sub(r'"(\\"(?![,;|\t\n])|[^"])*"', "text", text)
    rows = {sign: _usual_rows(unquoted, sign) for sign in SEPARATORS}
    spaced = rows.pop(" ")
    best = max(rows, key=lambda sign: len(rows[sign]))
    if len(spaced) >= 2 * len(rows[best]):
        return " " if spaced else ","
    if _spaces_fit_too(spaced, rows[best], best):
        if all(map(_NUMBER.fullmatch, spaced[-1])):
            return " "
        rival = " "
    elif best == "|" and len(rows[","]) == len(rows[best]):
        rival = ","
    else:
        return best
    raise ValueError(
        f"The cells of {name} may be separated by {best!r} or by {rival!r}. Say which with "
        "--separator, which takes tab, space, a comma, ; or |."
    )


def _spaces_fit_too(spaced: Rows, signed: Rows, sign: str) -> bool:
    """Whether spaces cut a header that ``sign`` does not, or cut off a last column of numbers."""
    if len(spaced) < len(signed) or spaced[-1][0].endswith(sign):
        return False
    more = len(spaced[-1]) - len(signed[-1])
    ends_in_numbers = more > 0 and all(_NUMBER.fullmatch(row[-1]) for row in spaced[-len(signed) :])
    if sign == "\t":  # a tab is never part of a name, but a weight may follow after a space
        return ends_in_numbers and more == 1 and " " in signed[-1][-1]
    return ends_in_numbers or len(spaced) > len(signed)


def _usual_rows(text: str, separator: str) -> Rows:
    """The rows that have the commonest number of cells, of those that ``separator`` cuts at all."""
    lines = _Text.regular("", text, separator).text.split("\n")
    rows = [row for line in lines if (row := line.split(separator))[1:] and filled(row)]
    width = _usual_width(rows, default=0)
    return [row for row in rows if len(row) == width]


def _usual_width(rows: Rows, default: int) -> int:
    widths = Counter(len(row) for row in rows if filled(row))
    return max(widths, key=lambda width: (widths[width], width), default=default)


def _aligned(names: list[str], rows: Rows, separator: str, is_quoted: bool) -> list[str]:
    """A name for each column of ``rows``. A separator at the end of each line makes no column."""
    width = _usual_width(rows, default=len(names))
    has_row_names = separator != "," and counts_rows(rows)
    has_row_names |= is_quoted and any(row[-1] for row in rows if len(row) == width)
    if has_row_names and len(names) == width - 1:
        names = ["", *names]  # R gives them no header, and usually quotes them
    if names[0] == "#" and len(names) == width + 1:
        names = names[1:]
    if any(names[width:]) or any(any(row[len(names) :]) for row in rows):
        width = len(names)
    return (names + [""] * width)[:width]


def _first_lines(text: str) -> str:
    """Enough lines to find the table in, however many of them are empty."""
    return "".join(itertools.islice(filter(str.strip, _lines(text)), HEAD))


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r".*\n|.+", text))


@dataclass(frozen=True)
class _Text:
    """The text of the file ``name`` below its first ``skipped`` lines."""

    name: str
    text: str
    separator: str
    skipped: int = 0

    @classmethod
    def regular(cls, name: str, text: str, separator: str) -> "_Text":
        """The text with single spaces as separators, none before a quote, and CSV's own escape."""
        mark = re.escape(separator)
        if separator == " ":
            text = re.sub("  +", " ", text.replace("\t", " "))
            text = text.replace(" \n", "\n").replace("\n ", "\n").strip(" ")
        elif f'{separator} "' in text[: 2**16]:
            text = re.sub(f'{mark} +"(?!"[^{mark}\n])', f'{separator}"', text)
        if '\\"' in text:
            try:
                collections.deque(csv.reader(_lines(text), delimiter=separator, strict=True), 0)
            except csv.Error:
                text = text.replace('\\"', '""')  # R's escape, which is not valid as CSV has it
        return cls(name, text, separator)

    def records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row with the number of its first line. Arrow is faster, but counts no lines."""
        reader, done = csv.reader(_lines(self.text), delimiter=self.separator, strict=strict), 0
        try:
            for cells in reader:
                yield self.skipped + done + 1, cells
                done = reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"{self.name}, line {self.skipped + done + 1}: a cell does not end ({error}). "
                "Close its quote, and double any quote inside it."
            ) from error

    def head(self) -> tuple[list[int], Rows]:
        """The lines and the trimmed cells of the first rows that have any."""
        records = list(itertools.islice((r for r in self.records() if r[1]), HEAD))
        return [line for line, _ in records], [[c.strip() for c in row] for _, row in records]

    def from_line(self, line: int) -> "_Text":
        start = sum(map(len, itertools.islice(_lines(self.text), line - 1)))
        return replace(self, text=self.text[start:], skipped=line - 1)

    def with_last_tabs(self, width: int) -> "_Text":
        """The text with the tab before an empty last cell, which editors trim."""
        if '"' in self.text:
            return self
        short = rf"(?m)^(?:[^\t\n]*\t){{{width - 2}}}[^\t\n]*(?=\n)"
        return replace(self, text=re.sub(short, "\\g<0>\t", self.text))

    def table(self, names: list[str]) -> Table:
        """All rows as text, or an error at the first one that does not fit ``names``."""
        width = len(names)

        def place(row: int) -> str:
            lines = (line for line, cells in self.records() if len(cells) == width)
            return f"line {next(itertools.islice(lines, row, None))}"

        with damage(self.name, "table", pa.ArrowInvalid):
            try:
                columns = self._columns(width)
            except pa.ArrowInvalid:
                self._check(width, strict=False)
                raise
        if '"' in self.text and any(pc.any(pc.match_substring(c, "\n")).as_py() for c in columns):
            self._check(width, strict=True)  # an open quote would swallow the rows below it
        return Table(self.name, names, columns, place, self.separator)

    def _columns(self, width: int) -> list[pa.Array]:
        def ragged(row: Any) -> str:
            return "skip" if self._is_filler(row.text) else "error"

        names = list(map(str, range(width)))
        return pyarrow.csv.read_csv(
            io.BytesIO(self.text.encode() + b"\n" * (not self.text.endswith("\n"))),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**24, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, invalid_row_handler=ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        ).columns

    def _check(self, width: int, strict: bool) -> None:
        for line, cells in self.records(strict):
            if len(cells) != width and not self._is_filler(text := self.separator.join(cells)):
                raise ValueError(
                    f"{self.name}, line {line}: {text[:80]!r} has {len(cells)} cells, but the "
                    f"table has {width} columns. Put a cell that holds {self.separator!r} in "
                    "quotes, give the row all its cells, or remove it."
                )

    def _is_filler(self, line: str) -> bool:
        return not line.strip(f' \t"\x1a{self.separator}') or line.lstrip().startswith("# ")
