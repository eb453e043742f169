"""From a user's molecules, or tables of many graphs, to a PyG ``Batch``."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Batch, Data

from gnn_limits.data.labelled_set import DEGREE, degree_categories
from gnn_limits.reader.choices import (
    find_target,
    known_names,
    label_lines,
    labels_in,
    listed_names,
    named_columns,
)
from gnn_limits.reader.connecting import add_edges
from gnn_limits.reader.features import Encoding, encode_columns, encode_like
from gnn_limits.reader.grouped import Grouping, read_grouped
from gnn_limits.reader.inputs import Reader
from gnn_limits.reader.members import LeftOut, Members
from gnn_limits.reader.molecules import read_molecules, smiles_column
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.split import Split
from gnn_limits.reader.targets import TASKS
from gnn_limits.runtime import memory
from gnn_limits.runtime.checks import check_choice, check_count
from gnn_limits.schema.columns import Column, OpenCategorical
from gnn_limits.schema.matching import magnitude, matched_to
from gnn_limits.schema.schema import Schema

_MOST_WARNINGS = 10  # about rows that give no graph
_FOR_EDGE_LISTS = "graph_id", "directed", "weight", "edge_type", "ends", "edge_header"
_TWO_FORMS = (
    "A set of graphs is either a table of SMILES, given as --graphs, or --edges with --graph-id, "
    "and perhaps --nodes and --graphs."
)


def read_graphs(
    graphs: Any = None,
    target: str | None = None,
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

    Args:
        graphs: A table with a row per graph, in any form that ``read_graph`` takes. It may be left
            out if the node table has each graph's label at all its nodes.
        target: The column to predict. A graph whose cell is empty has no label.
        smiles: The column of the molecules, by default one with "smiles" in its name.
        nodes: For graphs other than molecules, a table with a row per node. It may be left out.
        edges: Their edge list.
        graph_id: The column that says which graph a row of those tables belongs to. If the edge
            list has it too, graphs may use the same ids for their nodes.
        columns: Further columns of ``graphs`` that are features. No others are read.
        id: The column of the molecules' ids, or else of the nodes' ids.
        like: A set from ``read_graphs``, or a ``GraphGP`` that was fitted to one.
        ignore: As for ``read_graph``. Likewise the other arguments, and in ``options`` its
            ``weight``, ``edge_type``, ``ends``, ``decimal``, ``encoding``, ``separator``,
            ``node_header`` and ``edge_header``.

    Example:
        >>> molecules = gl.read_graphs("docs/example/molecules.csv", "boiling point")
        >>> molecules.num_graphs, molecules.names.edge_types
        (40, ['aromatic', 'double', 'single'])
    """
    check_count("seed", seed, minimum=0)
    if task is not None:
        check_choice("task", task, TASKS)
    reader = Reader(**options)
    if known := known_names(like, "graph"):
        reader.weight, directed = reader.weight or known.weight, directed or known.directed
        reader.edge_type, graph_id = reader.edge_type or known.edge_type, graph_id or known.graph_id
    hint = target or (known and known.target) or None
    if nodes is None and edges is None:
        _check_for_molecules(graphs, known, options | {"directed": directed, "graph_id": graph_id})
        members, smiles = _molecules(reader, graphs, smiles, id, target, known)
    else:
        graph_id = _checked_for_tables(graphs, edges, graph_id, smiles, columns)
        table = None if graphs is None else reader.nodes(reader.open(graphs, "graphs"), hint)
        how = Grouping(graph_id, id, hint, split, ignore, categorical)
        members = read_grouped(reader, table, nodes, edges, how)
    members, left_out = _without_problems(members)

    table, union = members.graphs, Data(num_nodes=len(members.owners))
    target_column = find_target(table, target, known)
    parts = Split.of(table, split, {target_column})
    numbers = Numbers(table, reader.decimal, (members.id_column,), reader.notes)
    edge_lines = add_edges(union, members.edges, directed)
    of_nodes = _node_features(members, union, reader, raw_features, known)
    taken = {target_column, *parts.columns}
    chosen, forced = _chosen_columns(members, taken, columns, categorical, ignore)
    if known:
        of_graphs = _graph_features_like(numbers, taken, chosen, known)
    else:
        of_graphs = encode_columns(numbers, chosen, forced, raw_features, OpenCategorical)
    union.x = _features(of_nodes, of_graphs, members.owners)

    ids, all_columns = table.text(members.id_column), (*of_nodes.columns, *of_graphs.columns)
    lines = _graph_lines(members, left_out) + edge_lines
    for what, encoded in (("nodes", of_nodes), ("graphs", of_graphs)):
        width = sum(column.width for column in encoded.columns)
        lines += [f"Features of the {what}: {width:,}", *encoded.summary()]
    own = {"y": torch.full((len(ids),), torch.nan)}
    if labels := labels_in(numbers, target_column, task, missing, known):
        masks = parts.of_labels(ids, labels, train_size, seed)
        own = {"y": labels.y} | masks
        lines += label_lines(labels, masks, None if known else parts.origin, "graph")
    names = Schema(
        nodes=ids.to_numpy(zero_copy_only=False),
        classes=labels.classes if labels else [],
        features=[name for column in all_columns for name in column.feature_names],
        columns=all_columns,
        target=labels.name if labels else "",
        split=parts.origin,
        weight=reader.weight,
        directed=directed,
        magnitude=magnitude(union.x),
        edge_type=reader.edge_type,
        edge_types=members.edges.types.words if members.edges.types else (),
        unit="graph",
        smiles=smiles,
        graph_id=graph_id,
        id_column=table.label(members.id_column),
        graph_columns=len(of_graphs.columns),
    )
    batch = _batch(union, members.owners, own, names)
    batch.left_out, batch.split_is_ours = left_out, not parts.origin and train_size is None
    batch.summary = "\n".join(lines + list(dict.fromkeys(reader.notes)))
    return matched_to(known, batch) if known else batch


