"""The graph that a command's data options describe."""

from typing import Any

import torch
from torch_geometric.data import Batch, Data

from gnn_limits.checks import check_choice
from gnn_limits.graph.datasets import load_dataset
from gnn_limits.graph.sparsify import SPARSIFIERS
from gnn_limits.reader.read import read_graph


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
    **files: Any,
) -> Data:
    """The ``files`` of ``read_graph`` if there are any, else a named data set or a given graph.

    Args:
        sparsify: Keep this share of the edges.
        sparsifier: Sample them by effective "resistance", or "uniform".
        unit_weights: Give the kept edges weight 1.
        keep_connected: Keep a spanning tree among them.
    """
    check_choice("sparsifier", sparsifier, SPARSIFIERS)
    if sparsify is None and (unit_weights or keep_connected or sparsifier != "resistance"):
        raise ValueError("Options of the sparsifier need --sparsify, the share of edges to keep.")
    options = {"reweight": not unit_weights, "connected": keep_connected}
    transform = None if sparsify is None else SPARSIFIERS[sparsifier](sparsify, seed, **options)

    if files.get("nodes") is not None or files.get("edges") is not None:
        data = read_graph(directed=directed, train_size=train_size, seed=seed, **files)
    elif given := [name for name, value in files.items() if value]:
        raise ValueError(f"The option {given[0]} is for your own files. Pass --nodes and --edges.")
    elif isinstance(dataset, str):
        data = load_dataset(dataset, root, seed=seed, directed=directed, train_size=train_size)
    elif train_size is not None:
        raise ValueError("train_size applies to data that is read here. Thin data.train_mask.")
    else:
        data = dataset
    if transform is None:
        return data
    before = data.num_edges
    data = (
        Batch.from_data_list(list(map(transform, data.to_data_list())))
        if isinstance(data, Batch)
        else transform(data)
    )
    data.summary = (
        f"{data.get('summary', '')}\nSparsified: {data.num_edges // 2:,} of {before // 2:,} edges "
        f"kept, with a spectral error of {torch.as_tensor(data.spectral_error).max():.2f}"
    ).lstrip()
    return data
