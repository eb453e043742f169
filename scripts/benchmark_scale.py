"""Time and memory on large inputs, and how they grow.

    python scripts/benchmark_scale.py [--root DATA] [case ...]

Each line is one run in a process of its own. Its memory includes the imports and the graph.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import torch
from measuring import isolated, peak_gigabytes, timed
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.datasets.synthetic import block_model
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.engine.nystrom import default_inducing
from gnn_limits.graph.edge_lists import simple_edges
from gnn_limits.graph.graph import Graph
from gnn_limits.primitives.dispatch import plain_path
from gnn_limits.priors import node_parts as parts

Figures = dict[str, Any]


def few_labels(data: Data, **options: Any) -> gl.NodeGP:
    data.val_mask = None
    return gl.NodeGP(gl.GCN(), "ntk", learn=(), dtype=torch.float32, **options).fit(data)


def exact(nodes: int, everything: bool) -> Figures:
    """1,000 labels. Means and variances of 10,000 nodes, or the means of all."""
    data = gl.load_dataset(f"BlockModel:{nodes}", train_size=1000)
    ids = torch.arange(nodes) if everything else data.test_mask.nonzero().flatten()[:10_000]
    fit, gp = timed(few_labels, data)
    seconds, prediction = timed(gp.predict, ids, variance=not everything)
    figures = {
        "fit s": fit,
        "predict s": seconds,
        "accuracy": prediction.scores(data.y[ids])["accuracy"],
    }
    if everything:
        return figures
    block = gl.GCN().kernels(data, ids[:2000], data.train_mask, torch.float32, kind="ntk")[1]
    with plain_path():
        plain = gl.GCN().kernels(data, ids[:2000:40], gp.training_nodes[::20], torch.float32)[1]
    assert block is not None
    assert plain is not None
    return figures | {"against plain": float((block[::40, ::20] / plain - 1).abs().max())}


def _power_law(path: Path) -> None:
    """The block model's features and labels, on edges whose degrees fall with exponent 2.5."""
    data, rng = gl.load_dataset("BlockModel:1000000", train_size=1000), np.random.default_rng(0)
    weights = np.arange(1, data.num_nodes + 1) ** (-2 / 3)
    pairs = torch.from_numpy(rng.choice(data.num_nodes, (2, 5_000_000), p=weights / weights.sum()))
    data.edge_index, data.train_mask[0] = torch.cat([pairs, pairs.flip(0)], 1), True
    torch.save(data.to_dict(), path)


def hubs(path: Path) -> Figures:
    """The largest hub has a label, and the three largest are among the 10,000 predicted nodes."""
    data = Data.from_dict(torch.load(path, weights_only=True))
    ids = torch.cat([torch.arange(3), data.test_mask.nonzero().flatten()[:9997]])
    before = psutil.Process().memory_info().rss / 1e9
    seconds, _ = timed(lambda: few_labels(data, max_memory="1GB").predict(ids))
    degree = data.edge_index[0, data.edge_index[1] == 0].unique().numel()
    return {
        "s": seconds,
        "largest degree": degree,
        "GB beyond the graph": peak_gigabytes() - before,
    }


def _block_model(path: Path, nodes: int) -> None:
    raw = block_model(nodes, seed=0, features=32)
    edge_index, _ = simple_edges(raw.edges, None, nodes, both_ways=True)
    graph = {"x": torch.from_numpy(raw.x), "edge_index": edge_index, "y": torch.from_numpy(raw.y)}
    torch.save(graph | {"train_mask": torch.arange(nodes) < 1000}, path)


def default_prior(path: Path) -> Figures:
    """``NodeGP()`` on 1,000 labels, and 10,000 means and variances.

    At any size it is offered the parts that it would get on ten million nodes.
    """
    data = Data.from_dict(torch.load(path, weights_only=True))
    ids, limit = torch.arange(1000, 11_000), parts.MOST_ENTRIES * data.num_nodes // 10**7
    with mock.patch.object(parts, "MOST_ENTRIES", limit):
        fit, gp = timed(gl.NodeGP().fit, data)
    seconds, prediction = timed(gp.predict, ids)
    accuracy, kept = prediction.scores(data.y[ids])["accuracy"], list(gp.fitted_values["weights"])
    return {"fit s": fit, "predict s": seconds, "accuracy": accuracy, "parts": kept}


