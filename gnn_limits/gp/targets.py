"""Labels as a GP sees them: a table of standardised real numbers."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gnn_limits.graph.splits import sample
from gnn_limits.graph.task import Task, has_label


class Targets:
    """The training labels ``y``, of which integers are ``classes`` and are taken one-hot.

    Attributes:
        standard: Shape ``(nodes, outputs)``: each column less its ``centre``, over its ``spread``.
            Without ``standardize``, these are 0 and 1.
    """

    def __init__(self, y: Tensor, classes: int, standardize: bool = True) -> None:
        self.y, self.classes = y, classes
        table = torch.nn.functional.one_hot(y, classes) if classes else y.reshape(len(y), -1)
        self.centre = table.double().mean(0) * standardize
        power = (table - self.centre).square().mean(0) * standardize
        power = power.mean().expand_as(power) if classes else power  # classes stay comparable
        self.spread = power.where(power > 0, 1).sqrt()
        self.standard = (table - self.centre) / self.spread

    def restored(self, standard: Tensor) -> Tensor:
        """Outputs of shape ``(..., outputs)`` in the units of the labels."""
        return standard * self.spread + self.centre

    def shaped(self, values: Tensor) -> Tensor:
        """``values`` without the axis of the outputs, if ``y`` is a vector of real numbers."""
        return values[..., 0] if self.y.ndim == 1 and not self.classes else values


class Labels(Targets):
    """The targets of a task's training nodes, and as ``task`` all that a fit may read of it.

    With ``is_vector``, a single real target has no axis of its own.
    """

    def __init__(self, task: Task, is_vector: bool = False, standardize: bool = True) -> None:
        self.task, y = task.without_test(), task.y[task.train]
        super().__init__(y.flatten() if is_vector else y, self.task.classes, standardize)

    @property
    def validation(self) -> np.ndarray:
        """The validation nodes that have a label and are not trained on."""
        val = self.task.val
        return val[has_label(self.task.y[val]).numpy() & ~np.isin(val, self.task.train)]

    def changes_from(self, earlier: Targets, nodes: np.ndarray) -> dict[str, int]:
        """How many labels are new, dropped and changed. ``nodes`` has -1 for one that is gone."""
        stays = np.isin(nodes, self.task.train)
        before, now = (
            earlier.y[torch.from_numpy(stays)].double(),
            self.task.y[nodes[stays]].double(),
        )
        if before.numel() != now.numel():
            raise ValueError("The number of targets is not the fitted one. Fit again.")
        same = torch.isclose(before.reshape(now.shape), now, rtol=1e-12, atol=1e-14)
        return {
            "new labels": len(np.setdiff1d(self.task.train, nodes)),
            "dropped labels": int((~stays).sum()),
            "changed labels": int((~same).reshape(len(now), self.task.y[0].numel()).any(1).sum()),
        }

    def held_apart(self, train: int, val: int) -> "Labels":
        """As ``sampled``, but training nodes that are left over may stand in for validation."""
        chosen = sample(self.task.train, train)
        others = np.concatenate([np.setdiff1d(self.task.train, chosen), self.validation])
        return Labels(replace(self.task, train=chosen, val=sample(others, val)))

    def sampled(self, train: int, val: int) -> "Labels":
        """The same on a seeded sample of at most so many training and validation nodes."""
        return Labels(
            replace(self.task, train=sample(self.task.train, train), val=sample(self.task.val, val))
        )
