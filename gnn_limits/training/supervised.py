"""Training any network on the labelled part of a batch."""

from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch_geometric.data import Data

from gnn_limits.graph.graph import node_ids
from gnn_limits.models.calling import call_on, converted_like
from gnn_limits.runtime.checks import check_choice
from gnn_limits.schema.schema import Names
from gnn_limits.training.optimizers import build_optimizer


class SupervisedModule(LightningModule):
    """The losses and the training step. A subclass sets ``network``, and says how it is called."""

    network: nn.Module

    def __init__(self, task: str, loss: str | None) -> None:
        super().__init__()
        check_choice("task", task, ("classification", "regression"))
        self.classifies = task == "classification"
        self.loss = loss or ("cross_entropy" if self.classifies else "mse")
        losses = ("cross_entropy",) * self.classifies + ("mse", "half_sse")
        check_choice(f"loss for {task}", self.loss, losses)

    def _select(self, batch: Data, part: str) -> tuple[Tensor, Tensor]:
        out = self.predict_step(batch, 0)
        if len(out) != len(batch.y):
            pools = len(out) < len(batch.y)
            remedy = "Leave out pooling." if pools else "Set pooling to sum or mean."
            raise ValueError(f"There are {len(batch.y)} targets for {len(out)} outputs. {remedy}")
        nodes = batch[f"{part}_mask"]
        is_mask = torch.is_tensor(nodes) and nodes.dtype == torch.bool
        if not (is_mask and nodes.shape == (len(out),)):  # a mask that fits can stay on its device
            nodes = node_ids(nodes, len(out))
        out, y = out[nodes], batch.y[nodes]
        if y.is_floating_point() == self.classifies:
            wanted = "regression" if self.classifies else "classification"
            raise ValueError(f"The targets have dtype {y.dtype}. Build with task={wanted!r}.")
        if self.classifies and len(unknown := y[y >= out.shape[1]]):
            names, number = Names.of(batch), int(unknown[0])
            raise ValueError(
                f"{names.target or 'y'} has the class {names.class_names(number + 1)[number]!r}, "
                "for which the network has no output. Remove those labels, or fit again."
            )
        return out, y.flatten().long() if self.classifies else y.to(out).reshape(out.shape)

    def _loss(self, out: Tensor, y: Tensor) -> Tensor:
        return loss_of(out, y, self.loss)

    def loss_on(self, batch: Data, part: str) -> Tensor:
        """The loss on the ``"train"``, ``"val"`` or ``"test"`` part of a batch."""
        return self._loss(*self._select(batch, part))

    def training_step(self, batch: Data, batch_index: int) -> Tensor:
        out, y = self._select(batch, "train")
        loss = self._loss(out, y)
        if not loss.isfinite():
            raise FloatingPointError(
                f"Training diverged: the loss is {loss.item()} at step {self.global_step}. "
                f"Use a learning rate below {self.hparams['lr']:g}."
            )
        # Per epoch, because Lightning's default interval would skip 49 of 50 full-batch steps.
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(y), prog_bar=True)
        return loss


class OwnModelModule(SupervisedModule):
    """Trains a user's model of nodes, whatever its ``forward`` takes."""

    def __init__(self, model: nn.Module, task: str, loss: str, optimizer: str) -> None:
        super().__init__(task, loss)
        self.network = model
        self.hparams.update(optimizer=optimizer, weight_decay=0.0, optimizer_args=None)

    def configure_optimizers(self) -> Any:
        return build_optimizer(self.parameters(), self.hparams)

    def predict_step(self, batch: Data, batch_index: int) -> Tensor:
        out = call_on(self.network, batch, partial(converted_like, next(self.parameters())))
        return out.reshape(len(out), -1)


def loss_of(out: Tensor, y: Tensor, name: str) -> Tensor:
    """The loss of this name, for class ids or for real targets in the shape of ``out``."""
    if name == "cross_entropy":
        return nn.functional.cross_entropy(out, y)
    targets = y if y.is_floating_point() else nn.functional.one_hot(y, out.shape[1])
    errors = (out - targets).square()
    return errors.mean() if name == "mse" else errors.sum() / 2
