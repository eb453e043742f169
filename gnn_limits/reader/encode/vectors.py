"""Cells that hold a vector: a list, or text as DGL, Neo4j, NumPy and pandas write one."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.encode.terms import are_listed_ids
from gnn_limits.reader.numbers import Numbers, gaps
from gnn_limits.reader.table import mask

_NUMBER = r"(?i:[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|[+-]?inf)"
_BETWEEN = r"\s*[,;|]\s*|\s+"
_INSIDE = rf"\s*{_NUMBER}(({_BETWEEN}){_NUMBER})*\s*"
_BRACKETED = rf"\[{_INSIDE}\]|\({_INSIDE}\)|\{{{_INSIDE}\}}"  # (18, 65] is an interval
_BARE = rf"{_NUMBER}(({_BETWEEN}){_NUMBER})+"
_DIGIT_GROUPS = r"^(\+?\d{2,}( \d+)+)?$"
_MARK_OF_A_VECTOR = re.compile(r"[\s,;|\[({]")
_VECTOR_NAME = re.compile(r"(?i)feats?|features|emb|embeddings?|vec|vector")
_REMEDY = "Correct it, or leave the column out with --ignore."
_SAMPLE = 100  # cells that tell whether the whole column is worth a look


def read_vectors(numbers: Numbers, column: int) -> np.ndarray | None:
    """A row for each cell, or ``None`` if the column holds something else.

    An empty cell gets zeros.
    """
    table = numbers.table
    lists = table.columns[column]
    if not pa.types.is_nested(lists.type):
        lists = _split(numbers, column) if pa.types.is_large_string(lists.type) else None
    if lists is None or not _holds_numbers(lists.type) or lists.null_count == len(lists):
        return None
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    usual = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    problem = f"has another length than most, which have {usual} values. {_REMEDY}"
    table.refuse_any((lengths > 0) & (lengths != usual), column, problem)
    if not usual:
        return None
    vectors = np.zeros((len(lists), usual), np.float32)
    values = pc.list_flatten(lists).cast(pa.float32(), safe=False)
    vectors[lengths > 0] = values.to_numpy(zero_copy_only=False).reshape(-1, usual)
    problem = f"has a value that is no finite number. {_REMEDY}"
    table.refuse_any(~np.isfinite(vectors).all(1), column, problem)
    if empty := int((lengths == 0).sum()):
        numbers.notes.append(
            f"{table.label(column)} is empty for {empty:,} nodes, which get zeros."
        )
    return vectors


def _holds_numbers(kind: pa.DataType) -> bool:
    item = getattr(kind, "value_type", pa.null())
    return pa.types.is_integer(item) or pa.types.is_floating(item) or pa.types.is_boolean(item)


def _split(numbers: Numbers, column: int) -> pa.Array | None:
    """A column of text as lists of numbers, if most of its cells are that."""
    cells = numbers.table.text(column)
    sample = cells[:_SAMPLE] if cells[0].as_py() else cells.filter(pc.not_equal(cells, ""))
    if not _MARK_OF_A_VECTOR.search("".join((sample := sample[:_SAMPLE]).to_pylist())):
        return None  # and the full pattern, which is slow to compile, is spared
    if not _are_vectors(_plain(sample)).any():
        return None
    cells = _plain(cells)
    is_vector, is_empty = _are_vectors(cells), gaps(cells)
    if 2 * is_vector.sum() <= (~is_empty).sum() or _reads_otherwise(numbers, column):
        return None
    problem = f"is no vector of numbers, as the others are. {_REMEDY}"
    numbers.table.refuse_any(~(is_vector | is_empty), column, problem)
    inner = pc.utf8_trim(pc.if_else(is_vector, cells, None), "[](){} \t\n")
    return pc.split_pattern_regex(inner, _BETWEEN).cast(pa.large_list(pa.float32()))


def _are_vectors(cells: pa.Array) -> np.ndarray:
    return mask(pc.match_substring_regex(cells, f"^({_BRACKETED}|{_BARE})$"))


def _plain(cells: pa.Array) -> pa.Array:
    """The cells without the types that NumPy prints, as in ``np.float64(0.5)``."""
    return pc.replace_substring_regex(cells, r"np\.\w+\(([^()]*)\)", r"\1")


def _reads_otherwise(numbers: Numbers, column: int) -> bool:
    """Whether cells such as ``1,5`` or ``555 1234`` are single values, or ``3|5`` a list."""
    table = numbers.table
    if are_listed_ids(table.text(column)):
        return True
    if _VECTOR_NAME.fullmatch(table.names[column]) and table.separator == "," != numbers.decimal:
        return False
    has_groups = pc.all(pc.match_substring_regex(table.text(column), _DIGIT_GROUPS)).as_py()
    return has_groups or numbers.are_single(column)
