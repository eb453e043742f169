"""Tables as users have them: the manual's example, and seeded ones."""

import numpy as np
import pandas as pd
import torch

import gnn_limits as gl
from tests.helpers import ROOT

EXAMPLE = ROOT / "docs/example"
FILES = {name: EXAMPLE / f"{name}.csv" for name in ("nodes", "edges")}


def frame(name):
    return pd.read_csv(FILES[name], dtype={"id": str, "source": str, "target": str})


def tables(count=40, seed=0, prefix="n"):
    """Nodes whose ``kind`` and ``price`` follow their columns, and directed edges."""
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame({"id": [f"{prefix}{i}" for i in range(count)]})
    nodes["size"] = rng.normal(50 + 10 * seed, 8, count).round(2)
    nodes["age"] = np.where(np.arange(count) % 7, rng.integers(20, 60, count), np.nan)
    nodes["town"] = rng.choice(["Aix", "Bern", "Cork"], count)
    nodes["kind"] = np.where(nodes["size"] > nodes["size"].median(), "big", "small")
    nodes["price"] = nodes["size"] * 2 + rng.normal(size=count).round(2)
    ends = nodes["id"].to_numpy()[rng.integers(count, size=(2 * count, 2))]
    return nodes, pd.DataFrame(ends, columns=["source", "target"])


def read_tables(nodes, edges, target="price", **options):
    other = {"price", "kind"} & set(nodes) - {target}
    return gl.read_graph(nodes, edges, target, ignore=list(other), directed=True, **options)


def by_hand(nodes, fitted):
    """The features of ``nodes`` under the scaling and the categories of ``fitted``."""
    size, age = ((nodes[c] - fitted[c].mean()) / fitted[c].std(ddof=0) for c in ("size", "age"))
    towns = [nodes["town"] == town for town in ("Aix", "Bern", "Cork")]
    return torch.tensor(np.stack([size, age.fillna(0), age.isna(), *towns], 1, dtype=float))


def read_files(folder, edges, nodes=None, features=None, name="edges", **options):
    """The directed graph, with raw features, in files of these contents."""
    files = {}
    for role, contents in (("edges", edges), ("nodes", nodes), ("features", features)):
        if contents is not None:
            files[role] = folder / (name if role == "edges" else role)
            files[role].write_bytes(contents if type(contents) is bytes else contents.encode())
    return gl.read_graph(**files, directed=True, raw_features=True, **options)


def edges_of(data):
    return sorted(map(tuple, data.names.nodes[data.edge_index.T.numpy()].tolist()))
