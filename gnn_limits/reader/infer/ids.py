"""The column of a node table that holds the ids."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from gnn_limits.reader.formats.contents import check_node_count
from gnn_limits.reader.infer.exports import is_from_cytoscape
from gnn_limits.reader.table import Table, numbers_rows
from gnn_limits.runtime.text import key

Resolves = Callable[[pa.Array], bool]  # whether every edge joins two of these ids
IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|index|key)$|^unnamed: \d+$)|[a-z]I[dD]$|^$")
_TOTALS = "total", "totals", "grandtotal", "sum"
_NEO4J_ID = re.compile(r":ID(\(.*\))?$")


def with_id_column(
    table: Table, name: str | None, targets: list[int], resolves: Resolves | None
) -> tuple[Table, int]:
    """The table and its column of ids. A table without any gets its row numbers, from 0.

    ``resolves`` is ``None`` for a table that the reader made, which has its ids first.
    """
    numbers = pa.array(np.arange(len(table)))
    has_none = (name == "none" and name not in table.names) or 0 < len(targets) == len(table.names)
    if name is None and resolves and table.names[:1] == ["0"]:  # as a frame of a bare matrix has
        first = table.text(0)
        are_ids = table.count_distinct(0) == len(table) and resolves(first)
        has_none = not are_ids and resolves(numbers.cast(first.type))
    if has_none:
        return table.beside("row numbers" if table.has_header else "", numbers), len(table.names)
    if name is not None:
        column = table.find(name, "--id")
    else:
        column = _default_ids(table, targets, resolves) if resolves else 0
    if column in targets:
        raise ValueError(
            f"{table.label(column)!r} cannot hold both ids and targets. Name the ids with --id, or "
            "pass --id none if the rows count from 0."
        )
    return table, column


def _default_ids(table: Table, targets: list[int], resolves: Resolves) -> int:
    """The first column, unless another is marked, or it cannot hold ids or numbers the rows."""
    if not table.names:
        raise ValueError(f"{table.source} has no columns. Give it one of ids.")

    def distinct(column: int) -> bool:
        return column not in targets and table.count_distinct(column) == len(table)

    if marked := [i for i, name in enumerate(table.names) if _NEO4J_ID.search(name)]:
        return marked[0]
    if is_from_cytoscape(table) and resolves(table.text(named := table.find("name", "--id"))):
        return named
    numbered = numbers_rows(table.names[0]) and table.has_header and len(table.names) > 1
    if (numbered or not distinct(0)) and (found := table.search("id", "node", "node id")):
        return found
    if not numbered or not distinct(1) or table.text(0).equals(table.text(1)):
        return 0
    by_number, by_second = resolves(table.text(0)), resolves(table.text(1))
    if not by_number or (by_second and IDENTIFIER.search(table.names[1])):
        return 1
    if not by_second:
        return 0
    raise ValueError(
        f"{table.source}: the ids may be in {table.label(0)!r} or in {table.label(1)!r}. Name "
        "their column with --id."
    )


def ends_in_sums(table: Table, column: int) -> bool:
    """Whether the column's last cell is a word such as "Total"."""
    return key(table.text(column)[-1].as_py()) in _TOTALS


def checked_ids(table: Table, column: int, unit: str = "node", remedy: str = "") -> pa.Array:
    """The column as text, or an error at the first id that is empty or repeated."""
    check_node_count(table.source, len(table))
    ids = table.text(column)
    table.refuse_empty(column, f"is no id. Give the {unit} an id, or remove the row.")
    codes = ids.dictionary_encode().indices.to_numpy()  # they count up until the first repeat
    if len(repeated := np.flatnonzero(codes != np.arange(len(codes)))):
        remedy = remedy or f"Give each {unit} one row, or name the ids' column with --id."
        earlier = table.place(int(codes[repeated[0]]))
        table.refuse(repeated[0], column, f"repeats the id of {earlier}. {remedy}")
    return ids
