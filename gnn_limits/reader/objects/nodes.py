"""A graph whose labels come apart from it, and the ways to name its nodes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data, HeteroData

from gnn_limits.graph.features import Features
from gnn_limits.likelihoods import likelihood_of
from gnn_limits.reader.formats.frames import from_frame
from gnn_limits.reader.labelled_table import LabelledTable
from gnn_limits.reader.objects.labels import ID, Given, Labelled, train_on_every_label
from gnn_limits.reader.options import Options
from gnn_limits.reader.read import read_graph
from gnn_limits.runtime import progress
from gnn_limits.runtime.text import key, listing
from gnn_limits.schema.columns import Categorical, Numeric, dense, places_of
from gnn_limits.schema.schema import Schema
from gnn_limits.schema.typed_graph import typed_graph

GRAPHS = Data, HeteroData, nx.Graph
_FEWEST_TO_COMPARE = 20  # labels. With fewer, a column may match them by chance.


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
    ids = pd.Series(data.names.nodes)
    data.names = replace(
        data.names, integer_ids=bool(ids.str.fullmatch(r"0|-?[1-9]\d{0,17}").all())
    )
    return Given(
        data, pd.Index(list(graph), name="id", tupleize_cols=False) if is_networkx else None
    )


def read_labelled(
    graph: Any, nodes: Any, y: Any, task: str | None, like: Schema | None = None
) -> Given:
    """The whole graph, in which only ``nodes``, or else all, have the labels ``y``.

    ``y`` may also name a column of ``nodes`` or an attribute in a NetworkX graph, or map ids to
    labels. A feature that is the target itself is left out, or in PyG's graphs refused.
    """
    if isinstance(y, str) and not isinstance(nodes, pd.DataFrame):
        y = _attribute(graph, nodes, y)
    elif isinstance(y, str):
        y = nodes[y]
    if isinstance(y, Mapping):
        y = pd.Series(list(y.values()), pd.Index(list(y), name="id", tupleize_cols=False))
    if nodes is None and isinstance(y, pd.Series | pd.DataFrame):
        nodes = None if isinstance(y.index, pd.RangeIndex) and not _is_networkx(graph) else y.index
    given = read_whole(graph, like)
    names = Schema.of(given.data)
    if isinstance(nodes, pd.DataFrame):
        _refuse_other_features(nodes, names, y)
    data = labelled_nodes(given.data, rows_named(names, nodes, is_strict=True), y, task, like)
    if like or not (copies := _copies_of_the_target(data)):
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


def _is_networkx(graph: Any) -> bool:
    return isinstance(graph, nx.Graph)


def _attribute(graph: Any, nodes: Any, name: str) -> pd.Series:
    """An attribute of these nodes, or of all, in a NetworkX graph."""
    values = nx.get_node_attributes(graph, name) if _is_networkx(graph) else {}
    if not values:
        raise ValueError(
            f"The nodes have no attribute {name!r}. Name one, or pass the labels as y."
        )
    ids = pd.Index(list(graph if nodes is None else nodes), name="id", tupleize_cols=False)
    return pd.Series([values.get(node) for node in ids], ids, name=name)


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
    about: dict[str, Any] = {
        name: getattr(labels, name) for name in ("classes", "targets", "may_be_ordered")
    }
    names = replace(names, **about, target=labels.name, split="", drawn_split="", class_type="")
    labelled.names = own.described(names)
    train_on_every_label(labelled)
    return labelled


def rows_named(names: Schema, nodes: Any, is_strict: bool = False) -> np.ndarray:
    """``Schema.rows_of``, for pandas' objects and NetworkX's nodes too.

    A frame names nodes by the graph's column of ids, or else by its only column or its index. In
    what pandas has a name for, integers are ids. Elsewhere they are rows, unless they are ids of
    other nodes as well. That is refused in pandas' objects, and in all if it ``is_strict``.
    """
    if isinstance(nodes, pd.DataFrame):
        is_alone = nodes.shape[1] == 1 and not _features_among(nodes, names)
        column = nodes.columns[0] if is_alone else names.id_column
        nodes = nodes.get(column, nodes.index)
    if nodes is None or isinstance(nodes, str | slice | torch.Tensor):
        return names.rows_of(nodes)
    is_pandas, is_named = isinstance(nodes, pd.Series | pd.Index), getattr(nodes, "name", None)
    if getattr(nodes, "shape", ())[1:] == (1,):
        nodes = nodes[:, 0]
    elif not hasattr(nodes, "shape") and hasattr(nodes, "__iter__"):
        nodes = list(nodes)
    first = next(iter(nodes), 0) if isinstance(nodes, list | pd.Series | pd.Index) else 0
    if names.has_ids and not isinstance(first, int | float | np.number | np.bool_ | torch.Tensor):
        nodes = list(map(str, nodes))
    values = np.asarray(nodes)
    if names.integer_ids or not (names.has_ids and values.dtype.kind in "iu" and values.ndim == 1):
        return names.rows_of(values)
    if (is_pandas or is_strict) and (
        (as_ids := places_of(values.astype(str), names.nodes)) >= 0
    ).any():
        if is_named:
            return names.rows_of(values.astype(str))
        if (as_ids != values)[as_ids >= 0].any():
            raise ValueError(
                "These integers may be the nodes' rows or their ids, which differ. Pass ids as "
                "text or in a named column, or rows as a tensor."
            )
    return names.rows_of(values)


def _features_among(frame: pd.DataFrame, names: Schema) -> bool:
    return bool({key(str(name)) for name in frame} & {key(own.name) for own in names.columns})


def _refuse_other_features(nodes: pd.DataFrame, names: Schema, y: Any) -> None:
    """Refuse a frame of features that the graph knows nothing of."""
    others = nodes.drop(columns=[names.id_column, getattr(y, "name", None)], errors="ignore")
    has_ids = names.id_column in nodes or nodes.shape[1] > 1 or nodes.index.name is not None
    if has_ids and others.shape[1] and not _features_among(others, names):
        unused = listing(list(map(str, others)))
        raise ValueError(
            f"With graph=, a frame only names the nodes, so {unused} would not be used. Pass the "
            "ids alone, or graph=gnn_limits.read_graph(nodes, edges, target)."
        )


def _copies_of_the_target(data: Data) -> list[str]:
    """The columns that have a target's name, or its values in any spelling or unit."""
    names, rows = Schema.of(data), np.flatnonzero(data.train_mask)
    targets = {key(own[0]) for own in names.targets} or {key(names.target)}
    columns = names.linkage.own_columns(names.columns)[0] if names.linkage else names.columns
    x, start, found = Features.read(data.x, torch.empty(0)).as_matrix()[rows], 0, []
    labels = data.y[rows].reshape(len(rows), -1).T.numpy()
    for column in columns:
        block, start = x[:, start : start + column.width], start + column.width
        values = None
        if column.width and isinstance(column, Numeric | Categorical):
            values = (
                dense(block)[:, 0] if isinstance(column, Numeric) else column.decode(block).codes
            )
        is_alike = values is not None and any(_is_recoding(values, y) for y in labels)
        found += [column.name] * (key(column.name) in targets or is_alike)
    return found


def _is_recoding(values: np.ndarray, y: np.ndarray) -> bool:
    values, y = values[~np.isnan(y)], y[~np.isnan(y)]
    if len(y) < _FEWEST_TO_COMPARE or len(np.unique(values)) < 2 or len(np.unique(y)) < 2:
        return False
    if 4 * len(np.unique(y)) < len(y):
        return np.array_equal(pd.factorize(values)[0], pd.factorize(y)[0])
    return bool(abs(np.corrcoef(values, y)[0, 1]) > 1 - 1e-9)