def nystrom(name: str, train_size: int | None, depth: int) -> Figures:
    """Fit, and predict every node with its variance."""
    data = gl.load_dataset(name, train_size=train_size)
    inducing = default_inducing(LimitKernel(gl.GCN(depth).layers, Graph.read(data)))
    fit, gp = timed(
        gl.NodeGP(gl.GCN(depth), "ntk", inducing=inducing, dtype=torch.float32).fit, data
    )
    seconds, prediction = timed(gp.predict)
    accuracy = prediction[data.test_mask].scores(data.y[data.test_mask])["accuracy"]
    errors = {key: gp.fitted_values[key] for key in ("inducing", "kernel_error", "missed_variance")}
    return {"fit s": fit, "predict s": seconds, "accuracy": accuracy} | errors


def _tables(folder: Path, nodes: int) -> None:
    rng, ids = np.random.default_rng(0), np.array([f"n{i:07d}" for i in range(nodes)], object)
    table = pd.DataFrame(rng.normal(size=(nodes, 8)).round(4)).add_prefix("x")
    table = table.assign(kind=rng.choice(list("abcde"), nodes), y=rng.choice(["p", "q", ""], nodes))
    table.set_index(ids).to_csv(folder / "nodes.csv", index_label="id")
    edges = pd.DataFrame(
        ids[rng.integers(nodes, size=(10 * nodes, 2))], columns=["source", "target"]
    )
    edges.to_csv(folder / "edges.csv", index=False)


def reading(folder: Path) -> Figures:
    read, before = gl.read_graph, peak_gigabytes()
    seconds, _ = timed(read, folder / "nodes.csv", folder / "edges.csv", "y")
    return {"s": seconds, "GB beyond the imports": peak_gigabytes() - before}


def sparsifying(name: str) -> Figures:
    data = gl.load_dataset(name)
    return {"edges": data.num_edges // 2, "s": timed(gl.EffectiveResistance(0.1), data)[0]}


def graph_gram(name: str) -> Figures:
    """Both kernels of GIN at 4 layers and MLP depth 2, in float64."""
    graphs = gl.load_dataset(name).to_data_list()
    gl.GIN(4).graph_kernels(graphs[:50])
    seconds, _ = timed(gl.GIN(4).graph_kernels, graphs)
    return {"s": seconds, "ms a pair": 2000 * seconds / (len(graphs) * (len(graphs) + 1))}


def start_up() -> Figures:
    command = [sys.executable, "-m", "gnn_limits", "--help"]
    return {"s": min(timed(subprocess.run, command, capture_output=True)[0] for _ in range(5))}


def show(function: Callable[..., Figures], *args: Any) -> None:
    figures, gigabytes = isolated(function, *args)
    values = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in figures.items())
    what = ", ".join(str(getattr(arg, "name", arg)) for arg in args)
    print(f"{function.__name__}({what}): {', '.join(values)}, GB {gigabytes:.1f}", flush=True)


def show_chosen(cases: dict[str, list[tuple[Any, ...]]], description: str) -> None:
    """``show`` each run of the cases that the command line names, or of all."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(cases)}; by default all")
    if unknown := set(chosen := parser.parse_args().cases or cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    for case in chosen:
        for arguments in cases[case]:
            show(*arguments)


def run(case: str, scratch: Path) -> None:
    match case:
        case "exact":
            for everything in (False, True):
                for nodes in (100_000, 1_000_000):
                    show(exact, nodes, everything)
        case "default":
            for nodes in (1_000_000, 10_000_000):
                isolated(_block_model, path := scratch / f"{nodes} nodes.pt", nodes)
                show(default_prior, path)
        case "hubs":
            isolated(_power_law, scratch / "power-law")
            show(hubs, scratch / "power-law")
        case "nystrom":
            show(nystrom, "BlockModel:170000", 90_000, 2)
            show(nystrom, "BlockModel:170000", 90_000, 3)
        case "reading":
            for nodes in (10_000, 100_000, 1_000_000):
                (folder := scratch / f"{nodes} nodes").mkdir()
                isolated(_tables, folder, nodes)
                show(reading, folder)
        case "sparsifying":
            for name in ("Squirrel", "PubMed", "BlockModel:20000", "BlockModel:200000"):
                show(sparsifying, name)
        case "graphs":
            for name in ("PROTEINS", "NCI1"):
                show(graph_gram, name)
        case "start":
            show(start_up)


def main() -> None:
    cases = ["exact", "default", "hubs", "nystrom"]
    cases += ["reading", "sparsifying", "graphs", "start"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(cases)}; by default all")
    parser.add_argument("--root", help="the data folder, if not GNN_LIMITS_DATA")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    if options.root:
        os.environ["GNN_LIMITS_DATA"] = options.root
    with tempfile.TemporaryDirectory() as scratch:
        for case in options.cases or cases:
            run(case, Path(scratch))


if __name__ == "__main__":
    main()
