"""The files that ``gnn-limits gp`` writes about a fitted GP."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.files import together, write_csv, write_json
from gnn_limits.gp.model import NodeGP
from gnn_limits.gp.prediction import Prediction
from gnn_limits.gp.scores import LEVELS, coverage, reliability
from gnn_limits.graph.names import Names
from gnn_limits.graph.splits import PARTS
from gnn_limits.graph.task import Task


def write_report(out: Path, title: str, gp: NodeGP, data: Data) -> dict[str, dict[str, float]]:
    """Predict every node, write all files or none, and return the scores of each part."""
    task, names = Task.read(data, needs=()), Names.of(data)
    prediction = gp.predict(variance=not task.classes)
    trained = gp.training_nodes.numpy()
    split = np.full(len(task.y), "", dtype=object)
    for part in PARTS[1:]:
        split[getattr(task, part)] = part
    split[trained] = "train"  # a loaded model has its own

    # A loaded model also has its own numbering of the classes, and the table may have more by now.
    own = names.class_names(task.classes)
    order = list(dict.fromkeys(gp.class_names + own))
    y = torch.tensor([*map(order.index, own), -1])[task.y] if task.classes else task.y
    parts = {"leave_one_out": (gp.leave_one_out(), y[trained])}
    for part in PARTS[1:]:
        parts[part] = prediction[split == part], y[split == part]
    scored = {part: pair for part, pair in parts.items() if _can_score(pair[1])}
    scores = {part: p.scores(truth) for part, (p, truth) in scored.items()}

    with together(out) as folder:
        gp.save(folder / "model.npz")
        names = Names(names.nodes, gp.class_names)
        write_predictions(folder / "predictions.csv", prediction, names, split.tolist())
        write_json(folder / "metrics.json", {"dataset": title, "fitted": gp.fitted_values} | scores)
        for last in list(scored)[-1:]:
            draw_calibration(folder / "calibration.png", *scored[last], f"{title}, {last} nodes")
    if not scored:  # an earlier run's
        (out / "calibration.png").unlink(missing_ok=True)
    return scores


def _can_score(y: Tensor) -> bool:
    return len(y) > 1 and bool((y.std(0) > 0 if y.is_floating_point() else y >= 0).all())


def write_predictions(path: Path, prediction: Prediction, names: Names, split: list[str]) -> None:
    """A row per node: its class, confidence and probabilities, or its mean and 95% interval."""
    columns: dict[str, Tensor | np.ndarray] = {}
    if (probabilities := prediction.probabilities) is not None:
        confidence, label = probabilities.max(1)
        classes = np.array(names.class_names(probabilities.shape[1]), object)
        columns = {"prediction": classes[label.numpy()], "confidence": confidence}
        columns |= {f"probability_{c}": p for c, p in zip(classes, probabilities.T, strict=True)}
    else:
        parts = prediction.mean, prediction.std, *prediction.interval()
        for name, part in zip(("prediction", "std", "low", "high"), parts, strict=True):
            targets = part.reshape(len(split), -1).T
            columns |= {name + f"_{i}" * (len(targets) > 1): t for i, t in enumerate(targets)}
    rows = zip(names.nodes, *(c.tolist() for c in columns.values()), split, strict=True)
    write_csv(path, ["id", *columns, "split"], rows)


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
        observed = coverage((y - prediction.mean) / prediction.std)
        rates.plot(LEVELS, observed, "o-", label="observed")
        rates.set(xlabel="level of the interval", ylabel="share of targets inside")
        parts = prediction.mean, *prediction.interval(), y
        mean, low, high, truth = (part.reshape(len(y), -1)[:, 0] for part in parts)
        order, rank = mean.argsort(), torch.arange(len(y))
        detail.fill_between(rank, low[order], high[order], alpha=0.25, lw=0, label="95% interval")
        detail.plot(rank, mean[order], label="prediction")
        detail.plot(rank, truth[order], ".", color="black", markersize=2, label="target")
        detail.set(xlabel="nodes, by prediction", ylabel="target")
    rates.legend(loc="upper left")
    detail.legend(loc="upper left")
    figure.savefig(path)
