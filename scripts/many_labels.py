"""The solvers for many labels: their scores, time and memory.

    GNN_LIMITS_DATA=FOLDER python scripts/many_labels.py [case ...]

Each line is one run in a process of its own, which fits and then predicts the test nodes with their
variances. Its memory includes the imports and the graph.
"""

import math
from typing import Any

import numpy as np
import torch
from benchmark_scale import Figures, show_chosen
from measuring import timed
from node_tasks import TABLES, table_arguments
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.data.dataset import Dataset
from gnn_limits.data.splits import split_in_order
from gnn_limits.workflows.gp.baselines import propagated_labels

_SHOWN = "second_stage", "residual", "patchwork_error", "kernel_error"


def _measured(gp: gl.NodeGP, data: Data) -> Figures:
    data.split_is_ours = False  # or fit would take in the test labels after it
    fit, _ = timed(gp.fit, data)
    seconds, prediction = timed(gp.predict, data.test_mask)
    figures = {"labels": len(gp.training_nodes), "fit s": fit, "predict s": seconds}
    figures["accuracy"] = prediction.scores(data.y[data.test_mask])["accuracy"]
    return figures | {name: value for name, value in gp.fitted_values.items() if name in _SHOWN}


def _graph(name: str) -> Data:
    """A table under the drawn split of docs/results.md, or a data set under its own."""
    if name not in TABLES:
        return gl.load_dataset(name)
    data = gl.read_graph(**table_arguments(name))
    return data.update(split_in_order(np.random.default_rng(0).permutation(data.num_nodes)))


def default(name: str) -> Figures:
    """``NodeGP()`` on 60% of the labels, beside label propagation."""
    dataset = Dataset.of(data := _graph(name))
    links, roles = dataset.examples.nodes.topology, dataset.roles
    spread = propagated_labels(links, roles.train, dataset.likelihood.table(dataset.y[roles.train]))
    baseline = {"label propagation": float(dataset.score(spread[roles.test], roles.test))}
    return _measured(gl.NodeGP(), data) | baseline


def gntk(name: str, inducing: int | str) -> Figures:
    """The NTK of a GCN on the same labels."""
    options = {"method": "validation", "inducing": inducing, "dtype": torch.float32}
    return _measured(gl.NodeGP(gl.GCN(), "ntk", **options), _graph(name))  # type: ignore[arg-type]


def block_model(labels: int) -> Figures:
    """``NodeGP()`` on a block model, 60% of whose nodes train."""
    return _measured(gl.NodeGP(), _graph(f"BlockModel:{math.ceil(labels / 0.6)}"))


def main() -> None:
    cases: dict[str, list[tuple[Any, ...]]] = {
        "scores": [(default, name) for name in ("facebook", "Facebook", "wordnet")],
        "nystrom": [(gntk, "facebook", 4096), (gntk, "facebook", "auto")],
        "growth": [(block_model, labels) for labels in (10_000, 30_000, 100_000)],
    }
    show_chosen(cases, __doc__)


if __name__ == "__main__":
    main()
