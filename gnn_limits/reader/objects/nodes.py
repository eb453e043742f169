"""A graph whose labels come apart from it."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from torch_geometric.data import Data, HeteroData

from gnn_limits.likelihoods import likelihood_of
from gnn_limits.reader.formats.frames import from_frame
from gnn_limits.reader.labelled_table import LabelledTable
from gnn_limits.reader.objects.copies import copies_of_the_target
from gnn_limits.reader.objects.ids import has_features, rows_named
from gnn_limits.reader.objects.labels import (
    ID,
    Given,
    Labelled,
    names_columns,
    train_on_every_label,
)
from gnn_limits.reader.options import Options
from gnn_limits.reader.read import read_graph
from gnn_limits.runtime import progress
from gnn_limits.runtime.text import key, listing
from gnn_limits.schema.schema import Schema
from gnn_limits.schema.typed_graph import typed_graph

GRAPHS = Data, HeteroData, nx.Graph


def read_whole(
    graph: Any,
    like: Schema | None = None,
    ignore: Sequence[str] = (),
    read: Callable[..., Data] = read_graph,
) -> Given:
    """PyG's graphs as they are, and anything else that ``read`` takes as its edges."""
    if isinstance(graph, Data | HeteroData):
        return Given(typed_graph(graph, like))
    is_networkx = isinstance(graph, nx.Graph)
    is_directed = is_networkx and graph.is_directed()
    data = read(edges=graph, ignore=ignore, directed=is_directed, like=like)
    are_integers = pd.Series(data.names.nodes).str.fullmatch(r"0|-?[1-9]\d{0,17}").all()
    data.names = replace(data.names, integer_ids=bool(are_integers))
    return Given(data, _index(graph) if is_networkx else None)


def read_labelled(
    graph: Any, nodes: Any, y: Any, task: str | None, like: Schema | None = None
) -> Given:
    """The whole graph, in which only ``nodes``, or else all, have the labels ``y``.

    ``y`` may also name columns of ``nodes`` or attributes in a NetworkX graph, or map ids to
    labels. A feature that is the target itself is left out, or in PyG's graphs refused.
    """
    y = _looked_up(graph, nodes, y)
    if nodes is None and isinstance(y, pd.Series | pd.DataFrame):
        is_by_position = isinstance(y.index, pd.RangeIndex) and not isinstance(graph, nx.Graph)
        nodes = None if is_by_position else y.index
    given = read_whole(graph, like)
    names = Schema.of(given.data)
    if isinstance(nodes, pd.DataFrame):
        _refuse_other_features(nodes, names, y)
    data = labelled_nodes(given.data, rows_named(names, nodes, is_strict=True), y, task, like)
    if like or not (copies := copies_of_the_target(data)):
        return replace(given, data=data)
    if isinstance(graph, Data | HeteroData):
        raise ValueError(
            f"The graph has the target among its features, as {listing(copies)}. Read it with that "
            "column as its target, or name it in ignore=."
        )
    if unnamed := [name for name in copies if key(name) != key(data.names.target)]:
        progress.say(f"{listing(unnamed)} holds the labels themselves, and is left out.")
    without = read_whole(graph, ignore=copies).data
    return replace(given, data=labelled_nodes(without, rows_named(names, nodes), y, task))


def _index(nodes: Iterable[Any]) -> pd.Index:
    return pd.Index(list(nodes), name="id", tupleize_cols=False)


def _looked_up(graph: Any, nodes: Any, y: Any) -> Any:
    """The labels that ``y`` names or maps to, under their nodes' ids, or else ``y`` itself."""
    if isinstance(y, Mapping):
        return pd.Series(list(y.values()), _index(y))
    if isinstance(nodes, pd.DataFrame) and names_columns(y, nodes):
        return nodes[y]
    is_named = isinstance(y, str) or (isinstance(y, list) and y and isinstance(y[0], str))
    if is_named and isinstance(graph, nx.Graph):
        attributes = pd.DataFrame([own for _, own in graph.nodes(data=True)], _index(graph))
        if set(np.atleast_1d(y)) <= set(attributes):
            return attributes[y] if nodes is None else attributes[y].reindex(_index(nodes))
    if isinstance(y, str):
        raise ValueError(f"The nodes have no attribute {y!r}. Name one, or pass the labels as y.")
    return y


def labelled_nodes(
    data: Data, rows: np.ndarray | None, y: Any, task: str | None, like: Schema | None = None
) -> Data:
    """A copy of ``data`` whose only labels are ``y``, at these rows or at all. They all train."""
    names = Schema.of(data)
    rows = np.arange(len(names.nodes)) if rows is None else rows
    if (counts := np.bincount(rows)).max(initial=0) > 1:
        raise ValueError(f"Node {names.nodes[counts.argmax()]} is named twice. Give it one label.")
    own = Labelled.of(pd.DataFrame(index=range(len(rows))), y, task, like)
    table, options = from_frame("y", own.frame), Options("node", **own.options)
    labels = LabelledTable(table, table.find(ID, "the ids"), options, (), ()).labels
    assert labels
    likelihood, values = likelihood_of(labels.y).read(labels.y)
    labelled = copy.copy(data)
    labelled.y = likelihood.placed(values, rows, len(names.nodes))
    names = replace(
        names,
        target=labels.name,
        classes=labels.classes,
        targets=labels.targets,
        may_be_ordered=labels.may_be_ordered,
        split="",
        drawn_split="",
        as_given={},
    )
    labelled.names = own.described(names)
    train_on_every_label(labelled)
    return labelled


def _refuse_other_features(nodes: pd.DataFrame, names: Schema, y: Any) -> None:
    """Refuse a frame of features that the graph knows nothing of."""
    others = nodes.drop(columns=[names.id_column, getattr(y, "name", None)], errors="ignore")
    has_ids = names.id_column in nodes or nodes.shape[1] > 1 or nodes.index.name is not None
    if has_ids and others.shape[1] and not has_features(others, names):
        unused = listing(list(map(str, others)))
        raise ValueError(
            f"With graph=, a frame only names the nodes, so {unused} would not be used. Pass the "
            "ids alone, or graph=gnn_limits.read_graph(nodes, edges, target)."
        )
