"""Columns of names that repeat, such as a director. Each name becomes a node."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.dates import holds_dates
from gnn_limits.reader.encode.features import FEW_LEVELS, is_mostly_distinct
from gnn_limits.reader.encode.terms import are_listed_ids, is_free_text, list_separator
from gnn_limits.reader.encode.vectors import read_vectors
from gnn_limits.reader.infer.ids import IDENTIFIER
from gnn_limits.reader.numbers import Numbers, gaps
from gnn_limits.reader.table import Table, look_up
from gnn_limits.reader.tables.links import plain_ids
from gnn_limits.runtime.text import spelling

# Shares of the cells that have to recur. Fewer are repeated rows, or hardly join other rows.
_RECURRING, _RECURRING_ELSEWHERE = 0.1, 0.5


def shared_columns(
    numbers: Numbers, columns: Iterable[int], is_labelled: bool
) -> dict[str, list[int]]:
    """Those columns that hold names or ids which repeat, by the name of their type of node.

    Columns that differ only in a number, such as ``actor_1`` and ``actor_2``, share one type.
    """
    table, alike = numbers.table, defaultdict(list)
    for column in columns:
        if _holds_names(numbers, column):
            alike[re.sub(r"[\s_-]*\d+", "", table.names[column]) or table.label(column)].append(
                column
            )
    found = {table.label(own[0]) if len(own) == 1 else name: own for name, own in alike.items()}
    least = _RECURRING if is_labelled else _RECURRING_ELSEWHERE
    return {name: own for name, own in found.items() if _recur(table, own, least)}


def _holds_names(numbers: Numbers, column: int) -> bool:
    table = numbers.table
    if pa.types.is_nested(table.columns[column].type) or read_vectors(numbers, column) is not None:
        return False
    if are_listed_ids(table.text(column)):
        return False
    if (parsed := numbers.parse(column)).mostly_numbers:
        known = parsed.values[~np.isnan(parsed.values)]
        is_named = table.names[column] in table.categories or IDENTIFIER.search(table.label(column))
        return bool(is_named and (known == known.round()).all())
    cells = table.text(column)
    is_text = is_mostly_distinct(cells) and is_free_text(cells)
    return not (is_text or holds_dates(cells) or list_separator(cells))


def _recur(table: Table, columns: list[int], least: float) -> bool:
    ids, ends = shared_values(table, columns)
    counts = np.bincount(ends[1])
    is_many = len(ids) > FEW_LEVELS or any(IDENTIFIER.search(table.label(c)) for c in columns)
    return is_many and len(ids) > 1 and counts[counts > 1].sum() > least * counts.sum()


def shared_values(table: Table, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The sorted names in these columns, and a pair of a row and a name for each filled cell.

    Spellings of a name are merged, as those of a category are. Ids stay as they are.
    """
    cells = pa.concat_arrays([table.text(column) for column in columns])
    distinct = pc.unique(cells.filter(~gaps(cells)))
    plain = plain_ids(distinct).to_pylist()
    are_ids = all(IDENTIFIER.search(table.label(column)) for column in columns)
    names = np.array(plain if are_ids else list(map(spelling, plain)), object)
    ids, codes = np.unique(names, return_inverse=True)
    filled = np.flatnonzero((places := look_up(cells, distinct)) >= 0)
    return ids, np.stack([filled % len(table), codes[places[filled]]])
