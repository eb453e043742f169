"""What an estimator remembers of the object that it was given, beyond the model of it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.types import is_list_like
from torch import Tensor

from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.reader.objects.ids import rows_named
from gnn_limits.reader.objects.labels import Given
from gnn_limits.reader.objects.rows import as_table
from gnn_limits.reader.sets.members import LeftOut
from gnn_limits.schema.schema import Schema


@dataclass(frozen=True, eq=False)
class Input:
    """The rows and the columns of a user's object. A model's file does not hold them.

    Attributes:
        index: Its own index, if it has one.
        left_out: Its rows that gave no example, if any.
        width, columns: The number of a table's columns but the targets, and a frame's names.
    """

    index: pd.Index | None = None
    left_out: LeftOut | None = None
    width: int = 0
    columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, given: Given, source: Any) -> Self:
        """The input that was read as ``given``. If its ``source`` is a frame, that has names."""
        own = cls().followed_by(given)
        if not isinstance(source, pd.DataFrame):
            return replace(own, width=given.width)
        targets = Schema.of(given.data).target_columns
        columns = tuple(name for name in map(str, source) if name not in targets)
        return replace(own, width=len(columns), columns=columns)

    def followed_by(self, given: Given) -> Self:
        """The input with the same columns, and the rows of ``given``."""
        left_out = given.data.get("left_out")
        has_gaps = left_out and left_out.rows
        return replace(self, index=given.index, left_out=left_out if has_gaps else None)

    def as_fitted(self, rows: Any) -> pd.DataFrame | sp.csr_array:
        """Further rows as a table. Where either has no names, the columns go by their position."""
        table = as_table(rows)
        if not self.width or (self.columns and isinstance(rows, pd.DataFrame)):
            return table
        if table.shape[1] != self.width:
            raise ValueError(
                f"X has {table.shape[1]} features, but NodeGP is expecting {self.width} features "
                "as input. Give it the columns that it was fitted to."
            )
        names = self.columns or [f"x{k}" for k in range(self.width)]
        return table if sp.issparse(table) else table.set_axis(list(names), axis=1)

    def ids(self, schema: Schema, rows: np.ndarray) -> pd.Index:
        """What the user calls the examples in these rows of the schema."""
        if self.index is None:
            return schema.index(rows)
        return (self.index.delete(self.left_out.rows) if self.left_out else self.index)[rows]

    def rows(self, schema: Schema, ids: Any, is_strict: bool = False) -> np.ndarray:
        """The inverse of ``ids``. What is not in the own index goes by ``rows_named``."""
        if self.index is None or (keys := self._as_keys(ids)) is None:
            return rows_named(schema, ids, is_strict)
        known = self.ids(schema, np.arange(len(schema.nodes)))
        rows, lacking = known.get_indexer_non_unique(keys)
        if len(rows) > len(keys) or (len(lacking) and not known.is_unique):
            raise ValueError(
                "The index repeats, so these ids do not name one row each. Fit to a frame with "
                "distinct ids, or pass a mask."
            )
        return rows_named(schema, ids, is_strict) if len(lacking) else rows.astype(np.int64)

    def _as_keys(self, ids: Any) -> pd.Index | None:
        """One or several labels of an index, unless this is a mask or holds rows."""
        assert self.index is not None
        if isinstance(ids, Tensor | slice | pd.DataFrame | None) or getattr(ids, "ndim", 1) > 1:
            return None
        is_one = not is_list_like(ids) or (isinstance(ids, tuple) and ids in self.index)
        keys = [ids] if is_one else list(ids)
        if not keys or isinstance(keys[0], bool | np.bool_ | Tensor):
            return None
        return pd.Index(keys, tupleize_cols=isinstance(self.index, pd.MultiIndex))

    def wants_frames(self, schema: Schema, as_frame: bool | None) -> bool:
        """``as_frame``, or by default whether the user knows the examples by their ids."""
        return (self.index is not None or schema.integer_ids) if as_frame is None else as_frame

    def is_mask_with_gaps(self, ids: Any) -> bool:
        """Whether this is a mask over all of its rows, of which some were left out."""
        if not self.left_out or self.index is None or isinstance(ids, slice | None):
            return False
        return np.shape(ids) == self.index.shape and np.asarray(ids).dtype == bool

    def with_gaps(self, prediction: Prediction) -> Prediction:
        """The prediction for all examples, with a gap for each row that was left out."""
        if not (left_out := self.left_out):
            return prediction
        prediction = prediction.with_gaps(left_out.rows, left_out.ids, left_out.reasons)
        return prediction if self.index is None else prediction.indexed(self.index)
