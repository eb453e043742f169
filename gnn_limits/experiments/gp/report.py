"""The files that ``gnn-limits gp`` writes about a fitted GP."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.experiments.gp.runs import Outcome
from gnn_limits.files import ResultFolder, write_csv, write_json
from gnn_limits.gp.prediction import LogPrediction, Prediction
from gnn_limits.gp.scores import LEVELS, coverage, reliability
from gnn_limits.graph.names import Names
from gnn_limits.graph.task import Task

Columns = dict[str, Any]  # tensors or arrays, with an entry for each node
MODEL, UPDATED_MODEL = "model.npz", "model-updated.npz"
RESULTS = "predictions.csv", "metrics.json", "calibration.png", MODEL, UPDATED_MODEL


def write_report(results: ResultFolder, outcome: Outcome, metrics: dict[str, Any]) -> list[str]:
    """Write all files or none, and return their names. A model that was loaded stays as it is."""
    gp, data, evaluation = outcome.gp, outcome.given, outcome.evaluation
    columns = {"id": Names.of(data).nodes} | _predicted(outcome.prediction, gp.class_names)
    columns |= {"split": evaluation.split} | _given(data)
    loaded = [outcome.loaded_from] if outcome.loaded_from else []
    model = UPDATED_MODEL if results.holds(MODEL, loaded) else MODEL
    with results.replacing(keep=loaded) as folder:
        if model == MODEL or outcome.is_updated:
            gp.save(folder / model)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        write_csv(folder / "predictions.csv", list(columns), rows)
        write_json(folder / "metrics.json", metrics)
        for part, nodes in list(evaluation.parts.items())[-1:]:
            shown = evaluation.predictions[part], evaluation.y[nodes]
            draw_calibration(folder / "calibration.png", *shown, f"{outcome.title}, {part} nodes")
        return [name for name in RESULTS if (folder / name).exists()]


def _predicted(prediction: Prediction, class_names: list[str]) -> Columns:
    """A node's class, confidence and probabilities, or its median, deviation and 95% interval."""
    if (probabilities := prediction.probabilities) is None:
        low, high = prediction.interval()
        return _by_target(prediction=prediction.median, std=prediction.std, low=low, high=high)
    confidence, label = probabilities.max(1)
    classes = np.array(class_names, object)
    each = {f"probability_{c}": p for c, p in zip(classes, probabilities.T, strict=True)}
    return {"prediction": classes[label.numpy()], "confidence": confidence, **each}


def _given(data: Data) -> Columns:
    """Each node's own label, or an empty cell."""
    task = Task.read(data, needs=())
    if not task.y.is_floating_point():
        return {"given": np.array([*Names.of(data).class_names(task.classes), ""])[task.y.numpy()]}
    columns = _by_target(given=data.y)  # in their own type, which prints the digits that were read
    return {name: np.where(y.isnan(), "", y.numpy().astype(str)) for name, y in columns.items()}


def _by_target(**tables: Tensor) -> Columns:
    """A column for each target of each table. With several targets, the names end in a number."""
    columns: Columns = {}
    for name, table in tables.items():
        targets = table.reshape(len(table), -1).T
        columns |= {name + f"_{i}" * (len(targets) > 1): t for i, t in enumerate(targets)}
    return columns


def draw_calibration(path: Path, prediction: Prediction, y: Tensor, title: str) -> None:
    """Promised against observed rates, beside the confidences or the intervals themselves."""
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    rates, detail = figure.subplots(1, 2)
    rates.plot([0, 1], [0, 1], ":", color="gray", label="calibrated")
    if prediction.probabilities is not None:
        promised, observed, sizes = reliability(prediction.probabilities, y)
        errors = (promised * (1 - promised) / sizes).sqrt()
        rates.errorbar(promised, observed, errors, fmt="o-", label="observed ± standard error")
        rates.set(xlabel="confidence", ylabel="accuracy", ylim=(-0.03, 1.03))
        confidence, label = prediction.probabilities.max(1)
        groups = [confidence[label == y].numpy(), confidence[label != y].numpy()]
        bins = np.linspace(0, 1, 21).tolist()
        detail.hist(groups, bins, stacked=True, label=["right", "wrong"])
        detail.set(xlabel="confidence", ylabel="nodes")
    else:
        y = y.reshape(prediction.mean.shape)
        observed = coverage(prediction._surprise(y)[0])
        rates.plot(LEVELS, observed, "o-", label="observed")
        rates.set(xlabel="level of the interval", ylabel="share of targets inside")
        parts = prediction.median, *prediction.interval(), y
        mean, low, high, truth = (part.reshape(len(y), -1)[:, 0] for part in parts)
        order, rank = mean.argsort(), torch.arange(len(y))
        detail.fill_between(rank, low[order], high[order], alpha=0.25, lw=0, label="95% interval")
        detail.plot(rank, mean[order], label="prediction")
        detail.plot(rank, truth[order], ".", color="black", markersize=2, label="target")
        detail.set(xlabel="nodes, by prediction", ylabel="target")
        if isinstance(prediction, LogPrediction):
            detail.set_yscale("symlog", linthresh=prediction.logarithm.shift)
            detail.set_ylim(float(truth.min()) / 10, 10 * float(truth.max()))
    rates.legend(loc="upper left")
    detail.legend(loc="upper left")
    figure.savefig(path)