def _check_for_molecules(graphs: Any, known: Schema | None, options: dict[str, Any]) -> None:
    if graphs is None:
        raise ValueError(_TWO_FORMS)
    if known and not known.smiles:
        raise ValueError("The model was fitted to graphs from an edge list. Pass --edges.")
    if given := [name for name in _FOR_EDGE_LISTS if options.get(name)]:
        raise ValueError(
            f"--{given[0].replace('_', '-')} is for graphs from --edges, and molecules have their "
            "bonds. Leave it out, or pass --edges."
        )


def _checked_for_tables(
    graphs: Any, edges: Any, graph_id: str | None, smiles: str | None, columns: str | Sequence[str]
) -> str:
    """``graph_id``, if these arguments fit a set that comes as tables of nodes and edges."""
    if columns and graphs is None:
        raise ValueError(
            "--columns chooses among the columns of --graphs. Leave it out: those of --nodes are "
            "features unless --ignore names them."
        )
    if smiles is not None or edges is None or graph_id is None:
        raise ValueError(_TWO_FORMS)
    return graph_id


def _molecules(
    reader: Reader,
    source: Any,
    smiles: str | None,
    id_name: str | None,
    target: str | None,
    known: Schema | None,
) -> tuple[Members, str]:
    """The molecules of a table, and the name of their column. A model's own name goes first."""
    earlier = known.smiles if known else None
    table = reader.nodes(reader.open(source, "graphs"), smiles or earlier or target or "smiles")
    if smiles is None and earlier and table.search(earlier) is not None:
        smiles = earlier
    column = smiles_column(table, smiles)
    members = read_molecules(table, column, id_name, find_target(table, target, known), known)
    return members, table.label(column)


def _without_problems(members: Members) -> tuple[Members, LeftOut]:
    """Warn of the rows that give no graph, and drop them."""
    table, rows = members.graphs, list(members.problems)
    reasons = [f"{table.place(row)}: {why}" for row, why in members.problems.items()]
    if len(rows) == len(table):
        first = f", {reasons[0]}" if reasons else " has no rows"
        raise ValueError(f"No row gives a graph. {table.source}{first}. Check the table.")
    for reason in reasons[:_MOST_WARNINGS]:
        warnings.warn(f"{table.source}, {reason}. That row is left out.", stacklevel=3)
    if (more := len(rows) - _MOST_WARNINGS) > 0:
        warnings.warn(f"{more:,} more rows give no graph, and are left out.", stacklevel=3)
    kept = ~np.isin(np.arange(len(table)), rows)
    ids = table.text(members.id_column).filter(~kept).to_pylist()
    remaining = members._replace(graphs=table.rows(kept), owners=kept.cumsum()[members.owners] - 1)
    return remaining, LeftOut(rows, ids, reasons)


def _graph_lines(members: Members, left_out: LeftOut) -> list[str]:
    table, sizes = members.graphs, np.bincount(members.owners)
    lines = [
        f"Graphs: {len(table):,} from {members.origin}",
        f"  ids: {table.label(members.id_column)}",
    ]
    if left_out.rows:
        lines.append(f"  rows left out, as they give no graph: {len(left_out.rows):,}")
    return [*lines, f"Nodes: {sizes.sum():,}, up to {sizes.max():,} in a graph"]


