"""A table from a data frame or a Parquet file."""

import contextlib
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from gnn_limits.reader.formats.contents import check_size, damage
from gnn_limits.reader.table import Table


def from_frame(name: str, frame: pd.DataFrame) -> Table:
    """The frame as a table. An index of the user's own becomes the first column."""
    names, index = list(map(str, frame.columns)), frame.index
    if any(index.names) or not index.equals(pd.RangeIndex(len(frame))):
        levels = [i for i, level in enumerate(index.names) if level is None or level not in frame]
        names = [*(str(index.names[i] or "") for i in levels), *names]
        frame = frame.reset_index(levels, allow_duplicates=True) if levels else frame

    def column(values: pd.Series) -> pa.Array:
        if isinstance(values.dtype, pd.SparseDtype | pd.CategoricalDtype):
            values = pd.Series(values.astype(object).tolist())
        if values.dtype == object and hasattr(next(iter(values.dropna()), None), "detach"):
            values = values.map(lambda cell: np.asarray(cell.detach()), na_action="ignore")
        if not isinstance(values.dtype, pd.IntervalDtype):
            with contextlib.suppress(pa.ArrowException, OverflowError):  # mixed types
                return pa.array(values, from_pandas=True)
        return pa.array(values.astype(object).map(str, na_action="ignore"), from_pandas=True)

    columns = [column(values) for _, values in frame.items()]
    return Table(name, names, columns).tidied()


def read_parquet(name: str, contents: bytes) -> Table:
    with damage(name, "Parquet file", pa.ArrowException, OSError):
        file = pyarrow.parquet.ParquetFile(io.BytesIO(contents))
        about = file.metadata
        unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_size(name, max(unpacked, 4 * about.num_rows * about.num_columns))
        table = file.read()
    # pandas has no type for a view of strings.
    fields = [f.with_type(pa.string()) if f.type == pa.string_view() else f for f in table.schema]
    table = table.cast(pa.schema(fields, table.schema.metadata))
    return from_frame(name, table.to_pandas(types_mapper=pd.ArrowDtype))
