"""The ways to name a graph's nodes: by rows, masks, text, pandas' objects and NetworkX's nodes."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from gnn_limits.runtime.text import key
from gnn_limits.schema.columns import places_of
from gnn_limits.schema.schema import Schema


def rows_named(names: Schema, nodes: Any, is_strict: bool = False) -> np.ndarray:
    """``Schema.rows_of``, for pandas' objects and NetworkX's nodes too.

    In what pandas has a name for, integers are ids. Elsewhere they are rows. Where they are other
    nodes' ids as well, they are refused in pandas' objects, and in all if it ``is_strict``.
    """
    nodes = _id_column(nodes, names) if isinstance(nodes, pd.DataFrame) else nodes
    if nodes is None or isinstance(nodes, str | slice | Tensor):
        return names.rows_of(nodes)
    values = _flat(nodes, as_text=names.has_ids)
    is_in_doubt = names.has_ids and not names.integer_ids and values.dtype.kind in "iu"
    if not (is_in_doubt and (is_strict or isinstance(nodes, pd.Series | pd.Index))):
        return names.rows_of(values)
    as_ids = places_of(values.astype(str).ravel(), names.nodes)
    if getattr(nodes, "name", None) and (as_ids >= 0).any():
        return names.rows_of(values.astype(str))
    if (as_ids != values.ravel())[as_ids >= 0].any():
        raise ValueError(
            "These integers may be the nodes' rows or their ids, which differ. Pass ids as text or "
            "in a named column, or rows as a tensor."
        )
    return names.rows_of(values)


def has_features(frame: pd.DataFrame, names: Schema) -> bool:
    """Whether any of the frame's columns is one that the graph's features were made from."""
    return bool({key(str(name)) for name in frame} & {key(own.name) for own in names.columns})


def _id_column(frame: pd.DataFrame, names: Schema) -> pd.Series | pd.Index:
    """A frame's only column, or the one that had the graph's ids, or else its index."""
    is_alone = frame.shape[1] == 1 and not has_features(frame, names)
    return frame.get(frame.columns[0] if is_alone else names.id_column, frame.index)


def _flat(nodes: Any, as_text: bool) -> np.ndarray:
    """The nodes in an array. With ``as_text``, those that are no numbers become text."""
    if getattr(nodes, "shape", ())[1:] == (1,):
        return np.asarray(nodes)[:, 0]
    if isinstance(nodes, np.ndarray) or not hasattr(nodes, "__iter__"):
        return np.asarray(nodes)
    listed = list(nodes)
    are_numbers = not listed or isinstance(listed[0], int | float | np.number | np.bool_ | Tensor)
    return np.asarray(list(map(str, listed)) if as_text and not are_numbers else listed)
