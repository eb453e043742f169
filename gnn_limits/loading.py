"""The graph that a command's data options describe: a user's files, or a named data set."""

from typing import Any

from torch_geometric.data import Data

from gnn_limits.data.labelled_set import labelled_set
from gnn_limits.datasets.catalogue import load_dataset
from gnn_limits.graph.pyg import labels_graphs
from gnn_limits.graph.sparsify import SPARSIFIERS, sparsified
from gnn_limits.reader.kinds import are_a_set, are_linked_tables
from gnn_limits.reader.read import read_graph
from gnn_limits.reader.read_set import read_graphs
from gnn_limits.reader.read_tables import read_tables
from gnn_limits.runtime.checks import check_choice


def load_graph(
    dataset: str | Data | None = None,
    root: str | None = None,
    seed: int = 0,
    directed: bool = False,
    train_size: int | None = None,
    sparsify: float | None = None,
    sparsifier: str = "resistance",
    unit_weights: bool = False,
    keep_connected: bool = False,
    edge_types: bool = False,
    **files: Any,
) -> Data:
    """The ``files`` of ``read_graph`` if there are any, else a named data set or a given graph.

    Args:
        sparsify: Keep this share of the edges.
        sparsifier: Sample them by effective "resistance", or "uniform".
        unit_weights: Give the kept edges weight 1.
        keep_connected: Keep a spanning tree among them.
        edge_types: As for ``load_dataset``.
    """
    check_choice("sparsifier", sparsifier, SPARSIFIERS)
    if sparsify is None and (unit_weights or keep_connected or sparsifier != "resistance"):
        raise ValueError("Options of the sparsifier need --sparsify, the share of edges to keep.")
    options = {"reweight": not unit_weights, "connected": keep_connected}
    transform = None if sparsify is None else SPARSIFIERS[sparsifier](sparsify, seed, **options)

    if files.get("nodes") is not None or files.get("edges") is not None:
        data = read_graph(directed=directed, train_size=train_size, seed=seed, **files)
    elif given := [
        name for name, value in files.items() if value and name not in ("split", "like")
    ]:
        raise ValueError(f"The option {given[0]} is for your own files. Pass --nodes and --edges.")
    elif isinstance(dataset, str):
        common: dict[str, Any] = {"seed": seed, "directed": directed, "train_size": train_size}
        data = load_dataset(
            dataset, root, split=files.get("split"), edge_types=edge_types, **common
        )
    elif train_size is not None or files.get("split") is not None:
        raise ValueError("train_size and split apply to data that is read here. Set data's masks.")
    else:
        data = dataset
    return data if transform is None else sparsified(data, transform)


def load_for_a_gp(dataset: str | None = None, root: str | None = None, **options: Any) -> Data:
    """``load_graph_or_set``, or linked tables if ``nodes`` come without edges or graphs."""
    if not are_linked_tables(options):
        return load_graph_or_set(dataset, root, **options)
    return read_tables(options.pop("nodes"), options.pop("table", ()), **options)


def load_graph_or_set(dataset: str | None = None, root: str | None = None, **options: Any) -> Data:
    """``load_graph``, or the set of graphs that the options describe, with any types of edge."""
    if not are_a_set(options, dataset, getattr(options.get("like"), "unit", "") == "graph"):
        data = load_graph(dataset, root, edge_types=True, **options)
        return labelled_set(data) if labels_graphs(data) else data
    return read_graphs(**options)
