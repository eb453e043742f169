"""Numbers as people write them: with decimal commas, grouped digits, units and gaps."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.table import Table, mask

MISSING = ("", "nan", "n/a", "#n/a", "<na>", "null", "?", "\\n")  # the last is a database's \N
PERHAPS_MISSING = ("na", "none", "-", ".")  # among classes, these may be meant as they stand
_MARKS = {".": ",", ",": "."}  # each decimal mark, and the mark that groups digits beside it
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 may be a thousand, or little more than one
_CURRENCY = r"^([+-]?)[$€£] ?|[ ]?[$€£%]$"


def _pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{_MARKS[mark]} '’]\d{{3}})+"
    return rf"^[+-]?(({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"


class Parsed(NamedTuple):
    """A column's values, which are NaN where it is empty, and where it holds other ``text``.

    ``words`` counts the different texts.
    """

    values: np.ndarray
    text: np.ndarray
    words: int = 0

    @property
    def mostly_numbers(self) -> bool:
        """Whether most cells are numbers, or a word or two stand among many different numbers."""
        numbers = self.values[~np.isnan(self.values)]
        return bool(len(numbers) >= self.text.sum()) or (
            self.words <= 2 and len(np.unique(numbers)) > 5
        )


class Numbers:
    """Reads the columns of one table, as numbers.

    The columns ``ids`` tell nothing of the format. ``notes`` collects what had to be decided.
    """

    def __init__(
        self,
        table: Table,
        decimal: str | None,
        ids: tuple[int, ...],
        notes: list[str] | None = None,
    ) -> None:
        self.table, self.decimal, self.ids = table, decimal, ids
        self.notes = [] if notes is None else notes

    def are_single(self, column: int) -> bool:
        """Whether most cells of text read as one number each, under either decimal mark."""
        cells = self.table.text(column)
        filled = _bare(cells.filter(~gaps(cells)))
        marks = self.decimal or _MARKS
        return any(mask(pc.match_substring_regex(filled, _pattern(m))).mean() > 0.5 for m in marks)

    def strict(self, column: int, remedy: str, parsed: Parsed | None = None) -> np.ndarray:
        """The values, or an error at the first cell that is neither a finite number nor empty."""
        values, text, _ = parsed or self.parse(column)
        self.table.refuse_any(text | np.isinf(values), column, f"is no finite number. {remedy}")
        return values

    def parse(self, column: int) -> Parsed:
        cells = self.table.columns[column]
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            return Parsed(_floats(cells), np.zeros(len(cells), bool))
        cells = self.table.text(column)
        if self.decimal != "," and (plain := _plain(cells)):
            return plain
        bare = _bare(cells)
        mark = self.decimal or self._mark(column, bare)
        valid = pc.match_substring_regex(bare, _pattern(mark))
        digits = pc.replace_substring_regex(
            pc.if_else(valid, bare, None), f"[{_MARKS[mark]} '’]", ""
        )
        values = _floats(pc.replace_substring(digits, mark, "."))
        values = np.where(mask(pc.ends_with(cells, "%")), values / 100, values)
        text = ~(gaps(cells) | mask(valid))
        return Parsed(values, text, pc.count_distinct(cells.filter(text)).as_py())

    def _mark(self, column: int, bare: pa.Array) -> str:
        """The decimal mark that this column shows, or else the one that the other columns show."""
        unclear = np.flatnonzero(mask(pc.match_substring_regex(bare, _EITHER)))
        votes = _votes(bare)
        if any(votes.values()) or not len(unclear):
            return max(votes, key=votes.__getitem__)
        commas = pc.any(pc.match_substring(bare.take(unclear), ",")).as_py()
        separator, marks = self.table.separator, self._marks
        if len(marks) == 1 and (commas or marks == ["."] or separator != ","):
            return marks[0]
        numeric = pc.mean(pc.match_substring_regex(bare, r"^[\d.,+-]*$")).as_py() >= 0.5
        if numeric and (commas or marks == [","] or separator == ";"):
            self.table.refuse(
                unclear[0],
                column,
                "may have a decimal mark or a thousands separator. Say which mark is the decimal "
                "one: --decimal . or --decimal ,",
            )
        return "."

    @cached_property
    def _marks(self) -> list[str]:
        """The decimal marks that columns of nothing but numbers show."""
        table, marks = self.table, set()
        for column in set(range(len(table.names))) - set(self.ids):
            if pa.types.is_large_string(table.columns[column].type):
                bare = _bare(table.columns[column]).drop_null()
                digits = pc.match_substring_regex(bare, r"^[\d.,+' eE-]+$")
                plain = (mask(digits) | gaps(bare)).all()
                marks |= {mark for mark, votes in _votes(bare).items() if votes and plain}
        return sorted(marks)


def gaps(cells: pa.Array) -> np.ndarray:
    """A mask of the cells that are empty, or say that a value is missing."""
    return mask(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING + PERHAPS_MISSING, cells.type)))


def _floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)


def _plain(cells: pa.Array) -> Parsed | None:
    """The values of a column of plain numbers, found quickly, or ``None`` for any other."""
    present = pc.if_else(pc.equal(cells, ""), None, cells)
    try:
        _floats(present[:1000])  # Arrow goes on after a cell that fails, and slowly
        values = _floats(present)
    except pa.ArrowInvalid:
        return None
    dotted = present.filter(pc.match_substring(present, "."))[:1000]
    if len(dotted) and pc.all(pc.match_substring_regex(dotted, _EITHER)).as_py():
        return None
    return Parsed(values, np.zeros(len(cells), bool))


def _bare(cells: pa.Array) -> pa.Array:
    cells = pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), "[\xa0\u202f]", " ")
    return pc.replace_substring_regex(cells, _CURRENCY, r"\1")


def _votes(bare: pa.Array) -> dict[str, int]:
    """For each decimal mark, how many cells are numbers under it alone."""
    fits = {mark: mask(pc.match_substring_regex(bare, _pattern(mark))) for mark in _MARKS}
    return {mark: int((fits[mark] & ~fits[other]).sum()) for mark, other in _MARKS.items()}
