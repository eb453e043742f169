"""Print the table of docs/results.md: the default prior beside baselines and single kernels.

    GNN_LIMITS_DATA=FOLDER python scripts/results.py [--only WORD]

Each row is printed as soon as it is done.
"""

import argparse
import math

import pandas as pd
from node_tasks import TASKS, NodeTask
from torch_geometric.data import Data

from gnn_limits.data.dataset import Dataset
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.fitting import fit
from gnn_limits.gp.settings import Settings
from gnn_limits.workflows.gp.baselines import baseline_outputs
from gnn_limits.workflows.models import gp_arguments

_BASELINES = "mean or majority", "features alone", "label propagation", "boosting"
_SINGLE = {"FCN": "ntk", "GCN": "gntk", "SAGE": "sage-ntk"}
_COMPARED = "default", *_BASELINES, *_SINGLE
_METRICS = {"r2": "R²", "auc": "AUC", "accuracy": "accuracy"}


def scores(data: Data) -> tuple[str, dict[str, float]]:
    """The metric, and the test score of each model, with the default's calibration."""
    dataset = Dataset.of(data)
    likelihood, test, y = dataset.likelihood, dataset.roles.test, dataset.y[dataset.roles.test]
    metric = "auc" if len(dataset.class_names) == 2 else likelihood.metric

    def tested(model: FittedModel) -> dict[str, float]:
        return model.predict(test, likelihood.needs_variance).scores(y)

    own = tested(default := fit(Settings(), dataset))
    row = {"default": own[metric]}
    row |= dict.fromkeys(_BASELINES, math.nan)  # boosting needs enough labels
    baselines = baseline_outputs(default, dataset, test).values()
    for name, outputs in zip(_BASELINES, baselines, strict=False):
        row[name] = default.dataset.likelihood.point_scores(outputs, y)[metric]
    method = "validation" if len(dataset.roles.val) else "marginal_likelihood"
    for name, model in _SINGLE.items():
        single = Settings(**gp_arguments(model, likelihood.task, {}), method=method, learn=())
        row[name] = tested(fit(single, dataset))[metric]
    row["stage"] = default.stage is not None
    return metric, row | {"calibration": own["coverage" if metric == "r2" else "calibration_error"]}


def cells(task: NodeTask) -> list[str]:
    """The task's row: means over its splits, with the best of those that are compared in bold."""
    metrics, rows = zip(*map(scores, task.graphs()), strict=True)
    means = pd.DataFrame(rows).mean().round(3)
    shown = {
        name: f"{mean:.3f}".replace("0.", ".").replace("-", "−").replace("nan", "")
        for name, mean in means.items()
    }
    best = means[list(_COMPARED)].max()
    compared = (f"**{shown[n]}**" if means[n] == best else shown[n] for n in _COMPARED)
    calibration = f"{'covers' if metrics[0] == 'r2' else 'error'} {shown['calibration']}"
    kept = sum(row["stage"] for row in rows)
    stage = "" if not kept else "kept" if len(rows) == 1 else f"on {kept}"
    return [
        task.name,
        task.split,
        _METRICS[metrics[0]],
        *compared,
        task.published,
        stage,
        calibration,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="run the tasks whose name holds this text")
    only = parser.parse_args().only.lower()
    header = ["task", "split", "score", *_COMPARED, "best published", "second stage"]
    header.append("default's calibration")
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|")
    for task in TASKS:
        if only in task.name.lower():
            print("|", " | ".join(cells(task)), "|", flush=True)


if __name__ == "__main__":
    main()
