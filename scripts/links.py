"""Score ``LinkGP`` on hidden edges: the figures of docs/results.md, "Links".

    python scripts/links.py --root DATA [--only WORD] [--seeds 0 1 2 3 4] [--top] [--encoder]

A tenth of the edges is hidden, or 15% in a citation graph, and the AUC is against as many random
pairs that are no edges. With --top, it also counts the hidden edges among the graph's likeliest and
among each node's ten, beside the sum of their chances, and measures what the search misses.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measuring import timed
from sklearn.metrics import roc_auc_score
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

import gnn_limits as gl
from gnn_limits.cli.output import print_table

SHARES = {"USAir": 0.1, "PB": 0.1, "Yeast": 0.1, "Power": 0.1, "Cora": 0.15, "CiteSeer": 0.15}
COUNT, NODES = 10, 200  # edges for each of so many nodes


def graph_of(name: str, root: Path) -> tuple[np.ndarray, int, torch.Tensor | None]:
    """Each edge once, the number of nodes, and any features."""
    if (path := root / "Links" / f"{name.lower()}.csv").exists():
        edges = np.sort(pd.read_csv(path).to_numpy().T, 0)
        return edges, int(edges.max()) + 1, None
    data = gl.load_dataset(name, str(root))
    return data.edge_index[:, data.edge_index[0] < data.edge_index[1]].numpy(), len(data.x), data.x


def are_among(pairs: np.ndarray, edges: np.ndarray, nodes: int) -> np.ndarray:
    return np.isin(*(own.min(0) * nodes + own.max(0) for own in (pairs, edges)))


def lists(gp: gl.LinkGP, hidden: np.ndarray, nodes: int, seed: int) -> dict[str, float]:
    """What the two kinds of list promise and find, and the search's recall against all pairs."""
    some = np.random.default_rng(seed).choice(nodes, NODES, replace=False)
    found = {}
    for name, (pairs, chances) in (
        ("top", gp.top(hidden.shape[1] // 2)),
        ("ten", gp.top(COUNT, some)),
    ):
        found[f"{name}, promised"] = float(chances.mean())
        found[f"{name}, found"] = are_among(pairs.numpy(), hidden, nodes).mean()
    every = np.stack([some.repeat(nodes), np.tile(np.arange(nodes), NODES)])
    exact = gp.predict(every).mean[:, 1].reshape(NODES, nodes)
    last = exact.where(exact < 1, 0).topk(COUNT).values[:, -1:]
    return found | {
        "recall": float((chances.reshape(NODES, -1) >= last * (1 - 1e-4)).double().mean())
    }


def scores(name: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    edges, nodes, x = graph_of(name, Path(options.root))
    random, share = np.random.default_rng(seed), SHARES[name]
    hidden, known = np.split(random.permutation(edges, axis=1), [int(share * edges.shape[1])], 1)
    others = random.integers(nodes, size=(2, 2 * hidden.shape[1]))
    others = others[:, (others[0] != others[1]) & ~are_among(others, edges, nodes)]
    pairs = np.hstack([hidden, others[:, : hidden.shape[1]]])

    data = Data(x, to_undirected(torch.from_numpy(known)), num_nodes=nodes)
    gp = gl.LinkGP(gl.GCN() if options.encoder else None, missing=share)
    seconds, _ = timed(gp.fit, data)
    is_edge = np.arange(pairs.shape[1]) < hidden.shape[1]
    found = {"AUC": roc_auc_score(is_edge, gp.predict(pairs).mean[:, 1]), "fit s": seconds}
    return found | (lists(gp, hidden, nodes, seed) if options.top else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", default=os.environ.get("GNN_LIMITS_DATA"), help="the data folder")
    parser.add_argument("--only", default="", help="run the graphs whose name holds this text")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--top", action="store_true", help="check the lists of likeliest edges")
    parser.add_argument("--encoder", action="store_true", help="a GCN in the default's place")
    options = parser.parse_args()

    rows = []
    for name in (name for name in SHARES if options.only.lower() in name.lower()):
        runs = pd.DataFrame([scores(name, seed, options) for seed in options.seeds])
        rows.append([name, *(f"{own:.4g}" for own in (*runs.mean(), runs["AUC"].sem()))])
    print_table("Means over the seeds", ["graph", *runs, "AUC's error"], rows)


if __name__ == "__main__":
    main()
