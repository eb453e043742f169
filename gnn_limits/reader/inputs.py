"""The nodes, the edges and the features of one graph, whatever each of them came as."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from torch_geometric.data import Data

from gnn_limits.reader import edges as edge_lists
from gnn_limits.reader import exports, graphs, headers, matrices
from gnn_limits.reader.delimited import SEPARATORS
from gnn_limits.reader.edges import Edges
from gnn_limits.reader.ends import Ends, end_columns
from gnn_limits.reader.feature_files import FeatureFile, read_feature_lists, table_as_matrix
from gnn_limits.reader.formats import from_frame, read_table
from gnn_limits.reader.ids import check_node_count
from gnn_limits.reader.opening import Opened, opened
from gnn_limits.reader.table import Locate, Table, look_up
from gnn_limits.runtime.checks import check_choice

_SEPARATORS = {"tab": "\t", "space": " "} | {sign: sign for sign in SEPARATORS}


@dataclass
class Reader:
    """Reads the parts of one graph, and collects ``notes`` on what it had to decide.

    The other attributes are ``read_graph``'s arguments.
    """

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    node_header: bool | None = None
    edge_header: headers.EdgeHeader = None
    ends: str | Sequence[str] | None = None
    weight: str | None = None
    edge_type: str | None = None
    notes: list[str] = field(default_factory=list)
    _listed: tuple[Table, Ends] | None = None  # the edge list, if the nodes came from it

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("decimal mark", self.decimal, (".", ","))
        if self.separator is not None:
            check_choice("separator", self.separator, tuple(_SEPARATORS))
        flags = None, True, False
        if self.node_header not in flags or self.edge_header not in (*flags, "comment"):
            raise ValueError("node_header takes True or False, and edge_header also 'comment'.")

    @property
    def _sign(self) -> str | None:
        return _SEPARATORS.get(self.separator or "")

    def open(self, source: Any, role: str) -> Opened:
        found = opened(source, role, self.encoding, self.notes)
        is_json = isinstance(found.value, str) and re.match(r"\s*[{\[]", found.value)
        if role != "features" or is_json or not isinstance(found.value, str | bytes):
            return found
        table = read_table(*found, headers.locate_matrix, "# ", self._sign)
        return Opened(found.name, table_as_matrix(table, self.decimal))

    def nodes(self, source: Opened, target: str | None) -> Table:
        """The node table that was given, or that a graph has."""
        if isinstance(source.value, Data):
            return graphs.pyg_nodes(source.value)
        if isinstance(source.value, nx.Graph):
            return graphs.networkx_nodes(source.name, source.value)
        if isinstance(source.value, matrices.Matrix | matrices.EdgeIndex):
            raise ValueError(f"{source.name} is a matrix, not a table. Pass it as --features.")
        table = self._table(source, partial(headers.locate_nodes, target, self.node_header), None)
        if not table.has_header and self.node_header is None:
            self.notes.append(f"{source.name} seems to have no header (see --node-header).")
        return exports.as_node_table(table)

    def implied_nodes(self, links: Opened, features: Opened | None) -> Table:
        """The node table where none was given. A matrix of features may add nodes without edges."""
        if isinstance(links.value, Data | nx.Graph):
            return self.nodes(links, None)
        has_rows = features is not None and isinstance(features.value, matrices.Matrix)
        rows = features.value.shape[0] if features and has_rows else 0
        if isinstance(links.value, matrices.EdgeIndex):
            return _numbered(links.name, links.value.of_size(rows).shape[0])
        if isinstance(links.value, matrices.Matrix):
            return _numbered(links.name, links.value.shape[0])
        whole = self.edge_table(links, None)
        if exports.holds_nodes_and_edges(whole):
            return exports.as_node_table(whole)
        table, ends = self._listed = self.edge_list(whole, None)
        ids = edge_lists.nodes_named(table, ends)
        if len(ids) < rows and (look_up(ids, _numbered("", rows).text(0)) >= 0).all():
            if pc.index(ids, "0").as_py() < 0:
                self.notes.append("The nodes count from 0, although no edge has node 0.")
            return _numbered(links.name, rows)
        return Table(links.name, ["node"], [ids])

    def edges(self, links: Opened, ids: pa.Array, id_origin: str) -> Edges:
        value = graphs.pyg_adjacency(links.value) if isinstance(links.value, Data) else links.value
        value = value.of_size(len(ids)) if isinstance(value, matrices.EdgeIndex) else value
        if isinstance(value, matrices.Matrix):
            if self.edge_type is not None:
                raise ValueError(
                    f"{links.name} has no columns for --edge-type. Give the edges as a list. A PyG "
                    "Data with edge_type can be used as it is."
                )
            return matrices.matrix_edges(links.name, value, ids, self.weight != "none")
        listed, self._listed = self._listed, None  # a large table is not kept longer than needed
        table, ends = listed or self.edge_list(self.edge_table(links, ids), ids)
        doubt = len(table) and headers.doubt_about_first_edge(table, has_node_table=listed is None)
        edges = self.listed_edges(links, table, ends, ids, id_origin)
        self.notes += [doubt] if doubt and self.edge_header is None else []
        return edges

    def listed_edges(
        self, links: Opened, table: Table, ends: Ends, ids: pa.Array, id_origin: str
    ) -> Edges:
        """Those of ``table``, which came from ``links``."""
        if not len(table):
            return Edges(np.empty((2, 0), np.int64), None, table.source)
        pairs = edge_lists.node_pairs(table, ends, ids, id_origin)
        edges = edge_lists.read_edge_list(
            table, ends, pairs, self.weight, self.edge_type, self.decimal
        )
        undirected = isinstance(links.value, nx.Graph) and not links.value.is_directed()
        return replace(edges, undirected=True) if undirected else edges

    def resolves(self, links: Opened, ids: pa.Array) -> bool:
        """Whether every edge joins two of these ids."""
        try:
            replace(self, weight="none", edge_type=None, notes=[]).edges(links, ids, "")
        except ValueError:
            return False
        return True

    def features(self, source: Opened, ids: pa.Array) -> FeatureFile:
        if isinstance(source.value, str):
            return read_feature_lists(source.name, source.value, ids, self.notes)
        if not isinstance(source.value, matrices.Matrix):
            raise ValueError(
                f"{source.name} must be JSON or a matrix. Columns go in the node table."
            )
        order, origin = matrices.row_order(source.name, source.value, ids)
        matrix = sp.csr_array(source.value) if sp.issparse(source.value) else source.value
        return FeatureFile(matrix[np.argsort(order)], origin)

    def edge_table(self, links: Opened, ids: pa.Array | None) -> Table:
        if isinstance(links.value, nx.Graph):
            graph = graphs.called_as(links.value, set(ids.to_pylist() if ids else ()))
            return graphs.networkx_edges(links.name, graph)
        locate = partial(headers.locate_edges, ids, self.edge_header)
        table = self._table(links, locate, headers.comment_pattern(ids))
        return headers.with_commented_header(table, self.edge_header)

    def edge_list(self, whole: Table, ids: pa.Array | None) -> tuple[Table, Ends]:
        table = exports.as_edge_list(whole)
        if not len(table) and ids is not None:
            return table, (0, 0)
        if self.ends is None:
            edge_lists.refuse_a_matrix(table, None if ids is None else len(ids))
        given = self.ends.split(",") if isinstance(self.ends, str) else self.ends
        exports.refuse_shared_ids(table, ends := end_columns(table, ids, given))
        return table, ends

    def _table(self, source: Opened, locate: Locate, comment: str | None) -> Table:
        if isinstance(source.value, pd.DataFrame):
            return from_frame(source.name, source.value)
        return read_table(*source, locate, comment, self._sign)


def _numbered(name: str, count: int) -> Table:
    check_node_count(name, count)
    return Table(name, ["node"], [pa.array(np.arange(count))])
