"""Any collection of graphs as one ``Batch``, with all that a GP reads of it."""

import copy
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from gnn_limits.data.splits import PARTS
from gnn_limits.graph.features import feature_tensor
from gnn_limits.graph.joining import Graphs, in_degrees, joined, listed
from gnn_limits.graph.pyg import EDGE_FEATURES, TYPES, labels_graphs, with_edge_index
from gnn_limits.likelihoods import likelihood_of
from gnn_limits.schema.columns import OpenCategorical, Texts
from gnn_limits.schema.matching import aligned
from gnn_limits.schema.schema import Schema

DEGREE = "node's degree"
_MASKS = [f"{part}_mask" for part in PARTS]
_ONE_LABEL_EACH = (
    "Each graph needs one label: a y of shape (1,), or (1, targets). For nodes' labels, use NodeGP."
)


def labelled_set(graphs: Graphs, y: Any = None, used: Collection[str] = ()) -> Batch:
    """The graphs' disjoint union, with features, ``names``, and a label or a gap for each.

    Without masks, every graph with a label trains. ``y`` takes the place of the graphs' own labels
    and masks. Graphs without features get their degrees as categories. ``used`` is as for
    ``Graph.read``, and types are always kept.
    """
    is_joined = isinstance(graphs, Batch) and not isinstance(graphs.get("names"), list)
    batch: Batch = (
        copy.copy(graphs) if is_joined else _from_list(listed(graphs, "graphs"), y is None, used)
    )
    if not (sizes := batch.ptr.diff()).all():
        raise ValueError(f"Graph {int(sizes.argmin())}: it has no nodes. Remove it.")
    if y is None:
        _check_own_labels(batch)
        batch.names = Schema.of(batch).of_examples(batch.num_graphs, "graph")
    else:
        _relabel(batch, y)
    if not any(mask in batch for mask in _MASKS):
        batch.train_mask = _labelled(batch.y)
    if not batch.num_node_features:
        degrees = degree_categories(with_edge_index(batch, TYPES | EDGE_FEATURES))
        column = OpenCategorical(DEGREE, tuple(degrees.words))
        batch.x = feature_tensor(column.encode(degrees))
        batch.names = replace(batch.names, columns=(column,), features=column.feature_names)
    return batch


def unlabelled_set(graphs: Graphs, used: Collection[str] = ()) -> Batch:
    """``labelled_set`` with a gap for each graph, whatever labels it or its nodes have."""
    graphs = graphs if isinstance(graphs, Batch) else listed(graphs, "graphs")
    return labelled_set(graphs, np.full(len(graphs), np.nan), used)


def degree_categories(data: Data) -> Texts:
    """The degree of each node, as a word."""
    degrees, codes = np.unique(in_degrees(data.edge_index, data.num_nodes), return_inverse=True)
    return Texts(list(map(str, degrees)), codes)


def _from_list(graphs: list[Data], with_labels: bool, used: Collection[str]) -> Batch:
    batch = joined(aligned(graphs), torch.float64, TYPES.union(used))
    batch.names = _common_names(graphs)
    if with_labels or batch.names.target:
        batch.y = _own_labels(graphs)
        for mask in _MASKS:
            if any(mask in graph for graph in graphs):
                batch[mask] = torch.tensor([_flag(graph, mask) for graph in graphs])
        if all("split_group" in graph for graph in graphs):
            batch.split_group = torch.cat([graph.split_group for graph in graphs])
    if all("split_time" in graph for graph in graphs):
        batch.split_time = torch.cat([torch.atleast_1d(graph.split_time) for graph in graphs])
    return batch


def _flag(graph: Data, mask: str) -> bool:
    if (flags := torch.as_tensor(graph.get(mask, False))).numel() != 1:
        raise ValueError(f"A graph's {mask} is over its nodes. For nodes' labels, use NodeGP.")
    return bool(flags)


