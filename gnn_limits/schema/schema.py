"""What a user calls the nodes, the classes and the features of a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from torch import Tensor

from gnn_limits.graph.graph import Nodes, node_ids
from gnn_limits.graph.pyg import check_is_data
from gnn_limits.runtime.text import listing
from gnn_limits.schema.columns import (
    Column,
    described,
    described_ids,
    places_by_id,
    places_of,
    rebuilt,
    rebuilt_ids,
)
from gnn_limits.schema.linkage import Linkage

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
        target: The column of the labels, if a table had one. Several have commas between.
        targets: Each of several targets: its column, and any two texts that stand for 0 and 1.
        split: The column or columns of the split, if a table had any.
        weight, directed, edge_type: The options under which the edges were read.
        edge_types: The name of each type of edge.
        unit: What has the ids and the labels: "node", or in a set "graph".
        smiles, graph_id: The column from which the graphs of a set were read.
        id_column: The table's column of ids.
        captions: By id, any name or title of each example, and a molecule's SMILES.
        integer_ids: Whether the ids were given as integers, so that an integer is an id and no row.
        as_given: By its text, each class that came from Python as it was given, such as ``True``.
        graph_columns: How many of ``columns``, the last ones, describe a set's whole graphs.
        magnitude: The sum of ``|x|`` as ``columns`` made it, which tells if it was edited since. It
            is 0 if that is not known.
        may_be_ordered: Whether the classes are whole numbers that nobody said were classes.
        drawn_split: The fingerprint of the split, if the reader drew it and nobody asked for one.
        time, day_first: The column of the examples' times, if any, and the order within its dates.
        linkage: For linked tables, the types of node. ``nodes`` are then the labelled type's.
        edge_time, node_type: The columns that ``read_links`` took for those.
        ends: The names that it found the sources and the targets under, if they had any.
        sides: Under its option ``bipartite``, what the sources' and the targets' ids begin with.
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
    targets: Sequence[Sequence[str]] = ()
    time: str = ""
    day_first: bool | None = None
    linkage: Linkage | None = None
    edge_time: str | None = None
    node_type: str | None = None
    ends: Sequence[str] = ()
    sides: Sequence[str] = ()
    captions: pd.DataFrame | None = None
    integer_ids: bool = False
    as_given: Mapping[str, Any] = field(default_factory=dict)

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
        if names.linkage:
            return names._checked_against(data)
        if sum(column.width for column in names.columns) != data.num_features:
            names = replace(names, features=(), columns=())
        return names

    def _checked_against(self, data: Any) -> "Schema":
        assert self.linkage
        if (self.linkage.starts[-1], self.linkage.spans[-1].text.stop) != tuple(data.x.shape):
            raise ValueError(
                "This graph's x has another shape than its linked tables gave it. Edit the tables, "
                "and read them again."
            )
        return self

    def of_examples(self, count: int, unit: str) -> "Schema":
        """The schema of so many examples of a kind. If its ids are not theirs, they get numbers."""
        are_theirs = (len(self.nodes), self.unit) == (count, unit)
        return self if are_theirs else replace(self, nodes=np.arange(count), unit=unit)

    @property
    def outputs(self) -> Sequence[str]:
        """The names of the classes or of several targets, such as ``sold=yes`` for one of texts."""
        return self.classes or ["=".join([name, *texts[1:]]) for name, *texts in self.targets]

    @property
    def target_columns(self) -> list[str]:
        """The name of the target's column, or of each of several."""
        return [name for name, *_ in self.targets] or [self.target] * bool(self.target)

    @property
    def class_values(self) -> list[Any]:
        """Each class as it was given, which in a file is as text."""
        return [self.as_given.get(name, name) for name in self.classes]

    @property
    def noun(self) -> str:
        """What the user calls an example: a molecule, a row, or else its ``unit``."""
        if self.unit == "node" and self.linkage and self.linkage.types[0].key is not None:
            return "row"
        return "molecule" if self.smiles else self.unit

    @property
    def edge_noun(self) -> str:
        """Likewise for an edge: a bond, a link between rows, or else an edge."""
        return {"molecule": "bond", "row": "link"}.get(self.noun, "edge")

    def index(self, rows: np.ndarray) -> pd.Index:
        """The ids in these rows, as the index of a frame."""
        ids = self.nodes[rows]
        return pd.Index(ids.astype(np.int64) if self.integer_ids else ids, name="id")

    def captions_of(self, rows: np.ndarray) -> pd.DataFrame:
        """The ``captions`` in these rows, without one that is the id itself."""
        known = pd.DataFrame() if self.captions is None else self.captions
        return known.drop(columns=[self.id_column], errors="ignore").reindex(self.nodes[rows])

    def title_of(self, row: int) -> str:
        """One example's id, followed by any name of it in brackets."""
        captions = self.captions_of(np.array([row])).drop(columns=[self.smiles], errors="ignore")
        return f"{self.nodes[row]}" + "".join(f" ({n})" for n in captions.iloc[0].dropna() if n)

    @property
    def is_from_tables(self) -> bool:
        """Whether a reader made it, so that later tables can be read like it."""
        return bool(self.columns or (self.linkage and self.linkage.types[0].key is not None))

    @property
    def has_ids(self) -> bool:
        return self.nodes.dtype == object

    def rows_of(self, nodes: NamedNodes) -> np.ndarray:
        """The rows in ``data.x`` of nodes that are given by their ids as text, or as rows."""
        ids = np.atleast_1d([] if isinstance(nodes, Tensor) else np.asarray(nodes))
        if self.integer_ids and ids.dtype.kind in "iu":
            ids = ids.astype(str)
        if not ids.size or not isinstance(ids[0], str):
            return node_ids(cast(Nodes, nodes), len(self.nodes))
        if ((rows := places_of(ids, self.nodes)) < 0).any():
            known = listing(list(map(repr, self.nodes[:3].tolist())))
            raise ValueError(
                f"No {self.noun} has the id {str(ids[rows.argmin()])!r}. Write it as the others "
                f"are: the first ids are {known}."
            )
        return rows

    def places_in(self, other: "Schema") -> np.ndarray:
        """Where each of these nodes is among the other's, or -1. Without ids, it stays put."""
        return places_by_id(self._known_by, other._known_by)

    @property
    def has_row_numbers(self) -> bool:
        """Whether its ids only count the rows of a table, which are known by their contents."""
        return bool(self.linkage and self.linkage.types[0].ids.dtype == object)

    @property
    def _known_by(self) -> np.ndarray:
        return self.linkage.types[0].ids if self.linkage and self.has_row_numbers else self.nodes

    def described(self) -> dict[str, Any]:
        """The schema as plain data, for a file. Nodes without ids are only counted."""
        return vars(self) | {
            "nodes": described_ids(self.nodes),
            "columns": list(map(described, self.columns)),
            "linkage": self.linkage and self.linkage.described(),
            "captions": None if self.captions is None else self.captions.to_dict("split"),
        }

    @classmethod
    def rebuilt(cls, description: dict[str, Any]) -> "Schema":
        """The inverse of ``described``."""
        fields: dict[str, Any] = description | {
            "nodes": rebuilt_ids(description["nodes"]),
            "columns": tuple(map(rebuilt, description["columns"])),
            "linkage": (linkage := description.get("linkage")) and Linkage.rebuilt(linkage),
            "captions": (captions := description.get("captions")) and pd.DataFrame(**captions),
        }
        return cls(**fields)
