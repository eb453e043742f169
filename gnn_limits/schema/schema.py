"""What a user calls the nodes, the classes and the features of a graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from torch import Tensor

from gnn_limits.graph.graph import Nodes, node_ids
from gnn_limits.graph.pyg import check_is_data
from gnn_limits.runtime.text import listing
from gnn_limits.schema.columns import Column, described, places_of, rebuilt

NamedNodes = Nodes | str | Sequence[str]


@dataclass(frozen=True, repr=False, eq=False)
class Schema:
    """A graph's ids, and the names of its classes and columns. It is ``data.names``.

    They are one object so that PyG takes none of their lists for an attribute of the edges.

    Attributes:
        nodes: The id of each node: text from a table, and otherwise its number.
        classes: The name of each class. Empty for regression.
        features: The names of the first columns of ``x``, which came from the node table.
        columns: How all of ``x`` was made. Empty if that is not known.
        target: The column of the labels, if a table had one.
        split: The column or columns of the split, if a table had any.
        weight, directed, edge_type: The options under which the edges were read.
        edge_types: The name of each type of edge.
        unit: What has the ids and the labels: "node", or in a set "graph".
        smiles, graph_id: The column from which the graphs of a set were read.
        id_column: The column of the ids of a set's graphs.
        graph_columns: How many of ``columns``, the last ones, describe a set's whole graphs.
        magnitude: The sum of ``|x|`` as ``columns`` made it, which tells if it was edited since. It
            is 0 if that is not known.
        may_be_ordered: Whether the classes are whole numbers that nobody said were classes.
        drawn_split: The fingerprint of the split, if the reader drew it and nobody asked for one.
    """

    nodes: np.ndarray
    classes: Sequence[str] = ()
    features: Sequence[str] = ()
    columns: tuple[Column, ...] = ()
    target: str = ""
    split: str = ""
    weight: str | None = None
    directed: bool = False
    magnitude: float = 0.0
    edge_type: str | None = None
    edge_types: Sequence[str] = ()
    unit: str = "node"
    smiles: str | None = None
    graph_id: str | None = None
    id_column: str | None = None
    graph_columns: int = 0
    may_be_ordered: bool = False
    drawn_split: str = ""

    def __repr__(self) -> str:
        return f"Schema(nodes={len(self.nodes)}, classes={len(self.classes)})"

    def __getitem__(self, index: int) -> "Schema":
        """The schema of one graph of a set. PyG asks for it when it takes a ``Batch`` apart."""
        return replace(self, nodes=self.nodes[[index]], magnitude=0.0)

    @classmethod
    def of(cls, data: Any) -> "Schema":
        """``data.names``, without the columns if they no longer fit. Other graphs have numbers."""
        check_is_data(data)
        if not isinstance(names := getattr(data, "names", None), Schema):
            return cls(np.arange(data.num_nodes))
        if sum(column.width for column in names.columns) != data.num_features:
            names = replace(names, features=(), columns=())
        return names

    def of_examples(self, count: int, unit: str) -> "Schema":
        """The schema of so many examples of a kind. If its ids are not theirs, they get numbers."""
        are_theirs = (len(self.nodes), self.unit) == (count, unit)
        return self if are_theirs else replace(self, nodes=np.arange(count), unit=unit)

    @property
    def has_ids(self) -> bool:
        return self.nodes.dtype == object

    def rows_of(self, nodes: NamedNodes) -> np.ndarray:
        """The rows in ``data.x`` of nodes that are given by their ids as text, or as rows."""
        ids = np.atleast_1d([] if isinstance(nodes, Tensor) else np.asarray(nodes))
        if not ids.size or not isinstance(ids[0], str):
            return node_ids(cast(Nodes, nodes), len(self.nodes))
        if ((rows := places_of(ids, self.nodes)) < 0).any():
            known = listing(list(map(repr, self.nodes[:3].tolist())))
            raise ValueError(
                f"No {self.unit} has the id {str(ids[rows.argmin()])!r}. Write it as the others "
                f"are: the first ids are {known}."
            )
        return rows

    def places_in(self, other: "Schema") -> np.ndarray:
        """Where each of these nodes is among the other's, or -1. Without ids, it stays put."""
        if self.has_ids and other.has_ids:
            return places_of(self.nodes, other.nodes)
        places = np.arange(len(self.nodes))
        return np.where(places < len(other.nodes), places, -1)

    def described(self) -> dict[str, Any]:
        """The schema as plain data, for a file. Nodes without ids are only counted."""
        nodes = self.nodes.tolist() if self.has_ids else len(self.nodes)
        return vars(self) | {"nodes": nodes, "columns": list(map(described, self.columns))}

    @classmethod
    def rebuilt(cls, description: dict[str, Any]) -> "Schema":
        """The inverse of ``described``."""
        nodes, columns = description["nodes"], tuple(map(rebuilt, description["columns"]))
        nodes = np.arange(nodes) if isinstance(nodes, int) else np.array(nodes, object)
        fields: dict[str, Any] = description | {"nodes": nodes, "columns": columns}
        return cls(**fields)
