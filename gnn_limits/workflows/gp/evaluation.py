"""The scores of a fitted GP on each part of a split, and those of the baselines."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.gp.model import NodeGP
from gnn_limits.gp.prediction import LogPrediction, Prediction
from gnn_limits.gp.scores import point_scores, with_standard_errors
from gnn_limits.graph.field import positions
from gnn_limits.graph.splits import PARTS
from gnn_limits.graph.task import Task, has_label
from gnn_limits.workflows.gp.baselines import baseline_outputs, constant_outputs

LEAVE_ONE_OUT = "leave_one_out"
PART_NAMES = {LEAVE_ONE_OUT: "training", "val": "validation", "test": "test"}
Scores = dict[str, float]


@dataclass
class Evaluation:
    """A fitted GP on the parts of a split.

    Attributes:
        split: The name of each node's part, or "".
        y: The labels.
        parts: The nodes of each part that can be scored.
        predictions: Those for ``parts``.
        trained: The GP's training nodes, of which another graph has none.
    """

    split: np.ndarray
    y: Tensor
    parts: dict[str, np.ndarray]
    predictions: dict[str, Prediction]
    trained: np.ndarray

    @classmethod
    def of(cls, data: Data, predict: Callable[[np.ndarray], Prediction]) -> "Evaluation":
        """Score by the masks of ``data``, in which a held-out node may be a training node too.

        ``predict`` must keep each node's own label out, as ``out_of_sample`` does.
        """
        task = Task.read(data, needs=(), graphs=True)
        split = np.full(len(task.y), "", dtype=object)
        for part in PARTS:
            split[getattr(task, part)] = part
        found = (np.flatnonzero(split == part) for part in PARTS)
        parts = dict(zip((LEAVE_ONE_OUT, *PARTS[1:]), found, strict=True))
        parts = {part: nodes for part, nodes in parts.items() if _can_score(task.y[nodes])}
        predictions = {}
        if parts:
            every = predict(scored := np.unique(np.concatenate(list(parts.values()))))
            predictions = {part: every[positions(nodes, scored)] for part, nodes in parts.items()}
        return cls(split, task.y, parts, predictions, task.train)

    @property
    def most_telling(self) -> str | None:
        """The test part, or else the validation part, or else the training nodes, or ``None``."""
        return next(reversed(self.parts), None)

    @property
    def is_untouched(self) -> bool:
        """Whether there is a test part, whose labels neither tuned nor calibrated the GP."""
        return "test" in self.parts and not np.isin(self.parts["test"], self.trained).any()

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """Those of each part, followed by their standard errors."""
        return {
            part: with_standard_errors(type(p).scores, p, self.y[self.parts[part]])
            for part, p in self.predictions.items()
        }

    def baselines(self, gp: NodeGP, data: Data) -> dict[str, Any]:
        """The scores of each on the most telling part, which is named under ``nodes``.

        If the GP models logarithms, so do they. On another graph, there is only the constant one.
        """
        if not (part := self.most_telling) or len(gp.training_nodes) < 2:
            return {}
        nodes, y, score = self.parts[part], self.y, point_scores
        if isinstance(prediction := self.predictions[part], LogPrediction):
            y, score = prediction.logarithm.forward(y), _log_scores
        if len(self.trained):
            same_labels = copy.copy(data)
            same_labels.y, same_labels.train_mask = y, torch.from_numpy(self.trained)
            outputs = baseline_outputs(gp, same_labels, nodes)
        else:
            outputs = constant_outputs(gp, y[nodes])
        scores = {name: with_standard_errors(score, out, y[nodes]) for name, out in outputs.items()}
        return {"nodes": part} | scores


def _log_scores(outputs: Tensor, y: Tensor) -> Scores:
    return {"log_r2": point_scores(outputs, y)["r2"]}


def _can_score(y: Tensor) -> bool:
    varies = len(y) > 1 and (not y.is_floating_point() or bool(y.std(0).all()))
    return varies and bool(has_label(y).all())
