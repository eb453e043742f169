"""From a user's molecules, or tables of many graphs, to a PyG ``Batch``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Batch, Data

from gnn_limits.data.labelled_set import DEGREE, degree_categories
from gnn_limits.data.splits import PARTS
from gnn_limits.reader.encode.connecting import add_edges
from gnn_limits.reader.encode.features import Encoding, encode_columns, encode_like
from gnn_limits.reader.inputs import node_table, open_input
from gnn_limits.reader.labelled_table import LabelledTable
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.options import Options
from gnn_limits.reader.sets.grouped import read_grouped
from gnn_limits.reader.sets.members import Members
from gnn_limits.reader.sets.molecules import read_molecules
from gnn_limits.runtime import memory
from gnn_limits.schema.columns import OpenCategorical

_FOR_EDGE_LISTS = "graph_id", "directed", "weight", "edge_type", "ends", "edge_header"
_TWO_FORMS = (
    "A set of graphs is either a table of SMILES, given as --graphs, or --edges with --graph-id, "
    "and perhaps --nodes and --graphs."
)


def read_graphs(
    graphs: Any = None,
    target: str | Sequence[str] | None = None,
    *,
    smiles: str | None = None,
    nodes: Any = None,
    edges: Any = None,
    graph_id: str | None = None,
    columns: str | Sequence[str] = (),
    id: str | None = None,
    ignore: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    raw_features: bool = False,
    task: str | None = None,
    missing: str | None = None,
    split: str | None = None,
    directed: bool = False,
    train_size: int | None = None,
    seed: int = 0,
    like: Any = None,
    **options: Any,
) -> Batch:
    """Your own molecules or other graphs, as a ``Batch`` whose ``y`` and masks have an entry each.

    It has ``names``, ``summary`` and ``split_is_ours`` as from ``read_graph``. A row that gives no
    graph, such as a wrong SMILES, gets a warning, and is in ``left_out`` and not in the set.
    ``GraphGP.predict``, given the set, leaves a gap for it.

    Args:
        graphs: A table with a row per graph, in any form that ``read_graph`` takes. It may be left
            out if the node table has each graph's label at all its nodes.
        target: The column to predict. A graph whose cell is empty has no label. A list of
            columns, or a pattern such as ``"NR-*"``, gives several targets.
        smiles: The column of the molecules, by default one with "smiles" in its name.
        nodes: For graphs other than molecules, a table with a row per node. It may be left out.
        edges: Their edge list.
        graph_id: The column that says which graph a row of those tables belongs to. If the edge
            list has it too, graphs may use the same ids for their nodes.
        columns: Further columns of ``graphs`` that are features. No others are read.
        id: The column of the molecules' ids, or else of the nodes' ids.
        split: As for ``read_graph``, or "scaffold" to keep molecules of one scaffold together.
        like: A set from ``read_graphs``, or a ``GraphGP`` that was fitted to one.
        ignore: As for ``read_graph``. Likewise the other arguments, and in ``options`` its
            ``time``, ``weight``, ``edge_type``,
            ``ends``, ``decimal``, ``encoding``, ``separator``,
            ``node_header`` and ``edge_header``.

    Example:
        >>> molecules = gl.read_graphs("docs/example/molecules.csv", "boiling point")
        >>> molecules.num_graphs, molecules.names.edge_types
        (40, ['aromatic', 'double', 'single'])
    """
    given = Options.among(locals(), unit="graph", **options)
    graph_id = graph_id or (given.like.graph_id if given.like else None)
    if nodes is None and edges is None:
        _check_for_molecules(graphs, given, graph_id)
        members = read_molecules(open_input(graphs, "graphs", given), smiles, given)
    else:
        if smiles is not None or edges is None or graph_id is None:
            raise ValueError(_TWO_FORMS)
        if columns and graphs is None:
            raise ValueError(
                "--columns chooses among the columns of --graphs. Leave it out: those of --nodes "
                "are features unless --ignore names them."
            )
        table = None if graphs is None else node_table(open_input(graphs, "graphs", given), given)
        members = read_grouped(table, nodes, edges, graph_id, given)
    members, left_out = members.without_problems()

    table, sizes = members.graphs, np.bincount(members.owners)
    whole, part = ("molecule", "atom") if members.smiles else ("graph", "node")
    lines = [f"{whole.title()}s: {len(table):,} from {members.origin}"]
    lines += [f"  ids: {table.label(members.id_column)}"]
    if left_out.rows:
        lines += [f"  rows left out, as they give no {whole}: {len(left_out.rows):,}"]
    lines += [f"{part.title()}s: {sizes.sum():,}, up to {sizes.max():,} in a {whole}"]
    lines += add_edges(union := Data(num_nodes=len(members.owners)), members.edges, given.directed)

    of_nodes = _node_features(members, union, given)
    examples, of_graphs = _graph_features(members, columns, given)
    for what, encoded in ((part, of_nodes), (whole, of_graphs)):
        lines += [f"Features of the {what}s: {encoded.width:,}", *encoded.summary()]
    union.x = _features(of_nodes, of_graphs, members.owners)
    union.y, union.split_is_ours = torch.full((len(table),), torch.nan), False
    union = examples.labelled(
        union,
        lines,
        of_nodes.columns + of_graphs.columns,
        members.edges.type_names,
        smiles=members.smiles,
        graph_id=graph_id,
        graph_columns=len(of_graphs.columns),
    )
    about = {name: union[name] for name in ("names", "summary", "split_is_ours")}
    return _batch(union, members.owners).update(about | {"left_out": left_out})


def _check_for_molecules(graphs: Any, options: Options, graph_id: str | None) -> None:
    if graphs is None:
        raise ValueError(_TWO_FORMS)
    if options.like and not options.like.smiles:
        raise ValueError("The model was fitted to graphs from an edge list. Pass --edges.")
    values = vars(options) | {"graph_id": graph_id}
    if given := [name for name in _FOR_EDGE_LISTS if values[name]]:
        raise ValueError(
            f"--{given[0].replace('_', '-')} is for graphs from --edges, and molecules have their "
            "bonds. Leave it out, or pass --edges."
        )


def _node_features(members: Members, union: Data, options: Options) -> Encoding:
    """The features in the table of nodes or, if it has none, each node's degree."""
    others, like = set(range(len(members.nodes.names))) - set(members.features), options.like
    numbers = Numbers(members.nodes, options.decimal, tuple(others), options.notes)
    theirs = like.columns[: len(like.columns) - like.graph_columns] if like else ()
    if like:
        encoded = encode_like(numbers, members.features, [c for c in theirs if c.name != DEGREE])
    else:
        how = members.categorical, options.raw_features, OpenCategorical
        encoded = encode_columns(numbers, members.features, *how)
    if not encoded.blocks:
        degrees = degree_categories(union)
        encoded.add(theirs[-1] if like else OpenCategorical(DEGREE, tuple(degrees.words)), degrees)
        encoded.fates["none given"].append("each node's degree, as a category")
    return encoded


