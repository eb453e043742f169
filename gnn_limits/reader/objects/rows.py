"""The rows of one table, from a frame, an array or a sparse matrix."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from sklearn.utils import check_array
from torch_geometric.data import Data

from gnn_limits.graph.features import feature_tensor
from gnn_limits.reader.objects.labels import ID, Given, Labelled
from gnn_limits.reader.objects.nodes import labelled_nodes
from gnn_limits.reader.read_tables import read_tables
from gnn_limits.schema.schema import Schema

_IN_A_FRAME = "In a frame, the type 'category' stands for --categorical, and dropping for --ignore."


def as_table(rows: Any) -> pd.DataFrame | sp.csr_array:
    """A frame or a sparse matrix as such, and any other table as a frame of ``x0``, ``x1``, …"""
    if isinstance(rows, pd.DataFrame):
        return rows
    if hasattr(rows, "to_pandas"):  # from Polars or Arrow
        return rows.to_pandas()
    rows = rows.numpy(force=True) if isinstance(rows, torch.Tensor) else rows
    if sp.issparse(rows):
        return sp.csr_array(check_array(rows, accept_sparse="csr"))
    values = check_array(rows, dtype=None, ensure_all_finite=False)
    return pd.DataFrame(values).infer_objects().add_prefix("x")


def is_table(rows: Any) -> bool:
    """Whether it has rows and columns, or is at least no list of ids and no mask."""
    if hasattr(rows, "shape"):
        return len(rows.shape) == 2 or (isinstance(rows, np.ndarray) and rows.dtype.kind == "f")
    return np.asarray(rows, object).ndim == 2


def read_rows(
    table: pd.DataFrame | sp.csr_array, y: Any, task: str | None, like: Schema | None = None
) -> Given:
    """The table as ``read_tables`` reads it, or for a model that is ``like`` this.

    A sparse matrix, and any later table for its model, holds the features as they are.
    """
    if (count := table.shape[0]) < 2 and y is not None:
        raise ValueError(f"A fit needs several rows, and this has {count} sample. Give more.")
    if like and not like.linkage:
        table = sp.csr_array(check_array(table, accept_sparse="csr"))
    if sp.issparse(table) and not (like and like.linkage):
        data = Data(feature_tensor(table), torch.empty(2, 0, dtype=torch.int64))
        data = data if y is None else labelled_nodes(data, None, y, task, like)
        return Given(data, width=table.shape[1])
    frame = as_table(table.toarray()) if sp.issparse(table) else table
    rows = Labelled.of(frame, y, task, like)
    if like and like.id_column in frame.index.names:
        rows.frame[like.id_column] = frame.index.get_level_values(like.id_column)
    columns = () if like else rows.frame.items()
    codes = [name for name, own in columns if name not in rows.targets and _holds_codes(own)]
    try:
        data = read_tables(rows.frame, id=ID, like=like, categorical=codes, **rows.options)
    except ValueError as error:
        if "--categorical" in str(error) or "--ignore" in str(error):
            raise ValueError(f"{error} {_IN_A_FRAME}") from None
        raise
    for words in data.giveaways:
        warnings.warn(words.partition(", leave")[0] + ", drop that from the table.", stacklevel=3)
    return replace(rows.finished(data), width=frame.shape[1])


def _holds_codes(column: pd.Series) -> bool:
    """Whether its type says that it has categories, though some of their texts are numbers."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return False
    texts = pd.Series([own for own in column.cat.categories if isinstance(own, str)], dtype=object)
    return bool(pd.to_numeric(texts, errors="coerce").notna().any())
