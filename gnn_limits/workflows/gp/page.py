"""``report.html``: a GP's results for readers who know no kernels."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.gp.prior.learning import learnt_parts, shares_by_source
from gnn_limits.graph.task import Task, has_label, labels_graphs
from gnn_limits.schema.schema import Names
from gnn_limits.workflows.gp import figures
from gnn_limits.workflows.gp.columns import Columns
from gnn_limits.workflows.gp.decisions import Decisions
from gnn_limits.workflows.gp.evaluation import PART_NAMES
from gnn_limits.workflows.gp.runs import Outcome
from gnn_limits.workflows.pages import Table, write_page

_ROWS = 15  # of a list, whose rest is in its file
_MOST_CLASSES = 60  # in the confusion matrix
_ROUGH_BELOW = 100  # scored labels
_BASELINES = {
    "majority": "always guessing the commonest class",
    "mean": "always guessing the mean",
    "features_alone": "using the features without the edges",
    "label_propagation": "spreading the labels along the edges",
}


class Confusion(NamedTuple):
    """``counts[i][j]`` nodes have the label ``classes[i]`` and the prediction ``classes[j]``."""

    classes: list[str]
    counts: list[list[int]]

    @classmethod
    def of(cls, y: Tensor, predicted: Tensor, names: Names) -> "Confusion":
        """That of the classes which occur. If they are too many, the rarest share the last row."""
        present, places, sizes = torch.stack([y, predicted]).unique(True, True, True)
        classes = np.array(names.class_names(int(present.max()) + 1), object)[present.numpy()]
        if len(classes) > _MOST_CLASSES:
            commonest = sizes.argsort(descending=True, stable=True)
            places = commonest.argsort()[places].clamp_max(_MOST_CLASSES - 1)
            others = f"{len(classes) - _MOST_CLASSES + 1:,} rarer classes"
            classes = np.append(classes[commonest[: _MOST_CLASSES - 1].numpy()], others)
        count = len(classes)
        counts = (count * places[0] + places[1]).bincount(minlength=count**2)
        return cls(classes.tolist(), counts.reshape(count, count).tolist())


def write_gp_page(
    path: Path, outcome: Outcome, decisions: Decisions, baselines: dict[str, Any], command: str
) -> None:
    gp, data = outcome.gp, outcome.given
    write_page(
        path,
        "gp.html",
        command,
        title=outcome.title,
        target=Names.of(data).target or gp.names.target,
        is_classes=bool(gp.class_names),
        unit=gp.names.unit,
        nodes=len(Names.of(data).nodes),
        unlabelled=int((~has_label(Task.read(data, needs=(), graphs=True).y)).sum()),
        read=getattr(data, "summary", None) or _sizes(data),
        remarks=outcome.remarks,
        check=_check(outcome, baselines),
        sources=shares_by_source(learnt_parts(gp.architecture)),
        model=f"{type(gp.architecture).__name__} ({gp.kind.upper()})",
        coverage=decisions.coverage,
        suspects=_first_rows(decisions.suspects, words=3 if gp.class_names else 1),
        has_labels=bool(has_label(Task.read(outcome.scored, needs=(), graphs=True).y).any()),
        suspect_count=len(decisions.suspects["id"]),
        suggestions=decisions.suggestions and _first_rows(decisions.suggestions, words=1),
    )


def _sizes(data: Data) -> str:
    graphs = f"Graphs: {data.num_graphs:,}\n" if labels_graphs(data) else ""
    return f"{graphs}Nodes: {data.num_nodes:,}\nFeatures: {data.num_features:,}"


def _check(outcome: Outcome, baselines: dict[str, Any]) -> dict[str, Any] | None:
    """How the predictions fared on the most telling labels, if there are any."""
    evaluation = outcome.evaluation
    if not (part := evaluation.most_telling):
        return None
    prediction, y = evaluation.predictions[part], evaluation.y[evaluation.parts[part]]
    scores = evaluation.scores[part]
    score = next(name for name in ("accuracy", "log_r2", "r2") if name in scores)
    check = {
        "labels": f"{len(y):,} {PART_NAMES[part]} labels",
        "is_untouched": evaluation.is_untouched,
        "is_rough": len(y) < _ROUGH_BELOW,
        "score": score,
        "scores": scores,
        "rivals": {_BASELINES[b]: row[score] for b, row in baselines.items() if b != "nodes"},
        "calibration": figures.calibration(prediction, y, "", outcome.gp.names.unit),
    }
    if prediction.probabilities is None:
        return check | {"scatter": figures.predicted_against_observed(prediction, y)}
    confidence, predicted = prediction.probabilities.max(1)
    confusion = Confusion.of(y, predicted, Names.of(outcome.given))
    return check | {"confusion": confusion, "confidence": float(confidence.mean())}


def _first_rows(columns: Columns, words: int) -> Table:
    rows = zip(*(column[:_ROWS].tolist() for column in columns.values()), strict=True)
    count = len(columns["id"])
    title = f"The first {_ROWS} of {count:,}" if count > _ROWS else ""
    return Table(title, list(columns), [list(map(_cell, row)) for row in rows], words)


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:#.3g}".rstrip(".")
