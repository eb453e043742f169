"""Readers for the raw files of the public benchmarks. None of them writes, or runs a pickle."""

import collections
import json
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.graph.splits import PARTS, split_in_order


@dataclass(frozen=True)
class Raw:
    """A data set as its files have it. ``edges`` has shape ``(2, edges)``."""

    x: sp.sparray | np.ndarray
    edges: np.ndarray
    y: np.ndarray
    masks: dict[str, Tensor] | None = None


class _ArrayUnpickler(pickle.Unpickler):
    """Builds the arrays, CSR matrices and dicts of the Planetoid files, and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("scipy", "csr_matrix"): sp.csr_matrix,
            ("collections", "defaultdict"): collections.defaultdict,
            ("__builtin__", "list"): list,
            ("builtins", "list"): list,
            ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
        }
        if (key := (module.split(".")[0], name)) not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is no array")
        return allowed[key]


def read_planetoid(folder: Path, name: str) -> Raw:
    def load(part: str) -> Any:
        with (folder / f"ind.{name}.{part}").open("rb") as file:
            return _ArrayUnpickler(file, encoding="latin1").load()

    known, test_x, neighbours = load("allx"), load("tx").tocoo(), load("graph")
    test = np.loadtxt(folder / f"ind.{name}.test.index", dtype=np.int64)
    # Test rows come in the order of test.index. CiteSeer's gaps are nodes without features.
    count, first = test.max() + 1, known.shape[0]
    rest = (test_x.data, (test[test_x.row] - first, test_x.col))
    x = sp.vstack([known, sp.csr_array(rest, shape=(count - first, known.shape[1]))])
    y = np.zeros(count, np.int64)
    y[:first], y[test] = load("ally").argmax(1), load("ty").argmax(1)
    edges = np.array([(i, j) for i, others in neighbours.items() for j in others]).T
    ids, labelled = np.arange(count), len(load("y"))
    masks = ids < labelled, (labelled <= ids) & (ids < labelled + 500), np.isin(ids, test)
    names = [f"{part}_mask" for part in PARTS]
    return Raw(x, edges, y, dict(zip(names, map(torch.from_numpy, masks), strict=True)))


def read_musae(folder: Path, name: str) -> Raw:
    """Page types are classes. Monthly traffic is regressed on as its natural logarithm."""
    table = pd.read_csv(folder / f"{name}_target.csv").sort_values("id")
    if "page_type" in table:
        y = np.unique(table["page_type"], return_inverse=True)[1]
    else:
        y = np.log(table["target"].to_numpy(float))
    words = json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))
    row, col = np.array([(int(node), word) for node in words for word in set(words[node])]).T
    x = sp.csr_array((np.ones(len(row)), (row, col)), shape=(len(y), col.max() + 1))
    edges = pd.read_csv(folder / f"{name}_edges.csv").to_numpy(np.int64).T
    return Raw(x, edges, y)


def read_webkb(folder: Path, name: str) -> Raw:
    table = pd.read_csv(folder / "out1_node_feature_label.txt", sep="\t").sort_values("node_id")
    x = np.loadtxt(table["feature"], delimiter=",")
    edges = np.loadtxt(folder / "out1_graph_edges.txt", dtype=np.int64, skiprows=1).T
    return Raw(x, edges, table["label"].to_numpy(np.int64))


def read_wiki(folder: Path, name: str) -> Raw:
    """Its split is fixed here, unstratified, as the one that the paper's protocol uses."""
    y = np.loadtxt(folder / "labels.txt", dtype=np.int64)[:, 1] - 1
    edges = np.loadtxt(folder / "edgelist.txt", dtype=np.int64).T
    masks = split_in_order(np.random.RandomState(0).permutation(len(y)))
    return Raw(sp.load_npz(folder / "attrs.npz"), edges, y, masks)


def read_coauthor(folder: Path, name: str) -> Raw:
    """Keyword counts become 0 or 1, as in PyG."""
    with np.load(folder / "ms_academic_phy.npz") as file:
        x, adjacency = (
            sp.csr_array(
                (file[f"{key}_data"], file[f"{key}_indices"], file[f"{key}_indptr"]),
                shape=tuple(file[f"{key}_shape"]),
            )
            for key in ("attr", "adj")
        )
        return Raw(x > 0, np.array(adjacency.nonzero()), file["labels"].astype(np.int64))


def read_masks(path: Path) -> dict[str, Tensor]:
    """One of Geom-GCN's splits."""
    with np.load(path) as file:
        return {f"{part}_mask": torch.from_numpy(file[f"{part}_mask"] != 0) for part in PARTS}
