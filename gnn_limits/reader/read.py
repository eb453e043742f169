"""From a user's nodes and edges to a PyG ``Data``."""

from collections.abc import Sequence
from typing import Any, Literal

from torch_geometric.data import Data

from gnn_limits.likelihoods import likelihood_of
from gnn_limits.reader.encode.connecting import add_edges
from gnn_limits.reader.encode.edges import Edges
from gnn_limits.reader.encode.features import encode_columns, encode_like
from gnn_limits.reader.infer.ids import checked_ids, ends_in_sums, with_id_column
from gnn_limits.reader.infer.targets import target_columns
from gnn_limits.reader.inputs import EdgeInput, feature_file, node_table, open_input
from gnn_limits.reader.labelled_table import LabelledTable
from gnn_limits.reader.options import Options
from gnn_limits.reader.table import Table


def read_graph(
    nodes: Any = None,
    edges: Any = None,
    target: str | Sequence[str] | None = None,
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
    ends: str | Sequence[str] | None = None,
    node_header: bool | None = None,
    edge_header: bool | Literal["comment"] | None = None,
    separator: str | None = None,
    like: Any = None,
    edge_type: str | None = None,
    time: str | None = None,
) -> Data:
    """Your own graph, with ``x``, ``edge_index`` and, given a target, ``y`` and the three masks.

    ``data.names`` holds the ``nodes``' ids and the names of the ``classes`` and the ``features``.
    ``data.summary`` tells in a few lines what was read. ``data.split_is_ours`` says that the
    split was drawn, and not for a ``train_size``.

    Args:
        nodes: A table with a row per node: CSV, TSV, Parquet or xlsx, perhaps gzipped, or a
            DataFrame. It may be left out if ``edges`` tells all there is about the nodes.
        edges: An edge list in one of those forms, GraphML, GEXF, GML, Pajek, SIF, Matrix Market or
            .npz. Or a NetworkX graph, a SciPy matrix or a PyG Data.
        target: The column to predict. A node whose cell is empty has no label. A list of columns,
            or a pattern such as ``"NR-*"``, gives several targets.
        id: The column of the ids, by default the first. With "none", the rows count from 0.
        features: More features: JSON that maps ids to feature indices, or a matrix.
        ignore: Columns to leave out, as a list or with commas between.
        categorical: Columns whose values are categories just as they are spelt, even numbers.
        raw_features: Do not standardise numeric columns.
        task: "classification" or "regression". By default it is inferred from the target.
        missing: The text that stands for a missing label, such as NA.
        split: The column that says train, val or test. By default one called "split", or masks
            such as "train_mask", or else a seeded, stratified 60/20/20 draw of the labelled nodes.
            Any other column holds groups, which the draw then keeps whole.
        weight: The edge list's column of weights, or "none". By default one called "weight", or
            the third of a list without a header.
        decimal: "." or ",", for a file that does not show which is its decimal mark.
        encoding: The encoding of text files that are neither Unicode nor Windows-1252.
        directed: Do not add reverse edges.
        train_size: The number of training nodes.
        seed: For the drawn split and for train_size.
        ends: The edge list's columns of sources and of targets, as a pair or with a comma between.
        node_header: Whether the node table has a header. Without one, name columns by number.
        edge_header: Whether the edge list has one, or "comment" if it is commented out.
        separator: "tab", "space", ",", ";" or "|", for each file that has that sign.
        like: A graph from ``read_graph``, or a ``NodeGP`` that was fitted to one. The features
            and the edges are then read as they were there, and the classes keep their numbers.
        edge_type: The edge list's column of types, such as relations. They become
            ``data.edge_type``, numbered as in ``data.names.edge_types``.
        time: The column of the nodes' dates or other times, which become ``data.split_time``. A
            GP then predicts each node from earlier ones only, and ``split`` may be the time at
            which the test part begins.

    Example:
        >>> gl.read_graph("docs/example/nodes.csv", "docs/example/edges.csv", "team").num_nodes
        60
    """
    if edges is None:
        raise ValueError(
            "The graph needs edges. Pass --edges, or edges= in Python. Tables alone are for gp, "
            "and in Python for read_tables."
        )
    if isinstance(edges, Data) and nodes is None:
        features = edges.x if features is None else features
        if target is None and edges.y is not None:
            target, task = "y", task or likelihood_of(edges.y).task
    return read_under(Options.among(locals(), unit="node"), nodes, edges, features)[0]


def read_under(
    options: Options, nodes: Any, edges: Any, features: Any
) -> tuple[Data, Table, Edges]:
    """The graph of ``read_graph``, and the node table and the edges that it was made from."""
    if options.like and options.like.linkage:
        raise ValueError(
            "The model was fitted to tables alone. Leave out --edges, or use read_tables."
        )
    links = EdgeInput(open_input(edges, "edges", options), options)
    more = None if features is None else open_input(features, "features", options)
    if nodes is None:
        table = links.implied_nodes(more)
    else:
        table = node_table(open_input(nodes, "nodes", options), options)

    joins = None if nodes is None else links.join
    table, id_column = with_id_column(table, options.id, target_columns(table, options), joins)
    ids, id_origin = checked_ids(table, id_column), f"{table.source}, {table.label(id_column)}"
    ignored = table.find_all(options.ignore, "--ignore")
    forced = table.find_all(options.categorical, "--categorical")
    examples = LabelledTable(table, id_column, options, ignored, forced)

    free = [column for column in examples.free if column != id_column]
    if options.like:
        encoded = encode_like(examples.numbers, free, options.like.columns)
    else:
        encoded = encode_columns(examples.numbers, free, forced, options.raw_features)
    encoded.fates["left out, as asked"] = list(map(table.label, ignored))
    encoded.finish(more and feature_file(more, ids, options), ids, options.like)
    data = Data(x=encoded.take_matrix(), standardized=encoded.standardized)

    pairs = links.between(ids, id_origin)
    del links, joins  # the text of a large list takes as much memory as the graph
    lines = [f"Nodes: {len(ids):,} from {id_origin}", *add_edges(data, pairs, options.directed)]
    lines += [f"Features: {data.num_features:,}", *encoded.summary()]
    _refuse_a_row_of_sums(table, id_column, data)
    return examples.labelled(data, lines, encoded.columns, pairs.type_names), table, pairs


def _refuse_a_row_of_sums(table: Table, id_column: int, data: Data) -> None:
    last = len(table) - 1
    if ends_in_sums(table, id_column) and not (data.edge_index == last).any():
        table.refuse(last, id_column, "has no edges, and looks like a row of sums. Remove it.")