def _common_names(graphs: list[Data]) -> Schema:
    """The names of graphs that were taken from ``read_graphs``, and numbers for any others."""
    own = [graph.get("names") for graph in graphs]
    numbered = Schema(np.arange(len(graphs)), unit="graph")
    if not isinstance(first := own[0], Schema):
        return numbered
    if first.unit != "graph":  # its target is one of nodes
        first = replace(first, target="", targets=())
    lists: dict[str, Any] = {}
    for what in ("classes", "edge_types"):
        every = {tuple(getattr(names, what, ())) for names in own}
        lists[what] = longest = max(every, key=len)
        if any(each != longest[: len(each)] for each in every):
            raise ValueError(
                f"These graphs number their {what.replace('_', ' ')} in different ways. Read "
                "later tables with like=, which takes the first."
            )
    ids = [names.nodes[0] for names in own if getattr(names, "unit", "") == "graph"]
    nodes = np.array(ids, first.nodes.dtype) if len(set(ids)) == len(graphs) else numbered.nodes
    return replace(first, nodes=nodes, unit="graph", magnitude=0.0, **lists)


def _own_labels(graphs: list[Data]) -> Tensor | None:
    """Each graph's ``y``, and NaN or -1 for one that has none."""
    if not (places := [i for i, graph in enumerate(graphs) if graph.y is not None]):
        return None
    labels = [torch.atleast_1d(torch.as_tensor(graphs[i].y)).cpu() for i in places]
    if len({label.shape for label in labels}) > 1 or len(labels[0]) != 1:
        raise ValueError(_ONE_LABEL_EACH)
    likelihood, known = likelihood_of(labels[0]).read(torch.cat(labels))
    return likelihood.placed(known, np.array(places), len(graphs))


def _check_own_labels(batch: Batch) -> None:
    """Refuse labels that are not one for each graph. Graphs without any labels get NaN."""
    if batch.y is None:
        batch.y = torch.full((batch.num_graphs,), torch.nan)
    if not labels_graphs(batch):
        raise ValueError(_ONE_LABEL_EACH)


def _relabel(batch: Batch, y: Any) -> None:
    """Give the graphs the labels ``y``, which may be the names of classes, and no masks."""
    values = y.numpy(force=True) if isinstance(y, Tensor) else np.asarray(y)
    if values.shape[:1] != (batch.num_graphs,):
        raise ValueError(
            f"y has shape {values.shape}. Give one label for each of the {batch.num_graphs} graphs."
        )
    values, classes = _numbered(list(y)) if values.dtype.kind in "OU" else (values, [])
    labels = torch.tensor(values if values.dtype.kind == "f" else values.astype(np.int64))
    names = replace(Schema.of(batch).of_examples(len(labels), "graph"), split="")
    if classes or not _extends(labels, batch.y, len(names.classes)):
        names = replace(names, classes=classes, target="", targets=(), may_be_ordered=False)
    batch.y, batch.names = labels, names
    for mask in (*_MASKS, "split_group"):
        del batch[mask]


def _numbered(labels: list[Any]) -> tuple[np.ndarray, list[str]]:
    """The number of each label's class, or -1 for none, and the names of the classes."""
    given = pd.Series(labels, dtype=object)
    numbers, classes = pd.factorize(given.mask(given.isin([-1, ""])), sort=True)
    if not all(isinstance(name, str) for name in classes):
        raise ValueError("y mixes kinds. Give names of classes, or numbers with NaN for none.")
    return numbers, classes.tolist()


def _extends(labels: Tensor, own: Tensor | None, classes: int) -> bool:
    """Whether these are the set's own labels, or more or fewer of them, so that its names hold."""
    is_real = labels.is_floating_point()
    if own is None or own.shape != labels.shape or own.is_floating_point() != is_real:
        return False
    both = _labelled(labels) & _labelled(own)
    is_named = is_real or labels.max() < classes
    return bool(is_named and both.any() and labels[both].to(own).allclose(own[both], 0, 0, True))


def _labelled(y: Tensor) -> Tensor:
    """The mask of the graphs that have a label."""
    if y.is_floating_point():
        return ~y.reshape(len(y), -1).isnan().all(1)
    if y.unique().tolist() == [-1, 1]:
        raise ValueError("A label of -1 means none. Number two classes 0 and 1, not -1 and 1.")
    return (y.reshape(len(y), -1) >= 0).any(1)
