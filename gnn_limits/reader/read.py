"""From a user's nodes and edges to a PyG ``Data``."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.checks import check_choice, check_count
from gnn_limits.graph.adjacency import simple_edges
from gnn_limits.graph.features import checked_features, feature_tensor
from gnn_limits.graph.names import Names
from gnn_limits.graph.splits import drawn_masks
from gnn_limits.reader.edges import Edges
from gnn_limits.reader.features import encode_columns
from gnn_limits.reader.ids import checked_ids, default_ids
from gnn_limits.reader.inputs import Opened, Reader, opened
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.table import Table, key, listing
from gnn_limits.reader.targets import TASKS, Labels, is_split, read_labels, read_split

_TOTALS = ("total", "totals", "grandtotal", "sum")
_FEWEST_TO_SPLIT = 10  # with fewer labels, all of them train


def read_graph(
    nodes: Any = None,
    edges: Any = None,
    target: str | None = None,
    *,
    id: str | None = None,
    features: Any = None,
    ignore: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    raw_features: bool = False,
    task: str | None = None,
    missing: str | None = None,
    split: str | None = None,
    weight: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    directed: bool = False,
    train_size: int | None = None,
    seed: int = 0,
) -> Data:
    """Your own graph, with ``x``, ``edge_index`` and, given a target, ``y`` and the three masks.

    ``data.names`` holds the ``nodes``' ids and the names of the ``classes`` and the ``features``.
    ``data.summary`` tells in a few lines what was read. ``data.split_is_ours`` says that neither a
    column nor ``train_size`` asked for the split.

    Args:
        nodes: A table with a row per node: CSV, TSV, Parquet or xlsx, perhaps gzipped, or a
            DataFrame. It may be left out if ``edges`` tells all there is about the nodes.
        edges: An edge list in one of those forms, GraphML, Matrix Market or .npz. Or a NetworkX
            graph, a SciPy matrix or a PyG Data.
        target: The column to predict. A node whose cell is empty has no label.
        id: The column of the ids, by default the first.
        features: More features: JSON that maps ids to feature indices, or a matrix.
        ignore: Columns to leave out, as a list or with commas between.
        categorical: Columns whose values are categories just as they are spelt, even numbers.
        raw_features: Do not standardise numeric columns.
        task: "classification" or "regression". By default it is inferred from the target.
        missing: The text that stands for a missing label, such as NA.
        split: The column that says train, val or test. By default one called "split", or else a
            seeded, stratified 60/20/20 draw of the labelled nodes.
        weight: The edge list's column of weights, or "none". By default one called "weight", or
            the third of a list without a header.
        decimal: "." or ",", for a file that does not show which is its decimal mark.
        encoding: That of text files which are neither Unicode nor Windows-1252.
        directed: Do not add reverse edges.
        train_size: The number of training nodes.
        seed: For the drawn split and for train_size.

    Example:
        >>> gl.read_graph("docs/example/nodes.csv", "docs/example/edges.csv", "team").num_nodes
        60
    """
    check_count("seed", seed, minimum=0)
    for what, value, choices in (("task", task, TASKS), ("decimal mark", decimal, (".", ","))):
        if value is not None:
            check_choice(what, value, choices)
    if edges is None:
        raise ValueError("The graph needs edges. Pass --edges, or edges= in Python.")
    reader, links = Reader(encoding, decimal), opened(edges, "edges")
    table = reader.nodes(links if nodes is None else opened(nodes, "nodes"), target, nodes is None)
    if isinstance(edges, Data) and nodes is None:
        features = edges.x if features is None else features
        if target is None and edges.y is not None:
            target, task = "y", task or TASKS[edges.y.is_floating_point()]

    target_column = None if target is None else table.find(target, "--target")
    if id is not None:
        id_column = table.find(id, "--id")
    else:
        id_column = (
            0
            if nodes is None
            else default_ids(table, target_column, partial(_resolves, reader, links))
        )
    split_column = _split_column(table, split, target_column)
    if id_column == target_column:
        raise ValueError(f"{target!r} cannot hold both ids and targets. Name the ids with --id.")
    ids = checked_ids(table, id_column)
    ignored = _columns(table, ignore, "--ignore")
    numbers = Numbers(table, decimal, (id_column, *ignored))
    used = {id_column, target_column, split_column, *ignored}
    columns = [column for column in range(len(table.names)) if column not in used]
    encoded = encode_columns(
        numbers, columns, _columns(table, categorical, "--categorical"), raw_features
    )
    if ignored:
        encoded.fates["left out, as asked"] = list(map(table.label, ignored))
    if features is not None:
        block, origin = reader.features(opened(features, "features"), ids)
        encoded.add(block, ())
        encoded.fates[f"{block.shape[1]:,} from"].append(origin)
    elif not encoded.blocks:
        encoded.add(sp.eye_array(len(ids), format="csr"), ())
        encoded.fates["none given"].append("one 0-1 column for each node")

    id_origin = f"{table.source}, {table.label(id_column)}"
    data = Data(x=checked_features(feature_tensor(encoded.matrix())))
    edge_lines = _add_edges(data, reader.edges(links, ids, id_origin, weight), directed)
    last = len(ids) - 1
    if key(ids[last].as_py()) in _TOTALS and not (data.edge_index == last).any():
        table.refuse(last, id_column, "has no edges, and looks like a row of sums. Remove it.")
    lines = [f"Nodes: {len(ids):,} from {id_origin}", *edge_lines]
    lines += [f"Features: {data.num_features:,}", *encoded.summary()]
    classes: list[str] = []
    if target_column is not None:
        labels = read_labels(numbers, target_column, task, missing, reader.notes)
        masks = _masks(table, split_column, ids, labels, train_size, seed)
        data.update({"y": labels.y} | masks)
        data.split_is_ours = split_column is None and train_size is None
        lines += _label_lines(table, target_column, split_column, labels, masks)
        classes = labels.classes
    data.names = Names(ids.to_numpy(zero_copy_only=False), classes, encoded.names)
    data.standardized = encoded.standardized
    data.summary = "\n".join(lines + list(dict.fromkeys(reader.notes)))
    return data


def _resolves(reader: Reader, links: Opened, ids: pa.Array) -> bool:
    try:
        reader.edges(links, ids, "", "none")
    except ValueError:
        return False
    return True


def _split_column(table: Table, name: str | None, target: int | None) -> int | None:
    if name is not None:
        return table.find(name, "--split")
    column = table.search("split")
    return column if column is not None and column != target and is_split(table, column) else None


def _columns(table: Table, names: str | Sequence[str], option: str) -> list[int]:
    if isinstance(names, str):
        names = [names] if names in table.names else list(filter(None, names.split(",")))
    return [table.find(name, option) for name in names]


def _add_edges(data: Data, edges: Edges, directed: bool) -> list[str]:
    both_ways = not directed or bool(np.size(edges.undirected) and np.all(edges.undirected))
    if not both_ways and np.any(some := edges.undirected):
        weights = None if edges.weights is None else np.append(edges.weights, edges.weights[some])
        edges = Edges(np.hstack([edges.pairs, edges.pairs[::-1, some]]), weights, edges.origin)
    data.edge_index, data.edge_weight = simple_edges(
        edges.pairs, edges.weights, len(data.x), both_ways
    )
    loops = edges.pairs[0] == edges.pairs[1]
    weightless = 0 if edges.weights is None else int((~loops & (edges.weights == 0)).sum())
    count = data.num_edges // (1 + both_ways)
    asides = {
        "repeated edges, each counted once": len(loops) - int(loops.sum()) - weightless - count,
        "self-loops, dropped": int(loops.sum()),
        "edges of weight 0, dropped": weightless,
        "isolated nodes": int(
            (data.edge_index.flatten().bincount(minlength=len(data.x)) == 0).sum()
        ),
    }
    shown = [f"{what}: {n:,}" for what, n in asides.items() if n or "dropped" not in what]
    kind = "undirected" if both_ways else "directed"
    return [f"Edges: {count:,}, {kind}, from {edges.origin}", f"  {'; '.join(shown)}"]


def _masks(
    table: Table, column: int | None, ids: pa.Array, labels: Labels, size: int | None, seed: int
) -> dict[str, Tensor]:
    """Draws go by the sorted ids, so the order of the rows does not matter."""
    labelled = np.flatnonzero(labels.known)
    nodes = torch.from_numpy(labelled[pc.sort_indices(ids.take(labelled)).to_numpy()])
    given = {} if column is None else read_split(table, column, labels.known)
    if size is None and column is None and len(nodes) < _FEWEST_TO_SPLIT:
        size = len(nodes)
    masks = drawn_masks(labels.y[nodes], {k: mask[nodes] for k, mask in given.items()}, size, seed)
    none = torch.zeros(len(ids), dtype=torch.bool)
    return {name: none.index_put((nodes,), mask) for name, mask in masks.items()}


def _label_lines(
    table: Table, target: int, split: int | None, labels: Labels, masks: dict[str, Tensor]
) -> list[str]:
    task = "regression"
    if labels.classes:
        task = f"classification into {len(labels.classes)} classes: {listing(labels.classes)}"
    train, val, test = (int(mask.sum()) for mask in masks.values())
    return [
        f"Labels: {labels.known.sum():,} in {table.label(target)}, for {task}",
        f"  {train:,} training, {val:,} validation and {test:,} test nodes, "
        + ("drawn" if split is None else f"from {table.label(split)}"),
    ]
