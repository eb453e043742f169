"""What ``gnn-limits gp`` advises: conformal sets, labels to check, and examples to label."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from gnn_limits.data.dataset import Dataset
from gnn_limits.gp.suggestions import suggest
from gnn_limits.likelihoods.base import Columns
from gnn_limits.likelihoods.conformal import CannotCover
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.runtime.progress import status
from gnn_limits.schema.schema import Schema
from gnn_limits.workflows.gp.evaluation import PART_NAMES
from gnn_limits.workflows.gp.runs import Outcome

_UNASKED_SUGGESTIONS = 10  # for the report
_ON_ANOTHER_GRAPH = " Their size was set on the model's own data, and promises nothing here."


class Coverage(NamedTuple):
    """The conformal sets of all examples, what was measured of them, and that in words."""

    columns: Columns
    measured: dict[str, Any]
    words: str


def suggestions(outcome: Outcome, count: int | None) -> Columns | None:
    """``count`` examples to label next, or by default a few if any has no label."""
    model = outcome.model
    if count is None:
        count = min(_UNASKED_SUGGESTIONS, int((~model.dataset.roles.labelled).sum()))
    if not (count and outcome.is_own_graph):
        return None
    with status(f"Choosing the {model.schema.unit}s to label next"):
        ids = suggest(model.settings, model.dataset, model, count)
    return ranked(ids, model.schema) if len(ids) else None


def ranked(ids: np.ndarray, schema: Schema) -> Columns:
    """The user's ids of these examples, and their ranks from 1."""
    return {"id": schema.nodes[ids], "rank": np.arange(1, len(ids) + 1)}


def suspects(outcome: Outcome) -> Columns:
    """The labels that disagree with their prediction, the worst first, each with its target."""
    dataset, prediction = outcome.evaluation.dataset, outcome.prediction
    if not (targets := dataset.apart()):
        return _suspects(dataset, prediction)
    tables = []
    for k, (name, own) in enumerate(zip(dataset.likelihood.apart(), targets, strict=True)):
        table = pd.DataFrame(_suspects(own, prediction[:, k]))
        table.insert(1, "target", name)
        tables.append(table)
    every = pd.concat(tables).sort_values("doubt", ascending=False, kind="stable")
    every = every[[*every.columns.drop("doubt"), "doubt"]].astype(object).fillna("")
    return {name: column.to_numpy() for name, column in every.items()}


def _suspects(dataset: Dataset, prediction: Prediction) -> Columns:
    ids, schema, doubts = np.flatnonzero(dataset.roles.labelled), dataset.schema, torch.empty(0)
    likelihood = prediction.likelihood
    if len(ids := ids[likelihood.disagrees(prediction.moments[ids], dataset.y[ids]).numpy()]):
        doubts = likelihood.suspicions(prediction.moments[ids], dataset.y[ids])
    doubts, order = doubts.sort(descending=True, stable=True)
    ids = ids[order.numpy()]
    table = {"id": schema.nodes[ids]}
    table |= dataset.likelihood.label_columns(dataset.y[ids], schema.classes)
    for name, column in prediction[ids].columns(schema.classes).items():
        if not name.startswith(("probability_", "std")):
            table[name.replace("prediction", "suggested")] = column
    return table | {"doubt": doubts}


def coverage(outcome: Outcome, level: float) -> Coverage:
    """The conformal sets at ``level``, and how they do on the most telling labels."""
    evaluation, likelihood = outcome.evaluation, outcome.prediction.likelihood
    what = f"{100 * level:g}% conformal {likelihood.conformal_noun}s"
    try:
        sets = outcome.prediction.conformal(level)
        part = evaluation.most_telling
        scored = evaluation.predictions[part].conformal(level) if part else None
    except CannotCover as why:
        return Coverage({}, {}, f"There are no {what}. {why}")
    columns = likelihood.conformal_columns(sets, outcome.given.schema.classes)
    caveat = "" if outcome.is_own_graph else _ON_ANOTHER_GRAPH
    if not part:
        words = f"There are no labels to check the {what} on.{caveat}"
        return Coverage(columns, {"level": level}, words)

    _, y = evaluation.of_part(part)
    covered, size = likelihood.coverage_and_size(scored, y)
    words = (
        f"The {what} cover {covered:.1%} of the {len(y):,} {PART_NAMES[part]} labels, and "
        f"{likelihood.conformal_size.format(size)} on average.{caveat}"
    )
    if not evaluation.is_untouched:
        words += " Those labels helped to set the size, so only further labels can confirm this."
    measured = {"level": level, "nodes": part, "coverage": covered, "mean_size": size}
    return Coverage(columns, measured, words)
