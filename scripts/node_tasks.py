"""The tasks on which the default prior is scored and timed."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.data.splits import split_in_order

# The arguments of read_graph. Files lie in the folder Tables of the data.
TABLES: dict[str, dict[str, str]] = {
    "counties": {"nodes": "nodes.csv", "edges": "edges.csv", "target": "unemployment"},
    "twitch": {
        "nodes": "PTBR_target.csv",
        "edges": "PTBR_edges.csv",
        "features": "PTBR.json",
        "target": "views",
        "id": "new_id",
        "ignore": "id",
    },
    "lastfm": {"nodes": "target.csv", "edges": "edges.csv", "target": "target"},
    "airports": {
        "nodes": "labels-usa-airports.txt",
        "edges": "usa-airports.edgelist",
        "target": "label",
    },
    "facebook": {
        "nodes": "facebook_target.csv",
        "edges": "facebook_edges.csv",
        "features": "facebook.json",
        "target": "page_type",
        "ignore": "facebook_id,page_name",
    },
    "wordnet": {
        "nodes": "nodes.csv.gz",
        "edges": "edges.csv.gz",
        "features": "words.npz",
        "target": "category",
    },
}


def table_arguments(name: str) -> dict[str, Any]:
    """Those of ``read_graph``, with whole paths."""
    folder = Path(os.environ["GNN_LIMITS_DATA"], "Tables", name)
    files = ("nodes", "edges", "features")
    return {key: str(folder / v) if key in files else v for key, v in TABLES[name].items()}


class NodeTask(NamedTuple):
    """``graphs`` gives one for each split. ``published`` is the best such score that we found."""

    name: str
    split: str
    graphs: Callable[[], Iterator[Data]]
    published: str = ""


def _drawn(name: str, table: str, published: str = "", log: bool = False, **more: Any) -> NodeTask:
    """A seeded order of the rows, cut 60/20/20."""

    def graphs() -> Iterator[Data]:
        data = gl.read_graph(**table_arguments(table) | more)
        data.y = data.y.log1p() if log else data.y
        data.split_is_ours = False  # or fit would take in the test labels after it
        yield data.update(split_in_order(np.random.default_rng(0).permutation(data.num_nodes)))

    return NodeTask(name, "drawn", graphs, published)


def _few(name: str, table: str, labels: int, tested: int | None = None) -> NodeTask:
    """In the same order, the first ``labels`` train, and the next ``tested`` or all others test."""

    def graphs() -> Iterator[Data]:
        data = gl.read_graph(**table_arguments(table))
        rank = torch.from_numpy(np.random.default_rng(0).permutation(data.num_nodes).argsort())
        data.train_mask, data.val_mask = rank < labels, rank < 0
        data.test_mask = (rank >= labels) & (rank < labels + (tested or data.num_nodes))
        yield data

    return NodeTask(name, f"{labels:,} labels", graphs)


def _named(name: str, split: str, published: str = "") -> NodeTask:
    def graphs() -> Iterator[Data]:
        return (gl.load_dataset(name, seed=seed) for seed in range(10 if split == "ten" else 1))

    return NodeTask(name, split, graphs, published)


TASKS = [
    _drawn("Counties, unemployment", "counties", ".781 Jia and Benson"),
    _drawn("Counties, margin", "counties", ".691 Jia and Benson", target="margin"),
    _drawn("Twitch PTBR, log views", "twitch", log=True),
    _named("Chameleon", "first", ".68 Cobanoglu"),
    _named("Squirrel", "first", ".51 Cobanoglu"),
    _named("Wiki", "ours", ".81 Cobanoglu"),
    _named("Texas", "first"),
    _named("Texas", "ten"),
    _named("Wisconsin", "first"),
    _named("Wisconsin", "ten"),
    _named("Chameleon-filtered", "ten", ".463 tunedGNN"),
    _named("Squirrel-filtered", "ten", ".450 tunedGNN"),
    _named("Minesweeper", "first", ".979 tunedGNN"),
    _named("Tolokers", "first", ".852 Polynormer"),
    _named("Photo", "tunedGNN's", ".968 tunedGNN"),
    _few("LastFM", "lastfm", 500),
    _drawn("US airports", "airports"),
    _few("Facebook", "facebook", 1000, tested=5000),
    _few("WordNet", "wordnet", 1000, tested=5000),
    _named("Cora", "public", ".855 GCNII"),
    _named("CiteSeer", "public", ".754 GRAND"),
    _named("PubMed", "public", ".827 GRAND"),
]