def _model_columns(known: Schema) -> tuple[Sequence[Column], Sequence[Column]]:
    """Those of the nodes, and those of the graphs."""
    count = len(known.columns) - known.graph_columns
    return known.columns[:count], known.columns[count:]


def _node_features(
    members: Members, union: Data, reader: Reader, raw: bool, known: Schema | None
) -> Encoding:
    """Nodes that have no others get their degree."""
    others = set(range(len(members.nodes.names))) - set(members.features)
    numbers = Numbers(members.nodes, reader.decimal, tuple(others), reader.notes)
    theirs = _model_columns(known)[0] if known else ()
    if known:
        encoded = encode_like(numbers, members.features, [c for c in theirs if c.name != DEGREE])
    else:
        encoded = encode_columns(
            numbers, members.features, members.categorical, raw, OpenCategorical
        )
    if not encoded.blocks:
        degrees = degree_categories(union)
        encoded.add(theirs[-1] if known else OpenCategorical(DEGREE, tuple(degrees.words)), degrees)
        encoded.fates["none given"].append("each node's degree, as a category")
    return encoded


def _chosen_columns(
    members: Members,
    taken: set[int | None],
    columns: str | Sequence[str],
    categorical: str | Sequence[str],
    ignore: str | Sequence[str],
) -> tuple[list[int], list[int]]:
    """The features in the table of graphs, and the categorical ones among them.

    ``taken`` hold its target and its split, which are never features.
    """
    table = members.graphs

    def not_of_nodes(names: str | Sequence[str], option: str) -> list[int]:
        own = [name for name in listed_names(table, names) if members.nodes.search(name) is None]
        return named_columns(table, own, option)

    named = named_columns(table, columns, "--columns")
    if clash := [table.label(column) for column in named if column in taken]:
        raise ValueError(f"{clash[0]!r} holds the target or the split. Take it out of --columns.")
    forced = not_of_nodes(categorical, "--categorical")
    barred = {*taken, *not_of_nodes(ignore, "--ignore")}
    chosen = [column for column in dict.fromkeys([*named, *forced]) if column not in barred]
    return chosen, [column for column in forced if column in chosen]


def _graph_features_like(
    numbers: Numbers, taken: set[int | None], chosen: list[int], known: Schema
) -> Encoding:
    """Those that the model has, among which all ``chosen`` ones must be."""
    table, theirs = numbers.table, _model_columns(known)[1]
    used = {table.search(column.name) for column in theirs}
    if unused := [table.label(column) for column in chosen if column not in used]:
        raise ValueError(f"The model does not use {unused[0]!r}. Do not name it, or fit again.")
    encoded = encode_like(numbers, [c for c in range(len(table.names)) if c not in taken], theirs)
    encoded.fates.pop("left out, as the model does not use them")
    return encoded


def _features(of_nodes: Encoding, of_graphs: Encoding, owners: np.ndarray) -> torch.Tensor:
    """Each node's own, followed by those of its graph."""
    entries = len(owners) * sum(c.width for c in (*of_nodes.columns, *of_graphs.columns))
    memory.require(12 * entries, f"A matrix of {entries:,} features", "Leave out columns.")
    shared = [of_graphs.take_matrix().to_dense()[owners]] if of_graphs.blocks else []
    return torch.cat([of_nodes.take_matrix().to_dense(), *shared], 1)


def _batch(union: Data, owners: np.ndarray, own: dict[str, torch.Tensor], names: Schema) -> Batch:
    """The graphs into which ``owners`` divides ``union``. ``own`` has an entry for each."""
    count, edge_owners = len(names.nodes), owners[union.edge_index[0].numpy()]
    node_order, edge_order = (np.argsort(each, stable=True) for each in (owners, edge_owners))
    starts = np.searchsorted(owners[node_order], np.arange(count + 1))
    places = torch.from_numpy(np.argsort(node_order) - starts[owners])  # within a node's graph
    node_groups = np.split(node_order, starts[1:-1])
    edge_groups = np.split(edge_order, np.bincount(edge_owners, minlength=count).cumsum()[:-1])
    graphs = []
    for i, (its_nodes, its_edges) in enumerate(zip(node_groups, edge_groups, strict=True)):
        graph = Data(union.x[its_nodes], places[union.edge_index[:, its_edges]], names=names[i])
        graph.update({k: union[k][its_edges] for k in ("edge_weight", "edge_type") if k in union})
        graphs.append(graph.update({name: values[i, None] for name, values in own.items()}))
    batch = Batch.from_data_list(graphs)
    batch.names = names
    return batch
