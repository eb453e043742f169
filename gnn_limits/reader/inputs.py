"""Telling what kind of thing a user passed, and reading it accordingly."""

import os
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from gnn_limits.graph.features import Features
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.reader import graphs, matrices
from gnn_limits.reader.contents import decode, read_bytes
from gnn_limits.reader.edges import (
    Edges,
    comment_pattern,
    end_columns,
    locate_edges,
    read_edge_list,
)
from gnn_limits.reader.features import Block, read_feature_lists
from gnn_limits.reader.formats import from_frame, read_table
from gnn_limits.reader.ids import check_node_count
from gnn_limits.reader.table import Locate, Start, Table, filled, key


class Opened(NamedTuple):
    """A graph, a matrix, a data frame, or the bytes of a file that holds none of these."""

    name: str
    value: Any
    sheet: str | None = None


def opened(source: Any, what: str) -> Opened:
    if not isinstance(source, str | os.PathLike):
        if isinstance(source, torch.Tensor):
            x = Features.read(source, torch.empty(0)).x
            source = x.csr if isinstance(x, Sparse) else x.detach().numpy()
        if not isinstance(source, pd.DataFrame | nx.Graph | Data | matrices.Matrix):
            raise TypeError(
                f"{what} cannot be a {type(source).__name__}. Pass a path, a DataFrame, a matrix, "
                "a NetworkX graph or a PyG Data."
            )
        return Opened(f"the {what}", source)
    name, _, sheet = os.fspath(source).partition("::")
    contents = read_bytes(Path(name).expanduser())
    if matrices.is_matrix(contents):
        return Opened(name, matrices.read_matrix(name, contents))
    if graphs.is_graphml(contents):
        return Opened(name, graphs.read_graphml(name, contents))
    return Opened(name, contents, sheet or None)


def _locate_header(wanted: str | None, rows: list[list[str]]) -> Start:
    """The fullest row that names the column ``wanted``, or else the first row that is as wide."""
    named = [i for i, row in enumerate(rows) if wanted and key(wanted) in map(key, row)]
    if named and filled(rows[best := max(named, key=lambda i: filled(rows[i]))]) > 1:
        return Start(best, True, True)
    most = max(map(filled, rows))
    return Start(next(i for i, row in enumerate(rows) if 2 * filled(row) > most), True, False)


@dataclass
class Reader:
    """Reads the parts of one graph, and collects ``notes`` on what it had to decide."""

    encoding: str | None
    decimal: str | None
    notes: list[str] = field(default_factory=list)

    def _table(self, source: Opened, locate: Locate, comment: str | None = None) -> Table:
        if isinstance(source.value, pd.DataFrame):
            return from_frame(source.name, source.value)
        return read_table(
            *source, locate, comment=comment, encoding=self.encoding, notes=self.notes
        )

    def _edge_table(self, source: Opened, ids: pa.Array | None) -> Table:
        if isinstance(source.value, nx.Graph):
            return graphs.networkx_edges(source.name, source.value)
        return self._table(source, partial(locate_edges, ids), comment_pattern(ids))

    def nodes(self, source: Opened, wanted: str | None, from_edges: bool) -> Table:
        """The node table. With ``from_edges``, the one that the edges imply."""
        if isinstance(source.value, Data):
            return graphs.pyg_nodes(source.value)
        if isinstance(source.value, nx.Graph):
            return graphs.networkx_nodes(source.name, source.value)
        if isinstance(source.value, matrices.Matrix):
            if not from_edges:
                raise ValueError(f"{source.name} is a matrix, not a table. Pass it as --features.")
            check_node_count(source.name, count := source.value.shape[0])
            return Table(source.name, ["node"], [pa.array(np.arange(count))])
        if not from_edges:
            return self._table(source, partial(_locate_header, wanted))
        table = self._edge_table(source, None)
        ids = pc.unique(pa.concat_arrays([table.text(end) for end in end_columns(table)]))
        return Table(source.name, ["node"], [ids.filter(pc.not_equal(ids, ""))])

    def edges(self, source: Opened, ids: pa.Array, id_origin: str, weight: str | None) -> Edges:
        value = (
            graphs.pyg_adjacency(source.value) if isinstance(source.value, Data) else source.value
        )
        if isinstance(value, matrices.Matrix):
            return matrices.matrix_edges(source.name, value, ids, weight != "none")
        edges = read_edge_list(self._edge_table(source, ids), ids, id_origin, weight, self.decimal)
        undirected = isinstance(value, nx.Graph) and not value.is_directed()
        return replace(edges, undirected=True) if undirected else edges

    def features(self, source: Opened, ids: pa.Array) -> tuple[Block, str]:
        """A row per node, and words for the summary."""
        if isinstance(source.value, bytes):
            text = decode(source.name, source.value, self.encoding, self.notes)
            return read_feature_lists(source.name, text, ids, self.notes), source.name
        if not isinstance(source.value, matrices.Matrix):
            raise ValueError(
                f"{source.name} must be JSON or a matrix. Columns go in the node table."
            )
        order, origin = matrices.row_order(source.name, source.value, ids)
        matrix = sp.csr_array(source.value) if sp.issparse(source.value) else source.value
        return matrix[np.argsort(order)], origin