def _graph_features(
    members: Members, columns: str | Sequence[str], options: Options
) -> tuple[LabelledTable, Encoding]:
    """The table of graphs, and the features in it: those that are named, or that a model has."""
    table, like = members.graphs, options.like

    def not_of_nodes(names: str | Sequence[str], option: str) -> list[int]:
        own = [name for name in table.names_in(names) if members.nodes.search(name) is None]
        return table.find_all(own, option)

    named, ignored = table.find_all(columns, "--columns"), not_of_nodes(options.ignore, "--ignore")
    forced = not_of_nodes(options.categorical, "--categorical")
    examples = LabelledTable(table, members.id_column, options, ignored, forced)
    if clash := [table.label(c) for c in named if c not in (*examples.free, *ignored)]:
        raise ValueError(f"{clash[0]!r} holds the target or the split. Take it out of --columns.")
    chosen = [column for column in dict.fromkeys([*named, *forced]) if column in examples.free]
    if not like:
        how = forced, options.raw_features, OpenCategorical
        return examples, encode_columns(examples.numbers, chosen, *how)

    theirs = like.columns[len(like.columns) - like.graph_columns :]
    used = {table.search(column.name) for column in theirs}
    if unused := [table.label(column) for column in chosen if column not in used]:
        raise ValueError(f"The model does not use {unused[0]!r}. Do not name it, or fit again.")
    return examples, encode_like(examples.numbers, [c for c in examples.free if c in used], theirs)


def _features(of_nodes: Encoding, of_graphs: Encoding, owners: np.ndarray) -> torch.Tensor:
    """Each node's own features, followed by those of its graph."""
    entries = len(owners) * (of_nodes.width + of_graphs.width)
    memory.require(12 * entries, f"A matrix of {entries:,} features", "Leave out columns.")
    shared = [of_graphs.take_matrix().to_dense()[owners]] if of_graphs.blocks else []
    own = of_nodes.take_matrix().to_dense()
    return torch.cat([own, *shared], 1) if shared else own


def _batch(union: Data, owners: np.ndarray) -> Batch:
    """The graphs into which ``owners`` divides ``union``, whose labels and masks are per graph."""
    count, edge_owners = len(union.y), owners[union.edge_index[0].numpy()]
    node_order, edge_order = (np.argsort(each, stable=True) for each in (owners, edge_owners))
    starts = np.searchsorted(owners[node_order], np.arange(count + 1))
    places = torch.from_numpy(np.argsort(node_order) - starts[owners])  # within a node's graph
    # Views, since very many small copies would keep their memory from the system for good.
    xs = union.x[node_order].split(np.diff(starts).tolist())
    edge_counts = np.bincount(edge_owners, minlength=count).tolist()
    of_edges = {"edge_index": places[union.edge_index[:, edge_order]].split(edge_counts, 1)}
    for name in (name for name in ("edge_weight", "edge_type") if name in union):
        of_edges[name] = union[name][edge_order].split(edge_counts)
    own = {
        k: union[k]
        for k in ("y", "split_group", "split_time", *(f"{part}_mask" for part in PARTS))
        if k in union
    }
    graphs = []
    for i, x in enumerate(xs):
        graph = Data(
            x, names=union.names[i], **{name: parts[i] for name, parts in of_edges.items()}
        )
        graphs.append(graph.update({name: values[i, None] for name, values in own.items()}))
    return Batch.from_data_list(graphs)
