"""A table as it was read, which can say where each of its cells came from."""

import difflib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.runtime.text import key, listing
from gnn_limits.schema.columns import Texts

MOST_COLUMNS = 100_000
HEAD = 200  # rows in which the separator and the header are looked for
_SPREADSHEET_ERROR = r"^(#(REF|DIV/0|VALUE|NUM|NULL|SPILL|CALC|ERROR)!|#NAME\?|Err:5\d\d)$"
Rows = list[list[str]]


class Grid(NamedTuple):
    """The rows of a text file or a sheet, before it is known where the table begins.

    Attributes:
        head: The trimmed cells of the first rows.
        table: Gives the table from one of those rows on, told whether that row is its header.
    """

    head: Rows
    table: Callable[[int, bool], "Table"]


def check_width(name: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(
            f"{name} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Give wide "
            "features as a sparse matrix, with --features."
        )


def numbers_rows(name: str) -> bool:
    """Whether a first column of this name may be the row numbers of pandas or R."""
    return key(name) in ("", "unnamed:0", "index", "level0", "x", "...1")


def counts_rows(rows: Rows) -> bool:
    """Whether these rows begin with 1, 2, 3 and so on."""
    return all(row[0] == str(i) for i, row in enumerate(filter(filled, rows), 1))


def filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


@dataclass(frozen=True)
class Table:
    """Columns of trimmed text, or of the types that a binary format gave them.

    Attributes:
        source: The file's name, for messages.
        names: The columns' names. An unnamed one has ``""``.
        place: From a row's index to words such as ``"line 7"``.
        separator: The sign between a text file's cells.
        remark: The cells of the comment above a text file's first row, if it has one for each
            column. It may be the header.
        drawing: The names of the columns that only say how a program drew the graph.
        categories: The names of the columns whose type says that their numbers are categories.
    """

    source: str
    names: list[str]
    columns: list[pa.Array]
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    separator: str = ""
    remark: Sequence[str] = ()
    drawing: Collection[str] = ()
    categories: Collection[str] = ()

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    @property
    def has_header(self) -> bool:
        return any(self.names)

    def label(self, column: int) -> str:
        return self.names[column] or f"column {column + 1}"

    def text(self, column: int) -> pa.Array:
        """A column as text, in which an empty cell is ``""``."""
        cells = self.columns[column]
        if pa.types.is_floating(cells.type):
            cells = cells.cast(pa.float32()) if pa.types.is_float16(cells.type) else cells
            whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**53))
            exact = pc.if_else(whole, cells, None).cast(pa.int64()).cast(pa.large_string())
            rest = pc.if_else(pc.is_nan(cells), None, cells).cast(pa.large_string())
            return pc.coalesce(exact, rest).fill_null("")
        try:
            return cells.cast(pa.large_string()).fill_null("")
        except pa.ArrowException as error:
            raise ValueError(
                f"{self.source}: {self.label(column)!r} holds {cells.type}, not text or numbers. "
                "Give it plain values, or leave it out with --ignore."
            ) from error

    def count_distinct(self, column: int) -> int:
        """The number of different texts in a column, among which an empty cell is one."""
        return pc.count_distinct(self.text(column)).as_py()

    def search(self, *names: str) -> int | None:
        """The column that has the first of these names to occur, if any does."""
        for name in map(str, names):
            found = [i for i in range(len(self.names)) if self.label(i) == name]
            found = found or [i for i, own in enumerate(self.names) if key(own) == key(name)]
            if len(found) > 1:
                raise ValueError(f"{self.source} has two columns called {name!r}. Rename one.")
            if found:
                return found[0]
        return None

    def find(self, name: str, option: str) -> int:
        """The column of this name or, without a header, of this number. Else an error."""
        column = self.search(name) if self.has_header else self.search(name, f"column {name}")
        if column is not None:
            return column
        if not self.has_header:
            raise ValueError(
                f"{self.source} seems to have no header, so there is no column {name!r} for "
                f"{option}. Give a number from 1 to {len(self.names)}. If it has a header, say so "
                "with --node-header yes or --edge-header yes."
            )
        nearest = difflib.get_close_matches(str(name), self.names[:2000], n=1)
        hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
        by_number = str(name).removeprefix("column ").isdigit()
        raise ValueError(
            f"{self.source} has no column {name!r} for {option}. {hint}Its header reads: "
            f"{listing(self.names, 12)}."
            + " If that is no header, pass --node-header no or --edge-header no."
            * by_number
        )

    def names_in(self, names: str | Sequence[str]) -> Sequence[str]:
        """An option's list of columns. Text is split at commas, unless all of it is one's name."""
        if not isinstance(names, str):
            return names
        return [names] if names in self.names else list(filter(None, names.split(",")))

    def find_all(self, names: str | Sequence[str], option: str) -> list[int]:
        """The columns that an option lists."""
        return [self.find(name, option) for name in self.names_in(names)]

    def refuse_any(self, is_wrong: Any, column: int, problem: str) -> None:
        """``refuse`` the first row that the mask ``is_wrong`` marks, if there is one."""
        if len(rows := np.flatnonzero(is_wrong)):
            self.refuse(rows[0], column, problem)

    def refuse_empty(self, column: int, problem: str) -> None:
        self.refuse_any(pc.equal(self.text(column), ""), column, problem)

    def refuse_errors(self, column: int, remedy: str, among: Any = True) -> None:
        """``refuse`` what a spreadsheet shows for a formula that failed, in the rows ``among``."""
        is_error = mask(pc.match_substring_regex(self.text(column), _SPREADSHEET_ERROR))
        self.refuse_any(is_error & among, column, f"is a spreadsheet's error. {remedy}")

    def refuse(self, row: int, column: int, problem: str) -> NoReturn:
        """Raise an error that gives the file, the line and the value, followed by ``problem``."""
        cells = self.columns[column]
        value = str((cells if pa.types.is_nested(cells.type) else self.text(column))[int(row)])
        where = f"{self.source}, {self.place(int(row))}"
        raise ValueError(f"{where}: {value[:80]!r} in {self.label(column)} {problem}")

    def tidied(self, keeps_rows: bool = False) -> "Table":
        """The table with trimmed text, and without empty rows or unnamed, empty columns."""
        check_width(self.source, len(self.columns))
        names, columns, used = [], [], np.full(len(self), keeps_rows)
        for name, cells in zip(self.names, self.columns, strict=True):
            cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
            cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
            present = cells.is_valid()
            if cells.type in (pa.string(), pa.large_string(), pa.string_view()):
                cells = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
                present = pc.not_equal(cells, "").fill_null(False)
            used |= (present := mask(present))
            if name.strip() or present.any():
                names.append(" ".join(name.split()))
                columns.append(cells)
        return replace(self, names=names, columns=columns).rows(used)

    def rows(self, kept: np.ndarray) -> "Table":
        """The rows in this mask, which still know their lines."""
        if kept.all():
            return self
        rows, place = np.flatnonzero(kept), self.place
        columns = [cells.take(rows) for cells in self.columns]
        return replace(self, columns=columns, place=lambda row: place(int(rows[row])))

    def without(self, columns: Collection[str | int]) -> "Table":
        """The table without the columns of these names or numbers."""
        kept = [i for i, name in enumerate(self.names) if name not in columns and i not in columns]
        names, cells = [self.names[i] for i in kept], [self.columns[i] for i in kept]
        return replace(self, names=names, columns=cells)

    def beside(self, name: str, cells: pa.Array) -> "Table":
        """The table with one more column, as its last."""
        return replace(self, names=[*self.names, name], columns=[*self.columns, cells])


def mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def look_up(cells: pa.Array, among: pa.Array) -> np.ndarray:
    """Where each cell stands in ``among``, or -1."""
    return pc.index_in(cells, among).fill_null(-1).to_numpy().astype(np.int64)


def texts(cells: pa.Array) -> Texts:
    """The distinct cells in sorted order, and each cell's place among them."""
    words = pc.unique(cells).sort()
    return Texts(words.to_pylist(), look_up(cells, words))
