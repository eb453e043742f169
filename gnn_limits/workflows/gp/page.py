"""``report.html``: a GP's results for readers who know no kernels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnn_limits.gp import frames
from gnn_limits.priors.offer import learnt_parts, shares_by_source
from gnn_limits.schema.schema import Schema
from gnn_limits.workflows.gp import figures
from gnn_limits.workflows.gp.evaluation import PART_NAMES
from gnn_limits.workflows.gp.link_figure import link_figure
from gnn_limits.workflows.gp.runs import Outcome
from gnn_limits.workflows.pages import Table, cell, first_rows

_MOST_CLASSES = 60  # in the confusion matrix
_ROUGH_BELOW = 100  # scored labels
_SCORES = {
    "average_precision": "Average precision",
    "auc": "AUC",
    "r2": "R²",
    "log_r2": "R² of logarithms",
    "mae": "Mean error",
    "coverage": "Coverage at 95%",
}
_BASELINES = {
    "majority": "always guessing the commonest class",
    "mean": "always guessing the mean",
    "features_alone": "using the features without the edges",
    "label_propagation": "spreading the labels along the edges",
    "gradient_boosting": "gradient boosting on each node's features and its neighbours'",
}


class Confusion(NamedTuple):
    """``counts[i][j]`` nodes have the label ``classes[i]`` and the prediction ``classes[j]``."""

    classes: list[str]
    counts: list[list[int]]

    @classmethod
    def of(cls, y: Tensor, predicted: Tensor, names: list[str]) -> "Confusion":
        """The matrix of the classes that occur. Of too many, the rarest share the last row."""
        present, places, sizes = torch.stack([y, predicted]).unique(True, True, True)
        classes = np.array(names, object)[present.numpy()]
        if len(classes) > _MOST_CLASSES:
            commonest = sizes.argsort(descending=True, stable=True)
            places = commonest.argsort()[places].clamp_max(_MOST_CLASSES - 1)
            others = f"{len(classes) - _MOST_CLASSES + 1:,} rarer classes"
            classes = np.append(classes[commonest[: _MOST_CLASSES - 1].numpy()], others)
        count = len(classes)
        counts = (count * places[0] + places[1]).bincount(minlength=count**2)
        return cls(classes.tolist(), counts.reshape(count, count).tolist())


def page_content(
    outcome: Outcome, baselines: dict[str, Any], suspects: pd.DataFrame, suggestions: np.ndarray
) -> dict[str, Any]:
    """What ``templates/gp.html`` shows of the model, its scores and its advice."""
    model, given = outcome.model, outcome.given
    nodes, is_classes = given.examples.nodes, bool(model.dataset.class_names)
    linkage, is_several = given.schema.linkage, bool(model.dataset.likelihood.apart())
    sizes = {f"{given.schema.noun.title()}s": len(given), "Nodes": len(nodes)}
    return {
        "target": given.schema.target or model.schema.target,
        "is_classes": is_classes,
        "unit": given.schema.noun,
        "nodes": len(given),
        "unlabelled": int((~given.roles.labelled).sum()),
        "sizes": sizes | {"Features": nodes.features.width},
        "links": link_figure(linkage) if linkage and linkage.references else None,
        "is_several": is_several,
        "check": _check(outcome, baselines),
        "sources": shares_by_source(learnt_parts(model.prior.architecture)),
        "model": f"{type(model.prior.architecture).__name__} ({model.prior.kind.upper()})",
        "suspects": _listed(
            suspects.drop(columns="row"),
            given.schema,
            suspects["row"].to_numpy(),
            2 if is_classes else is_several,
        ),
        "has_labels": outcome.evaluation.dataset.roles.labelled.any(),
        "suspect_count": len(suspects),
        "suggestions": _listed(
            frames.ranked(model.schema.index(suggestions)), model.schema, suggestions, 0
        ),
    }


def _listed(table: pd.DataFrame, schema: Schema, ids: np.ndarray, words: int) -> Table:
    """The top of a table about the examples ``ids``, whose first so many columns are text."""
    shown = frames.captioned(table, schema, ids).reset_index(allow_duplicates=True)
    cells = shown.astype(object).where(shown.notna(), "")
    return first_rows(dict(cells.items()), shown.shape[1] - table.shape[1] + words)


def _check(outcome: Outcome, baselines: dict[str, Any]) -> dict[str, Any] | None:
    """How the predictions fared on the most telling labels, if there are any."""
    evaluation = outcome.evaluation
    if not (part := evaluation.most_telling):
        return None
    (prediction, y), scores = evaluation.of_part(part), evaluation.scores[part]
    score, schema = prediction.likelihood.metric, outcome.given.schema
    check = {
        "labels": f"{len(y):,} {PART_NAMES[part]} labels",
        "is_untouched": evaluation.is_untouched,
        "is_rough": len(y) < _ROUGH_BELOW,
        "score": score,
        "score_words": _SCORES.get(score, "Share of right predictions"),
        "scores": scores,
        "rivals": {_BASELINES[b]: row[score] for b, row in baselines.items() if b != "nodes"},
        "calibration": figures.calibration(prediction, y, "", schema.noun),
    }
    if by_target := evaluation.scores_by_target:
        names = [
            n for n in dict.fromkeys(n for own in by_target.values() for n in own) if n in _SCORES
        ]
        rows = [
            [target, *(cell(own.get(n, "")) for n in names)] for target, own in by_target.items()
        ]
        return check | {"targets": Table("", ["Target", *map(_SCORES.__getitem__, names)], rows)}
    if prediction.probabilities is None:
        return check | {"scatter": figures.predicted_against_observed(prediction, y)}
    confidence, predicted = prediction.probabilities.max(1)
    names = prediction.likelihood.covering(torch.cat([y, predicted])).class_names(schema.classes)
    confusion = Confusion.of(y, predicted, names)
    return check | {"confusion": confusion, "confidence": float(confidence.mean())}
