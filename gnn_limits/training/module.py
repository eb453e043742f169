"""The Lightning module that trains any architecture's finite network."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.graph.pyg import read_typed_edges
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.calling import refuse_a_bare_model
from gnn_limits.models.description import describe, rebuild_architecture
from gnn_limits.runtime.checks import check_number
from gnn_limits.training.data_module import GraphDataModule
from gnn_limits.training.history import Training, extended, stored_trainings
from gnn_limits.training.optimizers import (
    apply_new_options,
    build_optimizer,
    build_scheduler,
    is_descent,
)
from gnn_limits.training.score import Score
from gnn_limits.training.supervised import SupervisedModule, loss_of
from gnn_limits.upgrades import CHECKPOINT_FORMAT, upgrade_checkpoint

_NETWORK_OPTIONS = (
    *("parameterization", "heads", "concat", "dropout", "input_dropout", "batch_norm", "bias"),
    "output_heads",
)
_FIXED = (
    *("architecture", "in_channels", "out_channels", "task", "width", "parameterization"),
    *("heads", "output_heads", "concat", "batch_norm", "bias", "pooling"),
)


class GNNModule(SupervisedModule):
    """Classification or regression of nodes or graphs, on batches that carry ``y`` and masks.

    It logs ``train_loss``, and for validation and test the loss and ``accuracy`` or ``r2``.

    Args:
        architecture: A recipe such as ``gnn_limits.GCN``, or any ``Architecture``.
        in_channels: Features per node.
        out_channels: Classes, or regression targets per node.
        task: ``"classification"`` or ``"regression"``.
        width: Channels of each hidden layer, and of each attention head.
        parameterization: ``"ntk"``, ``"standard"``, or ``"mup"``, which needs SGD.
        heads: Heads of each attention layer.
        concat: Put hidden heads side by side (``"standard"`` only).
        dropout: The rate after each hidden activation, and on attention scores.
        input_dropout: The rate on the features.
        batch_norm: Normalise over the nodes before each hidden activation, also in evaluation.
        bias: Whether layers have biases.
        loss: ``"cross_entropy"``, ``"mse"``, or ``"half_sse"`` for half the summed squared error.
            By default the first for classes and the second for regression.
        optimizer: A class in ``torch.optim``, or the import path of any optimiser class.
        lr: The learning rate. A new one takes effect when a run is resumed.
        weight_decay: The optimiser's weight decay, likewise.
        optimizer_args: Its further arguments, such as ``momentum``.
        pooling: ``"sum"`` or ``"mean"``, where whole graphs have the labels.
        lr_scheduler: Its ``class_path`` and ``init_args``, as in a config. It steps once an epoch.
        output_heads: Heads of an attention layer that makes the outputs, if not ``heads``.

    Example:
        >>> module = gl.GNNModule(gl.GCN(), in_channels=34, out_channels=4, width=16)
        >>> module(data.x, data.edge_index).shape
        torch.Size([34, 4])
    """

    def __init__(
        self,
        architecture: Architecture,
        in_channels: int,
        out_channels: int,
        task: str = "classification",
        width: int = 512,
        parameterization: str = "ntk",
        heads: int = 8,
        concat: bool = False,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        batch_norm: bool = False,
        bias: bool = True,
        loss: str | None = None,
        optimizer: str = "Adam",
        lr: float = 0.01,
        weight_decay: float = 0.0,
        optimizer_args: dict[str, Any] | None = None,
        pooling: str | None = None,
        lr_scheduler: dict[str, Any] | None = None,
        output_heads: int | None = None,
    ) -> None:
        given = dict(locals())
        refuse_a_bare_model(architecture, "GNNModule")
        super().__init__(task, loss)
        if isinstance(architecture, Mapping):  # as a checkpoint has it
            architecture = rebuild_architecture(architecture)
        check_number("lr", lr, positive=True)
        check_number("weight_decay", weight_decay)
        if parameterization == "mup" and not is_descent(optimizer):
            raise ValueError(
                f"parameterization='mup' is scaled for SGD. Under {optimizer} its steps would grow "
                "with the width. Use optimizer='SGD'."
            )

        self.architecture, self._stage = architecture, ""
        self._trainings: list[Training] = []
        self._data_arguments: dict[str, Any] = {}
        options = {name: given[name] for name in _NETWORK_OPTIONS}
        self.network = architecture.network(
            in_channels, out_channels, width, pooling=pooling, **options
        )
        self.metric = Score(self.likelihood((out_channels,)))

        # Only plain values, so that checkpoints load under weights_only=True.
        names = list(inspect.signature(GNNModule.__init__).parameters)[1:]
        given["architecture"] = architecture
        self.save_hyperparameters({name: describe(given[name]) for name in names})
        self.configure_optimizers()  # so that a wrong argument is named before training

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        return self.network(x, edge_index, edge_weight, batch, edge_type)

    def configure_optimizers(self) -> Any:
        """The optimiser, or with a scheduler Lightning's mapping of the two."""
        optimizer = build_optimizer(self.parameters(), self.hparams)
        if not (scheduler := self.hparams["lr_scheduler"]):
            return optimizer
        validated_every = getattr(self._trainer, "check_val_every_n_epoch", None) or 1
        scheduler = build_scheduler(optimizer, scheduler, self.likelihood.metric, validated_every)
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def _evaluate(self, batch: Data, part: str) -> None:
        out, y = self._select(batch, part)
        self.metric.update(out, y)
        self.log(f"{part}_loss", loss_of(out, y, self.loss), batch_size=len(y))
        self.log(f"{part}_{self.likelihood.metric}", self.metric, batch_size=len(y), prog_bar=True)

    def validation_step(self, batch: Data, batch_index: int) -> None:
        self._evaluate(batch, "val")

    def test_step(self, batch: Data, batch_index: int) -> None:
        self._evaluate(batch, "test")

    def predict_step(self, batch: Data, batch_index: int) -> Tensor:
        edge_index, edge_weight, edge_type = read_typed_edges(batch)
        return self(batch.x, edge_index, edge_weight, batch.batch, edge_type)

    @classmethod
    def load_from_checkpoint(cls, *args: Any, **kwargs: Any) -> "GNNModule":
        """Lightning's loader, with ``weights_only=True`` unless told otherwise."""
        kwargs.setdefault("weights_only", True)
        return super().load_from_checkpoint(*args, **kwargs)

    def setup(self, stage: str) -> None:
        if self.trainer.precision not in ("32-true", "64-true"):
            raise ValueError(
                f"The precision {self.trainer.precision} is not supported: sparse products need "
                "float32 or float64. Use 32-true or 64-true."
            )
        self._stage = stage
        self._align_data()

    def _served(self) -> GraphDataModule | None:
        served = getattr(self._trainer, "datamodule", None)
        return served if isinstance(served, GraphDataModule) else None

    def _align_data(self) -> None:
        if served := self._served():
            served.follow(self._trainings, resumes=self._stage == "fit")

    def on_fit_start(self) -> None:
        if served := self._served():
            if self.trainer.world_size > 1 and served.dataset.examples.links:
                warnings.warn(
                    "One graph is one batch, so every device does the same work. Use devices=1.",
                    stacklevel=1,
                )
            self._trainings = extended(self._trainings, served.as_training(), served.dataset)
            self._data_arguments = served.arguments

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["gnn_limits"] = {
            "format": CHECKPOINT_FORMAT,
            "random_state": torch.get_rng_state(),
            "trainings": [training.described() for training in self._trainings],
            "data": self._data_arguments,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        upgrade_checkpoint(checkpoint, list(self.state_dict()))
        stored = checkpoint["hyper_parameters"]
        resuming = self._stage == "fit"
        for key in (*_FIXED, "optimizer", "lr_scheduler") if resuming else _FIXED:
            if (theirs := describe(stored.get(key))) != self.hparams[key]:
                raise ValueError(
                    f"The checkpoint has {key}={theirs}, but this model has {self.hparams[key]}. "
                    "Use the config that it was trained with."
                )
        self._trainings = stored_trainings(checkpoint)
        self._data_arguments = checkpoint["gnn_limits"]["data"]
        self._align_data()
        if any(t.dtype == torch.float64 for t in checkpoint["state_dict"].values()):
            self.double()
        if resuming:
            torch.set_rng_state(checkpoint["gnn_limits"]["random_state"].cpu())
            apply_new_options(checkpoint, self.hparams)
