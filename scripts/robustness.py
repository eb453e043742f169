"""Print the table of docs/results.md on dirty data, and on unlabelled examples unlike the labelled.

    GNN_LIMITS_DATA=FOLDER python scripts/robustness.py [--only WORD] [--seeds N]

Each case is fitted and scored as ``gnn-limits gp`` does it. The labels that were taken away then
give the real error and the real coverage.
"""

import argparse
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from node_tasks import TASKS
from scipy.sparse.csgraph import breadth_first_order
from torch_geometric.data import Data
from torch_geometric.utils import to_scipy_sparse_matrix

import gnn_limits as gl
from gnn_limits.data.dataset import Dataset
from gnn_limits.data.splits import drawn_masks
from gnn_limits.gp.settings import Settings
from gnn_limits.graph.pyg import TYPES
from gnn_limits.likelihoods import likelihood_of
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.workflows.gp import runs

_GRAPHS = "Counties, unemployment", "Counties, margin", "Chameleon", "Cora", "LastFM", "US airports"
_FEATURELESS = "LastFM", "US airports"  # on which nothing shows that a node is a copy
_MOLECULES = {
    "FreeSolv": ("molecules/freesolv.csv", "expt"),
    "ESOL": ("esol/delaney-processed.csv", "measured log solubility in mols per litre"),
    "BACE": ("molecules/bace.csv", "Class"),
}
_MOST_LABELS, _REGION, _LEVEL = 1500, 0.2, 0.9

Case = tuple[Data, np.ndarray]  # with the labels that the user has, and the examples to predict
Row = dict[str, float]


def _labelled(data: Data, ids: np.ndarray, seed: int) -> Data:
    """The data with the labels of ``ids`` alone, split as the reader splits them."""
    likelihood, y = likelihood_of(data.y).read(data.y)
    none, rows = torch.zeros(len(y), dtype=torch.bool), (torch.from_numpy(ids),)
    masks = drawn_masks(y[ids], None, None, seed)
    masks = {name: none.index_put(rows, mask) for name, mask in masks.items()}
    return data.update(masks | {"y": likelihood.placed(y[ids], ids, len(y))})


