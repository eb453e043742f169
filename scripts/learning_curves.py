"""Print the tables of docs/analysis.md: predicted errors beside those of real fits.

GNN_LIMITS_DATA=FOLDER python scripts/learning_curves.py [--seeds N]
"""

import argparse
import warnings

import numpy as np
import torch
from node_tasks import TASKS
from torch import Tensor
from torch.nn.functional import one_hot
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.cli.output import print_table
from gnn_limits.data.dataset import Dataset
from gnn_limits.gp.settings import Settings
from gnn_limits.workflows.gp import runs
from gnn_limits.workflows.gp.outlook import outlook

_SIZES, _RIDGES, _DRAWS = [20, 80, 320, 1280], np.logspace(-3, 1, 9), 20
_GRAPHS = "Cora", "CiteSeer", "LastFM", "US airports", "Counties, unemployment", "Chameleon"
_LABELS = 100, 400


def measured_error(kernel: Tensor, targets: Tensor, size: int) -> float:
    """The squared error of ridge regression over random labels, at its best ridge."""
    kernel = kernel / (kernel.diag().mean() - kernel.mean()) + 100  # the constant learns the mean
    errors = np.zeros(len(_RIDGES))
    for seed in range(_DRAWS):
        known, others = np.split(np.random.default_rng(seed).permutation(len(kernel)), [size])
        gram, cross = kernel[known][:, known], kernel[others][:, known]
        for place, ridge in enumerate(_RIDGES):
            weights = torch.linalg.solve(gram + ridge * torch.eye(size), targets[known])
            errors[place] += (cross @ weights - targets[others]).square().sum(1).mean() / _DRAWS
    return errors.min()


def curves() -> None:
    data = gl.load_dataset("Cora")
    ntk, few = (
        gl.GCN().kernels(data).ntk,
        np.random.default_rng(0).permutation(data.num_nodes)[:320],
    )
    assert ntk is not None
    rows = {
        "measured": [measured_error(ntk, one_hot(data.y).double(), size) for size in _SIZES],
        "from all labels": gl.analysis.learning_curve(gl.GCN(), data, _SIZES)["error"],
        "from 320 labels": gl.analysis.learning_curve(gl.GCN(), data, _SIZES, nodes=few)["error"],
    }
    cells = [[name, *(f"{error:.3f}" for error in errors)] for name, errors in rows.items()]
    print_table("Squared error of the GCN's NTK on Cora", ["labels", *map(str, _SIZES)], cells)


def gains(data: Data, labels: int, seed: int) -> tuple[float, float, float]:
    """The gain that is expected of twice the labels, and the real errors before and after."""
    rank = torch.from_numpy(np.random.default_rng(seed).permutation(data.num_nodes).argsort())
    outcomes, errors = [], []
    for size in (labels, 2 * labels):
        given = Data(data.x, data.edge_index, y=data.y, train_mask=rank < size)
        outcomes.append(runs.fitted(Settings(), Dataset.of(given), split_is_ours=False))
        prediction, y = outcomes[-1].prediction[rank >= 2 * labels], data.y[rank >= 2 * labels]
        if prediction.probabilities is None:
            errors.append(float((prediction.mean - y).square().mean()))
        else:
            errors.append(float((prediction.probabilities - one_hot(y)).square().sum(1).mean()))
    expected = outlook(outcomes[0])
    assert expected is not None
    return expected.gain, errors[0], errors[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="draws of the labels")
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore")
    curves()
    rows = []
    for task in (task for task in TASKS if task.name in _GRAPHS):
        data, cells = next(task.graphs()), []
        for labels in _LABELS:
            expected, before, after = np.transpose([gains(data, labels, seed) for seed in seeds])
            cells.append(f"{expected.mean():.0%} ± {expected.std(ddof=1):.0%}")
            cells.append(f"{1 - after.mean() / before.mean():.0%}")
        rows.append([task.name, *cells])
    header = [f"{what} at {labels}" for labels in _LABELS for what in ("expected", "real")]
    print_table("What twice the labels take off the squared error", ["graph", *header], rows)


if __name__ == "__main__":
    main()
