"""What ``gnn-limits gp`` advises: conformal sets, labels to check, and examples to label."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gnn_limits.gp import frames
from gnn_limits.gp.suggestions import suggest
from gnn_limits.likelihoods.conformal import CannotCover
from gnn_limits.runtime.progress import status
from gnn_limits.workflows.gp.evaluation import PART_NAMES
from gnn_limits.workflows.gp.runs import Outcome

_UNASKED_SUGGESTIONS = 10  # for the report
_ON_ANOTHER_GRAPH = " Their size was set on the model's own data, and promises nothing here."


class Coverage(NamedTuple):
    """The level of any conformal sets, what was measured of them, and that in words."""

    level: float | None
    measured: dict[str, Any]
    words: str


def suggestions(outcome: Outcome, count: int | None) -> np.ndarray:
    """``count`` examples to label next, or by default a few if any has no label."""
    model = outcome.model
    if count is None:
        count = min(_UNASKED_SUGGESTIONS, int((~model.dataset.roles.labelled).sum()))
    if not (count and outcome.is_own_graph):
        return np.empty(0, int)
    with status(f"Choosing the {model.schema.noun}s to label next"):
        return suggest(model.settings, model.dataset, model, count)


def suspects(outcome: Outcome) -> pd.DataFrame:
    """The labels that disagree with their prediction, as ``frames.suspects`` lists them."""
    prediction = frames.all_named(outcome.prediction, outcome.evaluation.dataset)
    return frames.suspects(prediction, only_disagreeing=True)


def coverage(outcome: Outcome, level: float) -> Coverage:
    """The conformal sets at ``level``, and how they do on the most telling labels."""
    evaluation, likelihood = outcome.evaluation, outcome.prediction.likelihood
    what = f"{100 * level:g}% conformal {likelihood.conformal_noun}s"
    try:
        outcome.prediction[:1].conformal(level)
        part = evaluation.most_telling
        scored = evaluation.predictions[part].conformal(level) if part else None
    except CannotCover as why:
        return Coverage(None, {}, f"There are no {what}. {why}")
    caveat = "" if outcome.is_own_graph else _ON_ANOTHER_GRAPH
    if not part:
        words = f"There are no labels to check the {what} on.{caveat}"
        return Coverage(level, {"level": level}, words)

    _, y = evaluation.of_part(part)
    covered, size = likelihood.coverage_and_size(scored, y)
    words = (
        f"The {what} cover {covered:.1%} of the {len(y):,} {PART_NAMES[part]} labels, and "
        f"{likelihood.conformal_size.format(size)} on average.{caveat}"
    )
    if not evaluation.is_untouched:
        words += " Those labels helped to set the size, so only further labels can confirm this."
    measured = {"level": level, "nodes": part, "coverage": covered, "mean_size": size}
    return Coverage(level, measured, words)