def _at_random(data: Data, seed: int) -> Case:
    order = np.random.default_rng(seed).permutation(data.num_nodes)
    labels, others = np.split(order, [min(_MOST_LABELS, len(order) // 2)])
    return _labelled(data, labels, seed), others


def _dirty(data: Data, seed: int) -> Case:
    """A training target times 100 or 3% of their classes changed, a -999, and tiny weights."""
    (data, others), rng = _at_random(data, seed), np.random.default_rng(seed)
    train = rng.permutation(np.flatnonzero(data.train_mask))
    if data.y.is_floating_point():
        data.y[train[0]] *= 100
    else:
        wrong = train[: len(train) * 3 // 100]
        data.y[wrong] = data.y[rng.choice(train, len(wrong))]
    data.x = data.x.to_dense()
    data.x[others[0], rng.integers(data.num_features)] = -999
    data.edge_weight = torch.full((data.num_edges,), 0.001)
    return data, others[1:]


def _copied(data: Data, seed: int) -> Case:
    """Each labelled node twice, with the same features and the same neighbours."""
    data, others = _at_random(data, seed)
    labels, count = np.setdiff1d(np.arange(data.num_nodes), others), data.num_nodes
    rows = np.append(np.arange(count), labels)
    edges = to_scipy_sparse_matrix(data.edge_index, num_nodes=count).tocsr()[rows][:, rows]
    twice = Data(data.x.to_dense()[rows], torch.tensor(np.array(edges.nonzero())), y=data.y[rows])
    return _labelled(twice, np.append(labels, np.arange(count, len(rows))), seed), others


def _with_region(data: Data, seed: int, is_cut_off: bool) -> Case:
    """The fifth of the graph around a random node has no labels, and perhaps no edge out."""
    rng, size = np.random.default_rng(seed), int(_REGION * data.num_nodes)
    edges = to_scipy_sparse_matrix(data.edge_index, num_nodes=data.num_nodes).tocsr()
    orders = (breadth_first_order(edges, start)[0] for start in rng.permutation(data.num_nodes))
    region = next(order for order in orders if len(order) > size)[:size]
    if is_cut_off:
        is_inside = np.isin(data.edge_index, region)
        data.edge_index = data.edge_index[:, is_inside[0] == is_inside[1]]
    return _labelled(data, np.setdiff1d(np.arange(data.num_nodes), region), seed), region


_CASES: dict[str, Callable[[Data, int], Case]] = {
    "clean": _at_random,
    "dirty": _dirty,
    "copies": _copied,
    "region": partial(_with_region, is_cut_off=False),
    "component": partial(_with_region, is_cut_off=True),
}


def _error(scores: Row) -> float:
    return 1 - scores["accuracy"] if "accuracy" in scores else scores["rmse"]


def _real(prediction: Prediction, y: torch.Tensor) -> Row:
    covered, _ = prediction.likelihood.coverage_and_size(prediction.conformal(_LEVEL), y)
    row = {"real": _error(prediction.scores(y)), "covered": covered}
    if prediction.probabilities is None:
        return row | {
            "own": prediction.likelihood.coverage_and_size(prediction.interval(_LEVEL), y)[0]
        }
    return row | {"own": 1 - float(prediction.probabilities.amax(1).mean())}


def _measured(data: Data, wanted: np.ndarray, y: torch.Tensor) -> Row:
    outcome = runs.fitted(Settings(), Dataset.of(data, used=TYPES), split_is_ours=True)
    printed = _error(outcome.evaluation.scores["test"])
    return {"printed": printed} | _real(outcome.prediction[wanted], y[wanted])


def _on_graph(data: Data, case: str, seed: int) -> Row:
    return _measured(*_CASES[case](Data(data.x.clone(), data.edge_index, y=data.y), seed), data.y)


def _on_molecules(file: str, target: str, case: str, seed: int) -> Row:
    """The molecules of a fifth of the scaffolds have no labels, or come only after the fit."""
    path = Path(os.environ["GNN_LIMITS_DATA"], "Tables", file)
    data = gl.read_graphs(path, target, split="scaffold", seed=seed)
    y, new, known = data.y, np.flatnonzero(data.test_mask), np.flatnonzero(~data.test_mask)
    if case == "new scaffolds":
        del data.split_group
        return _measured(_labelled(data, known, seed), new, y)
    return _real(gl.GraphGP().fit(data[known], y[known]).predict(data[new]), y[new])


def _cases(only: str) -> Iterator[tuple[str, str, Callable[[int], Row]]]:
    for task in (task for task in TASKS if task.name in _GRAPHS):
        data = next(task.graphs())
        has_features = task.name not in _FEATURELESS
        for case in (case for case in _CASES if has_features or case != "copies"):
            if only in f"{task.name} {case}".lower():
                yield task.name, case, partial(_on_graph, data, case)
    for name, table in _MOLECULES.items():
        for case in ("new scaffolds", "new scaffolds, later"):
            if only in f"{name} {case}".lower():
                yield name, case, partial(_on_molecules, *table, case)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="run the rows whose name holds this text")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "No training graph has")
    header = ["task", "case", "printed error", "real error", "ratio", "90% sets cover", "own"]
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|")
    for name, case, measure in _cases(options.only.lower()):
        row = pd.DataFrame(map(measure, range(options.seeds))).mean()
        row["ratio"] = row.get("printed", np.nan) / row["real"]
        values = row.reindex(["printed", "real", "ratio", "covered", "own"])
        cells = ["" if np.isnan(v) else f"{v:.3f}".removeprefix("0") for v in values]
        print("|", " | ".join([name, case, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
