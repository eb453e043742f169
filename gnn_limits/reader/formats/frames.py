"""A table from a data frame or a Parquet file."""

import contextlib
import io
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from gnn_limits.reader.formats.contents import check_size, damage
from gnn_limits.reader.table import Table, check_width


def from_frame(
    name: str, frame: pd.DataFrame, categories: Collection[str] = (), keeps_rows: bool = False
) -> Table:
    """The frame as a table. An index of the user's own becomes the first column.

    ``categories`` names the columns whose numbers are categories, beside pandas' typed ones.
    Empty rows are dropped, unless it ``keeps_rows``.
    """
    check_width(name, frame.shape[1])
    values = {str(key): kind.categories for key, kind in frame.dtypes.items() if kind == "category"}
    typed = [key for key in values if not pd.api.types.is_string_dtype(values[key])]
    names, index = list(map(str, frame.columns)), frame.index
    if any(index.names) or not index.equals(pd.RangeIndex(len(frame))):
        levels = [i for i, level in enumerate(index.names) if level is None or level not in frame]
        names = [*(str(index.names[i] or "") for i in levels), *names]
        frame = frame.reset_index(levels, allow_duplicates=True) if levels else frame

    def column(values: pd.Series) -> pa.Array:
        if isinstance(values.dtype, pd.SparseDtype | pd.CategoricalDtype):
            values = pd.Series(values.astype(object).tolist())
        if pd.api.types.infer_dtype(values) == "timedelta" or values.dtype.kind == "m":
            values = pd.to_timedelta(values).dt.total_seconds()
        if values.dtype == object and hasattr(next(iter(values.dropna()), None), "detach"):
            values = values.map(lambda cell: np.asarray(cell.detach()), na_action="ignore")
        if _holds_lists_of_text(values):
            values = values.astype(object).map(
                lambda cell: "|".join(map(str, cell)), na_action="ignore"
            )
        if isinstance(values.dtype, pd.PeriodDtype):
            values = values.dt.start_time
        if not isinstance(values.dtype, pd.IntervalDtype):
            with contextlib.suppress(pa.ArrowException, OverflowError):  # mixed types
                return pa.array(values, from_pandas=True)
        return pa.array(values.astype(object).map(str, na_action="ignore"), from_pandas=True)

    columns = [column(values) for _, values in frame.items()]
    return Table(name, names, columns, categories=[*categories, *typed]).tidied(keeps_rows)


def _holds_lists_of_text(values: pd.Series) -> bool:
    cells = list(values.dropna().head(200)) if values.dtype.kind == "O" else []
    are_lists = all(isinstance(cell, list | tuple | set | np.ndarray) for cell in cells)
    return are_lists and any(
        isinstance(item, str) for cell in cells for item in np.ravel(list(cell))
    )


def read_parquet(name: str, contents: bytes) -> Table:
    with damage(name, "Parquet file", pa.ArrowException, OSError):
        file = pyarrow.parquet.ParquetFile(io.BytesIO(contents))
        about = file.metadata
        check_width(name, len(file.schema_arrow))
        unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_size(name, max(unpacked, 4 * about.num_rows * about.num_columns))
        table = file.read()
    # pandas has no type for a view of strings.
    fields = [f.with_type(pa.string()) if f.type == pa.string_view() else f for f in table.schema]
    table = table.cast(pa.schema(fields, table.schema.metadata))
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    categories = [str(each["name"]) for each in described if each["pandas_type"] == "categorical"]
    words = {f.name for f in table.schema if pa.types.is_dictionary(f.type)}  # which are text
    categories = [column for column in categories if column not in words]
    return from_frame(name, table.to_pandas(types_mapper=pd.ArrowDtype), categories)
