"""``report.html``: a GP's results for readers who know no kernels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnn_limits.gp import frames
from gnn_limits.gp.atoms import AtomEffects
from gnn_limits.priors.offer import learnt_parts, shares_by_source
from gnn_limits.schema.schema import Schema
from gnn_limits.workflows.gp.drivers import CLEAR, SCORE_NAMES
from gnn_limits.workflows.gp.evaluation import PART_NAMES
from gnn_limits.workflows.gp.figures import Panels, side_by_side
from gnn_limits.workflows.gp.link_figure import link_figure
from gnn_limits.workflows.gp.runs import Outcome
from gnn_limits.workflows.pages import Table, cell, first_rows

_MOST_CLASSES = 60  # in the confusion matrix
_ROUGH_BELOW = 100  # scored labels
_SCORES = {name: words[0].upper() + words[1:] for name, words in SCORE_NAMES.items()}
_BY_TARGET = _SCORES | {"mae": "Mean error", "rmse": "RMSE", "coverage": "Coverage at 95%"}
_BASELINES = {
    "majority": "always guessing the commonest class",
    "mean": "always guessing the mean",
    "features_alone": "using the features without the {edge}s",
    "label_propagation": "spreading the labels along the {edge}s",
    "gradient_boosting": "gradient boosting on each {noun}'s features and its neighbours'",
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
    outcome: Outcome, baselines: dict[str, Any], panels: Panels | None
) -> dict[str, Any]:
    """What ``templates/gp.html`` shows of the data, the model and its scores."""
    model, given = outcome.model, outcome.given
    nodes, schema = given.examples.nodes, given.schema
    sizes = {f"{schema.noun.title()}s": len(given), "Nodes": len(nodes)}
    return {
        "target": schema.target or model.schema.target,
        "is_classes": bool(model.dataset.class_names),
        "is_several": bool(model.dataset.likelihood.apart()),
        "noun": schema.noun,
        "edges": f"{schema.edge_noun}s",
        "count": len(given),
        "unlabelled": int((~given.roles.labelled).sum()),
        "has_labels": outcome.evaluation.dataset.roles.labelled.any(),
        "sizes": sizes | {"Features": nodes.features.width},
        "links": link_figure(own) if (own := schema.linkage) and own.references else None,
        "check": panels and _check(outcome, baselines, panels),
        "clear": CLEAR,
        "shares": shares_by_source(learnt_parts(model.prior.architecture)),
        "model": f"{type(model.prior.architecture).__name__} ({model.prior.kind.upper()})",
    }


def advice(
    outcome: Outcome,
    suspects: pd.DataFrame,
    suggestions: np.ndarray,
    molecules: dict[int, AtomEffects],
) -> dict[str, Any]:
    """What that page shows of single examples, each under its id and any name."""
    model, schema = outcome.model, outcome.given.schema
    words = 2 if model.dataset.class_names else int("target" in suspects)
    ranks = frames.ranked(model.schema.index(suggestions))
    return {
        "suspects": _listed(
            suspects.drop(columns="row"), schema, suspects["row"].to_numpy(), words
        ),
        "suggestions": _listed(ranks, model.schema, suggestions, 0),
        "molecules": [own.plot(schema.title_of(row)) for row, own in molecules.items()],
    }


def _listed(table: pd.DataFrame, schema: Schema, ids: np.ndarray, words: int) -> Table:
    """The top of a table about the examples ``ids``, whose first so many columns are text."""
    shown = frames.captioned(table, schema, ids).reset_index(allow_duplicates=True)
    cells = shown.astype(object).where(shown.notna(), "")
    return first_rows(dict(cells.items()), shown.shape[1] - table.shape[1] + words)


def _check(outcome: Outcome, baselines: dict[str, Any], panels: Panels) -> dict[str, Any]:
    """How the predictions fared on the most telling labels."""
    evaluation, schema = outcome.evaluation, outcome.given.schema
    prediction, y, part = panels.prediction, panels.y, str(evaluation.most_telling)
    score, words = prediction.likelihood.metric, {"noun": schema.noun, "edge": schema.edge_noun}
    rivals = {name: row for name, row in baselines.items() if name != "nodes"}
    check = {
        "labels": f"{len(y):,} {PART_NAMES[part]} labels",
        "is_untouched": evaluation.is_untouched,
        "is_rough": len(y) < _ROUGH_BELOW,
        "score": score,
        "score_words": _SCORES[score],
        "scores": evaluation.scores[part],
        "guess": rivals.get(prediction.likelihood.constant_guess, {}),
        "rivals": {_BASELINES[name].format(**words): row[score] for name, row in rivals.items()},
        "uncertainty": [side_by_side(panel) for panel in panels.of_uncertainty],
    }
    if by_target := evaluation.scores_by_target:
        names = [n for n in _BY_TARGET if any(n in own for own in by_target.values())]
        rows = [
            [target, *(cell(own.get(n, "")) for n in names)] for target, own in by_target.items()
        ]
        return check | {"targets": Table("", ["Target", *map(_BY_TARGET.__getitem__, names)], rows)}
    if prediction.probabilities is None:
        return check | {"scatter": side_by_side(panels.predicted_against_observed)}
    confidence, predicted = prediction.probabilities.max(1)
    names = prediction.likelihood.covering(torch.cat([y, predicted])).class_names(schema.classes)
    confusion = Confusion.of(y, predicted, names)
    return check | {"confusion": confusion, "confidence": float(confidence.mean())}
