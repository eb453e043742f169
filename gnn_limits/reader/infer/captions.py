"""The column by which a reader knows an example better than by its id, such as a film's title."""

from collections.abc import Iterable

import pandas as pd
import pyarrow as pa

from gnn_limits.reader.table import Table
from gnn_limits.runtime.text import key

_WORDS = "name", "title"


def read_captions(
    table: Table, id_column: int, free: Iterable[int], smiles: str | None
) -> pd.DataFrame | None:
    """Any column of names among the ``free`` ones, and any SMILES, by each example's id.

    Names are in the most varied column of text whose header ends in "name" or "title". Over half of
    its cells have to differ.
    """
    headed = (c for c in free if key(table.names[c]).endswith(_WORDS) and c != id_column)
    texts = [c for c in headed if pa.types.is_large_string(table.columns[c].type)]
    varied = [c for c in texts if 2 * table.count_distinct(c) > len(table)]
    columns = sorted(varied, key=table.count_distinct)[-1:]
    columns += [table.find(smiles, "--smiles")] if smiles else []
    if not columns:
        return None
    cells = {table.label(column): table.text(column).to_pandas() for column in columns}
    return pd.DataFrame(cells).set_axis(table.text(id_column).to_pandas())
