"""The scores of ``GraphGP()`` on molecules and other sets of graphs, and what edge types add.

Name some of ``esol``, ``sets`` and ``wordnet``, or none for all.
"""

import copy
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from node_tasks import table_arguments
from rdkit import Chem
from rdkit.Chem import rdFingerprintGenerator
from sklearn.ensemble import RandomForestRegressor
from torch_geometric.data import Batch

import gnn_limits as gl
from gnn_limits.cli.output import print_table
from gnn_limits.data.splits import shuffled
from gnn_limits.likelihoods.classes import probability_scores
from gnn_limits.likelihoods.prediction import Prediction

_SOLUBILITY = "measured log solubility in mols per litre"
_SEEDS, _FOLDS = 5, 10
_SETS = "MUTAG", "PTC_MR", "PROTEINS", "IMDB-BINARY"
_LABELS, _TESTED = 1000, 5000  # on WordNet, as in results.py


def _held_out(graphs: Batch, test: np.ndarray) -> Prediction:
    """The graphs ``test`` are new to a GP that has seen all the others."""
    train = np.setdiff1d(np.arange(graphs.num_graphs), test)
    return gl.GraphGP().fit(graphs[train], graphs.y[train]).predict(graphs[test])


def _without_types(graphs: Batch) -> Batch:
    untyped = copy.copy(graphs)
    del untyped.edge_type
    return untyped


def _mean(values: list[float]) -> str:
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.3f}"


def _rmse(predicted: np.ndarray, y: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predicted - y) ** 2)))


def _forest_rmse(fingerprints: np.ndarray, y: np.ndarray, test: np.ndarray) -> float:
    forest = RandomForestRegressor(500, random_state=0, n_jobs=-1)
    forest.fit(np.delete(fingerprints, test, 0), np.delete(y, test))
    return _rmse(forest.predict(fingerprints[test]), y[test])


def esol() -> None:
    path = Path(os.environ["GNN_LIMITS_DATA"], "Tables/esol/delaney-processed.csv")
    molecules = gl.read_graphs(path, _SOLUBILITY)
    y, count = molecules.y.numpy(), molecules.num_graphs
    tests = [np.random.default_rng(seed).permutation(count)[: count // 5] for seed in range(_SEEDS)]
    rows = []
    for name, graphs in {"": molecules, ", no bond types": _without_types(molecules)}.items():
        predictions = [(_held_out(graphs, test), test) for test in tests]
        errors = [_rmse(p.mean.numpy(), y[test]) for p, test in predictions]
        covered = [p.scores(molecules.y[test])["coverage"] for p, test in predictions]
        rows.append([f"GraphGP(){name}", _mean(errors), _mean(covered)])

    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    parsed = [Chem.MolFromSmiles(smiles.strip()) for smiles in pd.read_csv(path)["smiles"]]
    kinds = {"bits": morgan.GetFingerprintAsNumPy, "counts": morgan.GetCountFingerprintAsNumPy}
    for name, fingerprint in kinds.items():
        fingerprints = np.stack(list(map(fingerprint, parsed)))
        errors = [_forest_rmse(fingerprints, y, test) for test in tests]
        rows.append([f"random forest on Morgan {name}", _mean(errors), ""])
    print_table("ESOL, over 80/20 splits", ["", "RMSE", "95% intervals cover"], rows)


def _cross_validated(graphs: Batch) -> list[str]:
    """On the folds of ``gnn-limits compare``. All but the accuracy are over all graphs at once."""
    folds = np.array_split(shuffled(graphs.y, seed=0), _FOLDS)
    every, accuracies = torch.empty(graphs.num_graphs, 2, dtype=torch.float64), []
    for fold in folds:
        prediction = _held_out(graphs, fold)
        assert prediction.probabilities is not None
        every[fold] = prediction.probabilities
        accuracies.append(prediction.scores(graphs.y[fold])["accuracy"])
    scores = probability_scores(every, graphs.y)
    figures = float(every.amax(1).mean()), scores["calibration_error"], scores["nll"]
    return [_mean(accuracies), *(f"{figure:.3f}" for figure in figures)]


def sets() -> None:
    rows = []
    for name in _SETS:
        rows.append([name, *_cross_validated(gl.load_dataset(name))])
        if "edge_type" in (typed := gl.load_dataset(name, edge_types=True)):
            rows.append([f"{name}, with bond types", *_cross_validated(typed)])
    header = ["", "accuracy", "mean confidence", "calibration error", "nll"]
    print_table(f"GraphGP(), over {_FOLDS} folds", header, rows)


def _wordnet_accuracy(directed: bool, edge_type: str | None) -> str:
    data = gl.read_graph(**table_arguments("wordnet"), directed=directed, edge_type=edge_type)
    order = torch.from_numpy(np.random.default_rng(0).permutation(data.num_nodes))
    data.train_mask, test = order[:_LABELS], order[_LABELS : _LABELS + _TESTED]
    del data.val_mask, data.test_mask
    prediction = gl.NodeGP().fit(data).predict(test, variance=False)
    return f"{prediction.scores(data.y[test])['accuracy']:.3f}"


def wordnet() -> None:
    rows = [
        [name, *(_wordnet_accuracy(directed, column) for column in (None, "relation"))]
        for name, directed in (("undirected", False), ("directed", True))
    ]
    print_table(f"WordNet, from {_LABELS:,} labels", ["", "plain", "with relations"], rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "No training graph has")
    parts = {part.__name__: part for part in (esol, sets, wordnet)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
