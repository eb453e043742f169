"""What ``gnn-limits gp`` advises: conformal sets, labels to check, and nodes to label."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.gp.conformal import CannotCover, coverage_and_size
from gnn_limits.graph.task import Task, has_label
from gnn_limits.runtime.progress import status
from gnn_limits.schema.schema import Names
from gnn_limits.workflows.gp import columns
from gnn_limits.workflows.gp.columns import Columns
from gnn_limits.workflows.gp.evaluation import PART_NAMES
from gnn_limits.workflows.gp.runs import Outcome

_UNASKED_SUGGESTIONS = 10  # for the report
_ON_ANOTHER_GRAPH = " Their size was set on the model's own data, and promises nothing here."


class Coverage(NamedTuple):
    """The conformal sets of all nodes, what was measured of them, and that in words."""

    columns: Columns
    measured: dict[str, Any]
    words: str


class Decisions(NamedTuple):
    """``coverage`` is ``None`` unless it was asked for, and ``suggestions`` if there are none."""

    coverage: Coverage | None
    suspects: Columns
    suggestions: Columns | None

    @classmethod
    def of(cls, outcome: Outcome, level: float | None, count: int | None) -> "Decisions":
        """With sets at ``level`` and ``count`` suggestions, or a few if any node has no label."""
        y = Task.read(
            outcome.scored, needs=(), graphs=True
        ).y  # with the labels that only the model still has
        if count is None:
            count = min(_UNASKED_SUGGESTIONS, int((~has_label(y)).sum()))
        suggestions = None
        if count and outcome.is_own_graph:
            with status(f"Choosing the {outcome.gp.names.unit}s to label next"):
                nodes = outcome.gp.suggest(count)
            suggestions = ranked(nodes, Names.of(outcome.given)) if len(nodes) else None
        coverage = None if level is None else _coverage(outcome, level)
        return cls(coverage, _suspects(outcome, y), suggestions)


def ranked(nodes: Tensor, names: Names) -> Columns:
    """The ids of ``nodes``, and their ranks from 1."""
    return {"id": names.nodes[nodes.numpy()], "rank": np.arange(1, len(nodes) + 1)}


def _suspects(outcome: Outcome, y: Tensor) -> Columns:
    """The labels that are not the predicted class, or outside the 95% interval, the worst first."""
    labelled = has_label(y).nonzero().flatten()
    prediction, y = outcome.prediction[labelled], y[labelled]
    doubts = prediction.doubts(y) if len(y) else torch.empty(0, 1)
    if (probabilities := prediction.probabilities) is None:
        low, high = (end.reshape(y.shape) for end in prediction.interval())
        is_suspect, doubts = ((y < low) | (y > high)).any(1), doubts.reshape(y.shape).amax(1)
    else:
        is_suspect, doubts = probabilities.argmax(1) != y, doubts.flatten()
    order = doubts.argsort(descending=True, stable=True)
    order = order[is_suspect[order]]

    own = {"id": Names.of(outcome.given).nodes} | columns.given(outcome.scored)
    table = {name: column[labelled[order].numpy()] for name, column in own.items()}
    for name, column in columns.predicted(prediction[order], outcome.gp.class_names).items():
        if not name.startswith(("probability_", "std")):
            table[name.replace("prediction", "suggested")] = column
    return table | {"doubt": doubts[order]}


def _coverage(outcome: Outcome, level: float) -> Coverage:
    evaluation, is_classes = outcome.evaluation, bool(outcome.gp.class_names)
    what = f"{100 * level:g}% conformal {'sets' if is_classes else 'intervals'}"
    part = evaluation.most_telling
    try:
        every = columns.conformal(outcome.prediction.conformal(level), outcome.gp.class_names)
        scored = evaluation.predictions[part].conformal(level) if part else None
    except CannotCover as why:
        return Coverage({}, {}, f"There are no {what}. {why}")
    caveat = "" if outcome.is_own_graph else _ON_ANOTHER_GRAPH
    if not part or scored is None:
        words = f"There are no labels to check the {what} on.{caveat}"
        return Coverage(every, {"level": level}, words)

    nodes = evaluation.parts[part]
    covered, size = coverage_and_size(scored, evaluation.y[nodes])
    sized = f"hold {size:.2f} classes" if is_classes else f"are {size:.3g} wide"
    words = (
        f"The {what} cover {covered:.1%} of the {len(nodes):,} {PART_NAMES[part]} labels, and "
        f"{sized} on average.{caveat}"
    )
    if not evaluation.is_untouched:
        words += " Those labels helped to set the size, so only further labels can confirm this."
    measured = {"level": level, "nodes": part, "coverage": covered, "mean_size": size}
    return Coverage(every, measured, words)
