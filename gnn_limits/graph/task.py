"""What is to be predicted on a graph: its checked targets and split, and how outputs are scored."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gnn_limits.graph.graph import node_ids
from gnn_limits.graph.splits import PARTS

if TYPE_CHECKING:
    from torch_geometric.data import Data


class NothingToLearn(ValueError):
    """No labels, or none that differ. ``labelled`` is a mask of the nodes that have one."""

    def __init__(self, message: str, labelled: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.labelled = labelled


def labels_graphs(data: Data) -> bool:
    """Whether this is a PyG ``Batch`` with a target for each graph."""
    return isinstance(data.y, Tensor) and len(data.y) == getattr(data, "num_graphs", None)


def has_label(y: Tensor) -> Tensor:
    """A mask of the rows of a ``Task``'s ``y`` that hold a class, or a value for each target."""
    return y.isfinite().all(1) if y.is_floating_point() else y >= 0


@dataclass(frozen=True)
class Task:
    """The checked targets and split of a graph. Integer targets are classes.

    Attributes:
        y: Class ids of shape ``(n,)``, or float64 values of shape ``(n, targets)``.
        classes: The number of classes, or 0 for regression.
    """

    y: Tensor
    classes: int
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    @classmethod
    def read(cls, data: Data, needs: tuple[str, ...] = PARTS, graphs: bool = False) -> Task:
        """Check ``data.y`` and the masks. Each part in ``needs`` must have labelled nodes.

        With ``graphs``, the graphs of a ``Batch`` may take the place of the nodes.
        """
        y, count = data.y, data.num_graphs if graphs and labels_graphs(data) else data.num_nodes
        if labels_graphs(data) and count != data.num_graphs:
            raise ValueError(
                "These labels belong to whole graphs, and this works on nodes. Use gp, compare or "
                "fit, or GraphGP in Python."
            )
        unit = "graph" if labels_graphs(data) else "node"
        if not isinstance(y, Tensor) or y.ndim not in (1, 2) or len(y) != count:
            found = f"has shape {tuple(y.shape)}" if isinstance(y, Tensor) else "is no tensor"
            raise ValueError(f"data.y {found}. Give it one target for each of the {count} {unit}s.")
        y = y.detach().cpu().reshape(count, -1)
        if not y.is_floating_point() and y.shape[1] != 1:
            raise ValueError(f"data.y has several integer columns. Give one class id per {unit}.")
        y = y.double() if y.is_floating_point() else y[:, 0].long()
        unlabelled = ~has_label(y)

        parts = {}
        for part in PARTS:
            mask = getattr(data, f"{part}_mask", None)
            if getattr(mask, "ndim", 1) == 2:
                raise ValueError(
                    f"data.{part}_mask holds several splits. Choose one: data.{part}_mask[:, 0]."
                )
            parts[part] = nodes = node_ids([] if mask is None else mask, count)
            if part in needs and not len(nodes):
                raise ValueError(
                    f"The split has no {part} part: {part}_mask selects no {unit}s. Label more "
                    f"{unit}s, mark some as {part}, or lower the train size."
                )
            if part in needs and len(bad := nodes[unlabelled[nodes].numpy()]):
                raise ValueError(
                    f"{unit.title()} {bad[0]} is in data.{part}_mask, but its target is "
                    f"{y[bad[0]].tolist()}. Give it a label, or take it out of the mask."
                )
        return cls(y, 0 if y.is_floating_point() else int(y.max()) + 1, **parts)

    def without_test(self) -> Task:
        """The same task, in which no label beyond training and validation can tell of a class."""
        seen = self.y[np.concatenate([self.train, self.val])]
        return replace(self, classes=self.classes and int(seen.max()) + 1, test=self.test[:0])

    @property
    def outputs(self) -> int:
        return self.classes or self.y.shape[1]

    @property
    def metric(self) -> str:
        return "accuracy" if self.classes else "r2"

    def targets(self, nodes: np.ndarray) -> Tensor:
        """Regression targets of shape ``(nodes, outputs)``: one-hot for classes."""
        y = self.y[nodes]
        return torch.nn.functional.one_hot(y, self.classes).double() if self.classes else y

    def score(self, outputs: Tensor, nodes: np.ndarray) -> Tensor:
        """Accuracy, or R² averaged over targets, of outputs shaped ``(..., nodes, outputs)``."""
        y = self.y[nodes]
        if self.classes:
            return (outputs.argmax(-1) == y).double().mean(-1)
        return r_squared(outputs, y)


def r_squared(outputs: Tensor, y: Tensor) -> Tensor:
    """R² of outputs shaped ``(..., nodes, targets)``, averaged over the targets."""
    spread = (y - y.mean(0)).square().sum(0)
    if not spread.all():
        raise ValueError(
            f"R² is undefined: the {len(y)} scored targets do not differ. Label more nodes."
        )
    return (1 - (outputs - y).square().sum(-2) / spread).mean(-1)
