"""Adjacencies and features that come as matrices: Matrix Market, NumPy and SciPy."""

import io
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import scipy.io
import scipy.sparse as sp

from gnn_limits.reader.contents import check_size, damage
from gnn_limits.reader.edges import Edges
from gnn_limits.reader.table import look_up

Matrix: TypeAlias = np.ndarray | sp.sparray | sp.spmatrix
_BROKEN = ValueError, LookupError, TypeError, OverflowError


def is_matrix(contents: bytes) -> bool:
    return contents[:14].lower().startswith((b"%%matrixmarket", b"\x93numpy")) or (
        contents.startswith(b"PK\x03\x04") and b".npy" in contents[:200]
    )


def read_matrix(name: str, contents: bytes) -> Matrix:
    """An ``.npz`` is SciPy's, or holds ``edge_index``, ``adj_*`` arrays or a single matrix."""
    if contents.startswith(b"%%"):
        with damage(name, "Matrix Market file", *_BROKEN):
            entries = scipy.io.mminfo(io.BytesIO(contents))[2]
        check_size(name, 4 * entries)
        with damage(name, "Matrix Market file", *_BROKEN):
            return scipy.io.mmread(io.BytesIO(contents))
    with damage(name, "NumPy file of a matrix, an edge_index or adj_* arrays", *_BROKEN):
        file = np.load(io.BytesIO(contents), allow_pickle=False)
        if isinstance(file, np.ndarray):
            return file
        if "edge_index" in file:
            source, target = file["edge_index"]
            weights = file.get("edge_weight", np.ones(len(source)))
            count = int(file.get("num_nodes", max(source.max(), target.max()) + 1))
            return sp.coo_array((weights, (source, target)), (count, count))
        if "adj_data" in file:
            parts = file["adj_data"], file["adj_indices"], file["adj_indptr"]
            matrix = sp.csr_array(parts, tuple(file["adj_shape"]))
        elif "format" in file:
            matrix = sp.load_npz(io.BytesIO(contents))
        else:
            (matrix,) = file.values()
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # SciPy trusts stored indices
        return matrix


def row_order(name: str, matrix: Matrix, ids: pa.Array) -> tuple[np.ndarray, str]:
    """The table row of each matrix row, and words for it.

    Ids that count from 0 or from 1 name the matrix's rows. Others take them in the table's order.
    """
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or matrix.shape[0] != len(ids):
        raise ValueError(
            f"{name} holds {matrix.dtype} values of shape {matrix.shape}, but there are "
            f"{len(ids):,} nodes. Give a matrix of real numbers with a row for each node."
        )
    for first in (0, 1):
        order = look_up(pa.array(np.arange(len(ids)) + first).cast(ids.type), ids)
        if (order >= 0).all():
            return order, f"{name}, whose first row is node {first}"
    return np.arange(len(ids)), f"{name}, with rows in the order of the node table"


def matrix_edges(name: str, matrix: Matrix, ids: pa.Array, weighted: bool) -> Edges:
    """Entry ``(i, j)`` is an edge from ``i`` to ``j``, as NetworkX and SciPy have it."""
    order, origin = row_order(name, matrix, ids)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} has shape {matrix.shape}. An adjacency matrix is square.")
    entries = sp.coo_array(matrix)
    weights = entries.data.astype(float) if weighted else (entries.data != 0).astype(float)
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < np.inf)))):
        source, target = (ids[order[end[bad[0]]]].as_py() for end in entries.coords)
        raise ValueError(
            f"{name}: the edge from {source!r} to {target!r} has weight {weights[bad[0]]:g}, which "
            "is negative or not finite. Correct it, or pass --weight none."
        )
    return Edges(order[np.stack(entries.coords)], None if (weights == 1).all() else weights, origin)
