"""Adjacencies and features that come as matrices: Matrix Market, NumPy and SciPy."""

import io
import itertools
import re
import warnings
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import scipy
import scipy.sparse as sp

from gnn_limits.reader.formats.contents import check_size, damage
from gnn_limits.reader.table import look_up
from gnn_limits.runtime.text import listing

Matrix: TypeAlias = np.ndarray | sp.sparray | sp.spmatrix
_BROKEN = ValueError, OverflowError
_SIZE_LINE = re.compile(r"(?:\s*%.*\n)*?(\s*%?[ \t]*)((\d+)[ \t]+\3[ \t]+(\d+))[ \t]*\n\s*(\d.*)")
_ARRAYS = {
    "edges": ("edge_index", "edges", "adj", "adj_matrix", "adjacency"),
    "features": ("x", "features", "node_features", "node_feat", "feat", "attr", "attr_matrix"),
}


class EdgeIndex(NamedTuple):
    """An adjacency that does not say how many nodes follow the last one with an edge."""

    least: sp.coo_array


def of_size(matrix: Matrix | EdgeIndex, nodes: int) -> Matrix:
    """The matrix. An ``EdgeIndex`` becomes one of at least so many nodes."""
    if not isinstance(matrix, EdgeIndex):
        return matrix
    size = max(nodes, matrix.least.shape[0])
    return sp.coo_array((matrix.least.data, matrix.least.coords), (size, size))


def as_matrix_market(text: str, has_suffix: bool) -> str | None:
    """The text as SciPy wants it if it is Matrix Market, and otherwise ``None``.

    Network Repository's banners have one ``%`` or are missing, and the size may be commented out.
    A file with neither banner nor suffix counts only if it cannot be an edge list.
    """
    banner = re.match(r"(?i)\s*%+ ?MatrixMarket(.*\n)", text)
    size = _SIZE_LINE.match(text)
    if size and not (banner or has_suffix or ("%" not in size[1] and len(size[5].split()) == 2)):
        return None
    if size and int(size[4]) == sum(1 for _ in re.finditer(r"\S.*", text[size.end(2) :])):
        field = "pattern" if len(size[5].split()) == 2 else "real"
        kind = banner[1] if banner else f" matrix coordinate {field} general\n"
        return f"%%MatrixMarket{kind}{text[size.start(2) :]}"
    return banner and "%%MatrixMarket" + text[banner.start(1) :]


def read_matrix_market(name: str, text: str) -> Matrix:
    contents = re.sub(r"(?<=[\d.])[dD](?=[+-]?\d)", "e", text).encode()  # as Fortran writes 2.5D+01
    with damage(name, "Matrix Market file", *_BROKEN):
        entries = scipy.io.mminfo(io.BytesIO(contents))[2]
    check_size(name, 4 * entries)
    with damage(name, "Matrix Market file", *_BROKEN):
        return scipy.io.mmread(io.BytesIO(contents))


def read_arrays(name: str, contents: bytes, role: str, chosen: str | None) -> Matrix | EdgeIndex:
    """The "edges" or the "features" in an ``.npy`` or ``.npz`` file, or the ``chosen`` array."""
    with damage(name, "NumPy file of numbers", *_BROKEN):
        file = np.load(io.BytesIO(contents), allow_pickle=False)
        if isinstance(file, np.ndarray):
            return _as_edges(file, {}, "") if role == "edges" else file
        if "format" in file and "data" in file:
            return _checked(sp.load_npz(io.BytesIO(contents)))
    names = list(dict.fromkeys(re.sub(r"[._](data|indices|indptr|shape)$", "", k) for k in file))
    others = set(itertools.chain(*_ARRAYS.values())) - set(_ARRAYS[role])
    found = [n for n in ([chosen] if chosen else _ARRAYS[role]) if n in names]
    if not found and not chosen and len(names) == 1 and names[0] not in others:
        found = names
    if not found:
        raise ValueError(
            f"{name} has the arrays: {listing(names)}. Name the one with the {role}, as in "
            f"{name}::ARRAY."
        )
    with damage(name, "NumPy file of numbers", *_BROKEN):
        if found[0] in file:
            return _as_edges(file[found[0]], file, found[0]) if role == "edges" else file[found[0]]
        joint = "_" if f"{found[0]}_data" in file else "."
        data, indices, starts, shape = (
            file[found[0] + joint + part] for part in ("data", "indices", "indptr", "shape")
        )
        return _checked(sp.csr_array((data, indices, starts), tuple(shape)))


def _as_edges(array: np.ndarray, file: Any, name: str) -> Matrix | EdgeIndex:
    """The array as an adjacency. Two rows or columns of node numbers are a list of edges."""
    is_list = array.ndim == 2 and 2 in array.shape and array.dtype.kind in "iu"
    if not is_list or (array.shape == (2, 2) and name not in ("edge_index", "edges")):
        return array
    pairs = array if len(array) == 2 and not (name == "edges" and array.shape[1] == 2) else array.T
    stored = {key: file[key] for key in ("edge_weight", "edge_attr", "edge_type") if key in file}
    weights = stored.pop("edge_weight", None)
    if weights is None:
        values = stored.get("edge_attr")  # PyG's are weights if they are one real number each
        is_weights = values is not None and values.ndim == 1 and values.dtype.kind == "f"
        weights = stored.pop("edge_attr") if is_weights else np.ones(pairs.shape[1])
    if stored:
        warnings.warn(
            f"The file's {' and '.join(stored)} cannot be used. Give the edges as a table, and "
            "name a column with --weight or --edge-type.",
            stacklevel=1,
        )
    count = int(file["num_nodes"] if "num_nodes" in file else pairs.max(initial=0) + 1)
    matrix = sp.coo_array((weights, tuple(pairs)), (count, count))
    return matrix if "num_nodes" in file else EdgeIndex(matrix)


def _checked(matrix: Any) -> Matrix:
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
