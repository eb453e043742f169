"""The nodes, the edges and the features of one graph, whatever each of them came as."""

from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from torch_geometric.data import Data

from gnn_limits.reader.encode import edges as edge_lists
from gnn_limits.reader.encode.edges import Edges
from gnn_limits.reader.encode.feature_files import FeatureFile, read_feature_lists, table_as_matrix
from gnn_limits.reader.formats import graphs, matrices, pyg_data
from gnn_limits.reader.formats.contents import check_node_count
from gnn_limits.reader.formats.opening import Opened, opened
from gnn_limits.reader.infer import exports, headers
from gnn_limits.reader.infer.ends import Ends, end_columns, refuse_two_kinds
from gnn_limits.reader.options import Options
from gnn_limits.reader.table import Table, filled, look_up


def open_input(source: Any, role: str, options: Options) -> Opened:
    """The contents of the input in this ``role``. A table of "features" becomes a matrix."""
    found = opened(source, role, options.encoding, options.notes)
    if role != "features" or found.is_json or not isinstance(found.value, str | bytes):
        return found
    if not isinstance(rows := found.rows("# ", options.separator), Table):
        rows = rows.table(next(i for i, row in enumerate(rows.head) if filled(row)), False)
    return Opened(found.name, table_as_matrix(rows, options.decimal))


def node_table(source: Opened, options: Options, has_column: str | None = None) -> Table:
    """The table that was given, or that a graph has. ``has_column`` helps to find its header."""
    if isinstance(source.value, Data):
        return pyg_data.pyg_nodes(source.value)
    if isinstance(source.value, nx.Graph):
        return graphs.networkx_nodes(source.name, source.value)
    if isinstance(source.value, matrices.Matrix | matrices.EdgeIndex):
        raise ValueError(f"{source.name} is a matrix, not a table. Pass it as --features.")
    if not isinstance(table := source.rows(None, options.separator), Table):
        table = headers.node_table(table, has_column or options.target_name, options.node_header)
    if not table.has_header and options.node_header is None:
        options.notes.append(f"{source.name} seems to have no header (see --node-header).")
    return exports.as_node_table(table)


def feature_file(source: Opened, ids: pa.Array, options: Options) -> FeatureFile:
    """The features that ``open_input`` found, with a row for each of the nodes ``ids``."""
    if isinstance(source.value, str):
        return read_feature_lists(source.name, source.value, ids, options.notes)
    if not isinstance(source.value, matrices.Matrix):
        raise ValueError(f"{source.name} must be JSON or a matrix. Columns go in the node table.")
    order, origin = matrices.row_order(source.name, source.value, ids)
    matrix = sp.csr_array(source.value) if sp.issparse(source.value) else source.value
    return FeatureFile(matrix[np.argsort(order)], origin)


class EdgeInput:
    """What was passed as the edges: a list, a matrix, or a graph that brings its own nodes."""

    def __init__(self, source: Opened, options: Options) -> None:
        self.source, self.options = source, options
        self._listed: tuple[Table, Ends] | None = None  # the list, if the nodes came from it

    @property
    def is_table(self) -> bool:
        return isinstance(self.source.value, str | bytes | pd.DataFrame)

    def implied_nodes(self, features: Opened | None) -> Table:
        """The node table where none was given. A matrix of features may add nodes without edges."""
        name, value, _ = self.source
        if isinstance(value, Data | nx.Graph):
            return node_table(self.source, self.options)
        rows = getattr(features and features.value, "shape", [0])[0]
        if not self.is_table:
            return _numbered(name, matrices.of_size(value, rows).shape[0])
        if exports.holds_nodes_and_edges(whole := self.table(None)):
            return exports.as_node_table(whole)
        self._listed = self.with_ends(whole, None)
        if not len(ids := edge_lists.nodes_named(*self._listed)):
            raise ValueError(f"{name} has no edges. Check that it was saved whole.")
        if len(ids) < rows and (look_up(ids, _numbered("", rows).text(0)) >= 0).all():
            if pc.index(ids, "0").as_py() < 0:
                self.options.notes.append("The nodes count from 0, although no edge has node 0.")
            return _numbered(name, rows)
        return Table(name, ["node"], [ids])

    def between(self, ids: pa.Array, id_origin: str) -> Edges:
        """The edges between the nodes ``ids``, which came from ``id_origin``."""
        (name, value, _), options = self.source, self.options
        if not (self.is_table or isinstance(value, nx.Graph)):
            matrix = pyg_data.pyg_adjacency(value) if isinstance(value, Data) else value
            return edge_lists.matrix_edges(name, matrices.of_size(matrix, len(ids)), ids, options)
        table, ends = self._listed or self.with_ends(self.table(ids), ids)
        if options.edge_header is None and headers.may_be_numbered_header(table):
            options.notes.append(
                f"The first row of {name} was read as an edge. If it is a header, pass "
                "--edge-header yes."
            )
        edges = edge_lists.listed_edges(table, ends, ids, id_origin, options)
        is_undirected = isinstance(value, nx.Graph) and not value.is_directed()
        return replace(edges, undirected=True) if is_undirected else edges

    def join(self, ids: pa.Array) -> bool:
        """Whether every edge joins two of these ids."""
        plain = replace(self.options, weight="none", edge_type=None, like=None)
        try:
            EdgeInput(self.source, plain).between(ids, "")
        except ValueError:
            return False
        return True

    def table(self, ids: pa.Array | None) -> Table:
        """All rows of the list, under its header if it has one."""
        name, value, _ = self.source
        if isinstance(value, nx.Graph):
            graph = graphs.called_as(value, set(ids.to_pylist() if ids else ()))
            return graphs.networkx_edges(name, graph)
        rows = self.source.rows(headers.comment_pattern(ids), self.options.separator)
        if isinstance(rows, Table):
            return rows
        return headers.edge_table(rows, ids, self.options.edge_header)

    def with_ends(self, whole: Table, ids: pa.Array | None) -> tuple[Table, Ends]:
        """The rows of ``whole`` that are edges, and the columns of their ends."""
        table = exports.as_edge_list(whole)
        if not len(table) and ids is not None:
            return table, (0, 0)
        named, usual = self.options.ends, self.options.usual_ends
        if named is None and usual and all(table.search(name) is not None for name in usual):
            named = usual
        exports.refuse_shared_ids(table, ends := end_columns(table, ids, named))
        if self.options.bipartite:
            return edge_lists.with_sides(table, ends, self.options), ends
        if named is None and len(table):
            text = self.source.value if isinstance(self.source.value, str) else ""
            refuse_two_kinds(table, ends, is_declared=text.startswith("% bip"))
        return table, ends


def _numbered(name: str, count: int) -> Table:
    check_node_count(name, count)
    return Table(name, ["node"], [pa.array(np.arange(count))])
