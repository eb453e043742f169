"""Training any network on the labelled part of a batch."""

from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch_geometric.data import Data

from gnn_limits.graph.graph import node_ids
from gnn_limits.likelihoods import likelihood_for, likelihood_of
from gnn_limits.models.calling import call_on, converted_like
from gnn_limits.runtime.checks import check_choice
from gnn_limits.training.optimizers import build_optimizer


class SupervisedModule(LightningModule):
    """The losses and the training step. A subclass sets ``network``, and says how it is called."""

    network: nn.Module

    def __init__(self, task: str, loss: str | None) -> None:
        super().__init__()
        self.likelihood = likelihood_for(task)
        self.loss = loss or self.likelihood.losses[0]
        check_choice(f"loss for {task}", self.loss, self.likelihood.losses)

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
        if not self.likelihood.accepts(y):
            wanted = likelihood_of(y).task
            raise ValueError(f"The targets have dtype {y.dtype}. Build with task={wanted!r}.")
        return out, self.likelihood.network_labels(
            y, out, getattr(batch.get("names"), "classes", ())
        )

    def loss_on(self, batch: Data, part: str) -> Tensor:
        """The loss on the ``"train"``, ``"val"`` or ``"test"`` part of a batch."""
        return loss_of(*self._select(batch, part), self.loss)

    def training_step(self, batch: Data, batch_index: int) -> Tensor:
        out, y = self._select(batch, "train")
        loss = loss_of(out, y, self.loss)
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
    """The loss of this name, for outputs of shape ``(examples, outputs)`` and their labels."""
    if name == "cross_entropy":
        return nn.functional.cross_entropy(out, y)
    errors = (out - likelihood_of(y)(out.shape[1:]).table(y).to(out)).square()
    return errors.mean() if name == "mse" else errors.sum() / 2
