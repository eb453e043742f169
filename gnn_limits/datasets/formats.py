"""Readers for the raw files of the public benchmarks. None of them writes, or runs a pickle."""

import collections
import json
import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from gnn_limits.data.splits import PARTS, Masks, split_in_order

Splits = Sequence[Callable[[], Masks]]  # each reads the three masks of one split


@dataclass(frozen=True)
class Raw:
    """A data set as its files have it.

    Attributes:
        edges: Shape ``(2, edges)``.
        splits: Its standard splits, if it has any.
    """

    x: sp.sparray | np.ndarray
    edges: np.ndarray
    y: np.ndarray
    splits: Splits = ()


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
    return Raw(x, edges, y, [partial(_named, masks)])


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
    """The Wiki data set, with the fixed, unstratified split of the paper's protocol."""
    y = np.loadtxt(folder / "labels.txt", dtype=np.int64)[:, 1] - 1
    edges = np.loadtxt(folder / "edgelist.txt", dtype=np.int64).T
    split = partial(split_in_order, np.random.RandomState(0).permutation(len(y)))
    return Raw(sp.load_npz(folder / "attrs.npz"), edges, y, [split])


def read_coauthor(folder: Path, name: str) -> Raw:
    return _read_shchur(folder / "ms_academic_phy.npz")


def read_photo(folder: Path, name: str) -> Raw:
    """Amazon Photo, with the split of Luo et al. 2024."""
    raw = _read_shchur(folder / "raw/amazon_electronics_photo.npz")
    with np.load(folder / "amazon-photo_split.npz") as file:
        masks = [np.isin(np.arange(len(raw.y)), file[part]) for part in ("train", "valid", "test")]
    return replace(raw, splits=[partial(_named, masks)])


def _read_shchur(path: Path) -> Raw:
    """A file of Shchur et al. 2018. Counts of words become 0 or 1, as in PyG."""
    with np.load(path) as file:
        x, adjacency = (
            sp.csr_array(
                (file[f"{key}_data"], file[f"{key}_indices"], file[f"{key}_indptr"]),
                shape=tuple(file[f"{key}_shape"]),
            )
            for key in ("attr", "adj")
        )
        return Raw(x > 0, np.array(adjacency.nonzero()), file["labels"].astype(np.int64))


def read_heterophilous(folder: Path, name: str) -> Raw:
    """A file of Platonov et al. 2023, which holds ten splits and each undirected edge once."""
    with np.load(folder / f"{name}.npz") as file:
        splits = zip(*(file[f"{part}_masks"] for part in PARTS), strict=True)
        edges, y = file["edges"].T.astype(np.int64), file["node_labels"].astype(np.int64)
        both_ways = np.hstack([edges, edges[::-1]])
        return Raw(file["node_features"], both_ways, y, [partial(_named, s) for s in splits])


def read_masks(path: Path) -> Masks:
    """The three masks in a file of Geom-GCN's."""
    with np.load(path) as file:
        return _named(file[f"{part}_mask"] for part in PARTS)


def _named(masks: Iterable[np.ndarray]) -> Masks:
    pairs = zip(PARTS, masks, strict=True)
    return {f"{part}_mask": torch.from_numpy(mask != 0) for part, mask in pairs}
