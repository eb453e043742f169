"""Features that come in a file of their own: JSON by id, or a matrix."""

import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from gnn_limits.reader.formats.contents import damage
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.table import Table, look_up
from gnn_limits.schema.columns import Block

MOST_FEATURES = 10**8


class FeatureFile(NamedTuple):
    """A row per node, words for the summary, and whether the file listed the indices of ones."""

    block: Block
    origin: str
    indexed: bool = False


def read_feature_lists(name: str, text: str, ids: pa.Array, notes: list[str]) -> FeatureFile:
    """JSON that maps each id to its vector or, as MUSAE's, to the indices of its ones."""
    with damage(name, "JSON", ValueError, RecursionError):
        pairs = json.loads(text, object_pairs_hook=tuple)
    if not isinstance(pairs, tuple):
        raise ValueError(f'{name} must map ids to feature indices, as in {{"a": [0, 7]}}.')
    rows = look_up(pa.array([node.strip() for node, _ in pairs], ids.type), ids)
    repeats = np.bincount(rows[rows >= 0], minlength=len(ids))
    for (node, _), row in zip(pairs, rows, strict=True):
        if row < 0 or repeats[row] > 1:
            problem = "is not in the node table" if row < 0 else "is repeated"
            raise ValueError(f"{name}: the id {node!r} {problem}. Correct it, or remove it.")
    if absent := int((repeats == 0).sum()):
        notes.append(f"{name} lists no features for {absent:,} nodes, which get zeros.")
    lists = [values for _, values in pairs]
    if _are_vectors(lists):
        vectors = np.zeros((len(ids), len(lists[0])), np.float32)
        vectors[rows] = lists
        return FeatureFile(vectors, f"{name}, as vectors")
    for node, indices in pairs:
        if not isinstance(indices, list) or not all(
            type(i) is int and 0 <= i < MOST_FEATURES for i in indices
        ):
            raise ValueError(
                f"{name}: {node!r} has {str(indices)[:60]}. Give it a list of feature indices, "
                f"each a whole number from 0 to {MOST_FEATURES - 1:,}, or give all nodes vectors "
                "of one length."
            )
    columns = np.array([i for indices in lists for i in indices], np.int64)
    owners = np.repeat(rows, list(map(len, lists)))
    shape = len(ids), columns.max(initial=0) + 1
    ones = sp.csr_array((np.ones(len(columns)), (owners, columns)), shape).sign()
    return FeatureFile(ones, name, indexed=True)


def _are_vectors(lists: list[Any]) -> bool:
    """Whether they have one length, and hold real numbers or more 0s and 1s than indices could."""
    if not all(isinstance(values, list) for values in lists) or len(set(map(len, lists))) != 1:
        return False
    kinds = {type(value) for values in lists for value in values}
    if kinds == {int}:
        return len(lists[0]) > 2 and all(set(values) <= {0, 1} for values in lists)
    return float in kinds and kinds <= {int, float}


def table_as_matrix(table: Table, decimal: str | None) -> np.ndarray:
    """A table of nothing but numbers, as OGB has its features."""
    remedy = (
        "--features takes a matrix of numbers without a header or ids. Give a table that has "
        "those as --nodes."
    )
    numbers = Numbers(table, decimal or (None if table.separator == ";" else "."), ())
    matrix = np.empty((len(table), len(table.names)), np.float32)
    for column in range(len(table.names)):
        matrix[:, column] = values = numbers.strict(column, remedy)
        table.refuse_any(np.isnan(values), column, f"is no number. {remedy}")
    first = np.sort(matrix[:, 0])
    if len(first) > 2 and first[0] in (0, 1) and (np.diff(first) == 1).all():
        table.refuse(0, 0, f"seems to be an id, as that column counts the nodes. {remedy}")
    return matrix
