"""Print the table of docs/results.md: the default prior beside baselines and single kernels.

    GNN_LIMITS_DATA=FOLDER python scripts/results.py [--only WORD]

Each row is printed as soon as it is done.
"""

import argparse

import pandas as pd
from node_tasks import TASKS, NodeTask
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.gp.scores import point_scores
from gnn_limits.graph.task import Task
from gnn_limits.workflows.gp.baselines import baseline_outputs
from gnn_limits.workflows.models import gp_arguments

_BASELINES = "mean or majority", "features alone", "label propagation"
_SINGLE = {"FCN": "ntk", "GCN": "gntk", "SAGE": "sage-ntk"}
_COMPARED = "default", *_BASELINES, *_SINGLE
_METRICS = {"r2": "R²", "auc": "AUC", "accuracy": "accuracy"}


def scores(data: Data) -> tuple[str, dict[str, float]]:
    """The metric, and the test score of each model, with the default's calibration."""
    task = Task.read(data, needs=("train", "test"))
    metric, y = "auc" if task.classes == 2 else task.metric, task.y[task.test]

    def tested(gp: gl.NodeGP) -> dict[str, float]:
        return gp.fit(data).predict(task.test, variance=not task.classes).scores(y)

    own = tested(default := gl.NodeGP())
    row = {"default": own[metric]}
    outputs = baseline_outputs(default, data, task.test).values()
    row |= {n: point_scores(out, y)[metric] for n, out in zip(_BASELINES, outputs, strict=True)}
    method = "validation" if len(task.val) else "marginal_likelihood"
    for name, model in _SINGLE.items():
        single = gl.NodeGP(**gp_arguments(model, task.classes, {}), method=method, learn=())
        row[name] = tested(single)[metric]
    return metric, row | {"calibration": own["calibration_error" if task.classes else "coverage"]}


def cells(task: NodeTask) -> list[str]:
    """The task's row: means over its splits, with the best of those that are compared in bold."""
    metrics, rows = zip(*map(scores, task.graphs()), strict=True)
    means = pd.DataFrame(rows).mean().round(3)
    shown = {
        name: f"{mean:.3f}".replace("0.", ".").replace("-", "−") for name, mean in means.items()
    }
    best = means[list(_COMPARED)].max()
    compared = (f"**{shown[n]}**" if means[n] == best else shown[n] for n in _COMPARED)
    calibration = f"{'covers' if metrics[0] == 'r2' else 'error'} {shown['calibration']}"
    return [task.name, task.split, _METRICS[metrics[0]], *compared, task.published, calibration]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="run the tasks whose name holds this text")
    only = parser.parse_args().only.lower()
    header = ["task", "split", "score", *_COMPARED, "best published", "default's calibration"]
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|")
    for task in TASKS:
        if only in task.name.lower():
            print("|", " | ".join(cells(task)), "|", flush=True)


if __name__ == "__main__":
    main()
