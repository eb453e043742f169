"""Callbacks that measure how far training moves a network."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from gnn_limits.analysis.spectra import target_alignment
from gnn_limits.graph.graph import Nodes, node_ids
from gnn_limits.layers.stack import Stack
from gnn_limits.likelihoods import likelihood_of
from gnn_limits.models.architecture import Architecture
from gnn_limits.runtime.checks import check_count
from gnn_limits.training.empirical import empirical_ntk
from gnn_limits.training.module import GNNModule
from gnn_limits.training.supervised import SupervisedModule


class _Recorder(Callback):
    """Sends rows of metrics to every logger, and keeps them in ``history`` with their ``step``."""

    def __init__(self, every_n_steps: int) -> None:
        check_count("every_n_steps", every_n_steps)
        self.every_n_steps = every_n_steps
        self.history: list[dict[str, float]] = []
        self._start: dict[str, Tensor] = {}

    def _record(self, trainer: Trainer, step: int, metrics: dict[str, float]) -> None:
        self.history.append({"step": step, **metrics})
        trainer.callback_metrics.update({name: torch.tensor(v) for name, v in metrics.items()})
        for logger in trainer.loggers:  # directly, so that the Trainer's interval drops nothing
            logger.log_metrics(metrics, step)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == 0:  # a new run, not a resumed one
            self.history, self._start = [], {}

    def state_dict(self) -> dict[str, Any]:
        return {"history": list(self.history), "start": self._start}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self._start = list(state_dict["history"]), state_dict["start"]


class _Drift(_Recorder):
    """Measures before the first step, after every ``every_n_steps``, and after the last."""

    _batch: Any = None

    def _measure(self, module: LightningModule) -> dict[str, float]:
        raise NotImplementedError

    def _update(self, trainer: Trainer, module: LightningModule) -> None:
        if not self.history or self.history[-1]["step"] != trainer.global_step:
            self._record(trainer, trainer.global_step, self._measure(module))

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self._batch is None:
            self._batch = batch
        if not self.history:
            self._update(trainer, pl_module)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if trainer.global_step % self.every_n_steps == 0:
            self._update(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._batch is not None:
            self._update(trainer, pl_module)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._batch = None


class WeightDrift(_Drift):
    """Logs ``weight_drift``, which is ``‖θ - θ₀‖ / ‖θ₀‖``, and ``weight_drift/<layer>``.

    Our own networks' layers are named by their kind and number, such as ``dense_2``, and any other
    model's by their paths in it. A layer that starts at 0 gets its distance ``‖θ - θ₀‖``.

    Args:
        every_n_steps: Optimiser steps between measurements.

    Example:
        >>> callback = gl.callbacks.WeightDrift()
        >>> trainer = Trainer(max_epochs=2, callbacks=[callback], barebones=True)
        >>> trainer.fit(gl.GNNModule(gl.GCN(), 34, 4, width=8), gl.GraphDataModule())
        >>> "weight_drift" in callback.history[-1]
        True
    """

    def __init__(self, every_n_steps: int = 1) -> None:
        super().__init__(every_n_steps)

    def _measure(self, module: LightningModule) -> dict[str, float]:
        squares: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2, dtype=torch.float64))
        layers = _layer_names(_network(module))
        for name, parameter in _network(module).named_parameters():
            if not parameter.requires_grad:
                continue
            now = parameter.detach()
            if name not in self._start:
                self._start[name] = now.clone()
            start = self._start[name].to(now)
            pair = torch.stack([torch.dist(now, start), start.norm()]).cpu().double().square()
            squares["weight_drift"] += pair
            squares[f"weight_drift/{layers[name]}"] += pair
        return {key: float(moved / (size or 1)) ** 0.5 for key, (moved, size) in squares.items()}


class NTKDrift(_Drift):
    """Logs how the empirical NTK ``Θ`` on the first training batch changes.

    ``ntk_drift`` is ``‖Θ - Θ₀‖ / ‖Θ₀‖`` and ``ntk_error`` is ``‖Θ - Θ∞‖ / ‖Θ∞‖``, in the Frobenius
    norm. ``ntk_min_eigenvalue`` and ``ntk_max_eigenvalue`` are those of ``Θ``, and
    ``ntk_alignment`` is its ``target_alignment``, if each of its nodes has a label. The batch must
    be a PyG ``Data``, and the module must be one that ``empirical_ntk`` takes.

    Args:
        every_n_steps: Optimiser steps between measurements.
        nodes: The nodes of ``Θ``, by default those of the batch's ``train_mask``.
        architecture: Gives ``Θ∞``. By default a ``GNNModule``'s own, if that has a limit and is
            not in the standard parameterisation. Without one, ``ntk_error`` is not logged.
        max_memory: As for ``empirical_ntk``.

    Example:
        >>> callback = gl.callbacks.NTKDrift()
        >>> trainer = Trainer(max_epochs=2, callbacks=[callback], barebones=True)
        >>> trainer.fit(gl.GNNModule(gl.GCN(), 34, 4, width=8), gl.GraphDataModule())
        >>> "ntk_drift" in callback.history[-1]
        True
    """

    def __init__(
        self,
        every_n_steps: int = 10,
        nodes: list[int] | None = None,
        architecture: Architecture | None = None,
        max_memory: str | None = None,
    ) -> None:
        super().__init__(every_n_steps)
        self.nodes, self.architecture, self.max_memory = nodes, architecture, max_memory

    def _measure(self, module: LightningModule) -> dict[str, float]:
        data = self._batch
        if not hasattr(data, "edge_index"):
            raise ValueError(f"NTKDrift needs batches of PyG Data, not {type(data).__name__}.")
        nodes = getattr(data, "train_mask", None) if self.nodes is None else self.nodes
        ntk = empirical_ntk(_network(module), data, nodes, max_memory=self.max_memory)
        ntk = ntk.cpu().double()
        if not self._start:
            self._start["ntk_drift"] = ntk
            if (
                self.architecture
                and getattr(_network(module), "parameterization", "") == "standard"
            ):
                warnings.warn(
                    "ntk_error compares a network in the standard parameterisation with the limit "
                    "of the NTK parameterisation, which it does not approach at any width. Build "
                    "it with parameterization='ntk'.",
                    stacklevel=1,
                )
            if architecture := self.architecture or _own_limit(module):
                limit = architecture.kernels(data, nodes, nodes, kind="ntk", device="cpu").ntk
                assert limit is not None
                self._start["ntk_error"] = limit
        spectrum = torch.linalg.eigvalsh(ntk).tolist()
        metrics = {key: float(ntk.dist(m.cpu()) / m.norm()) for key, m in self._start.items()}
        if (y := _labels(data, nodes, len(ntk))) is not None:
            metrics["ntk_alignment"] = target_alignment(ntk, y)
        return metrics | {"ntk_min_eigenvalue": spectrum[0], "ntk_max_eigenvalue": spectrum[-1]}


class WidthLogger(_Recorder):
    """Logs ``loss`` beside ``width``, so that runs of different widths can be plotted together.

    The loss at step ``t`` is that of the weights after ``t`` updates.

    Args:
        every_n_steps: Optimiser steps between rows.
        width: By default the ``width`` of the module's network or of its hyperparameters.

    Example:
        >>> callback = gl.callbacks.WidthLogger()
        >>> trainer = Trainer(max_epochs=2, callbacks=[callback], barebones=True)
        >>> trainer.fit(gl.GNNModule(gl.GCN(), 34, 4, width=8), gl.GraphDataModule())
        >>> "loss" in callback.history[-1]
        True
    """

    def __init__(self, every_n_steps: int = 1, width: int | None = None) -> None:
        super().__init__(every_n_steps)
        self.width = width
        self._step = 0

    def _width(self, module: LightningModule) -> int:
        width = self.width or getattr(_network(module), "width", module.hparams.get("width"))
        if width is None:
            raise ValueError("This module does not tell its width. Pass WidthLogger(width=...).")
        return width

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._width(pl_module)
        self._step = trainer.global_step

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if loss is not None and self._step % self.every_n_steps == 0:
            loss = float(loss) * trainer.accumulate_grad_batches  # which Lightning divided by
            self._record(trainer, self._step, {"loss": loss, "width": self._width(pl_module)})


def _network(module: LightningModule) -> nn.Module:
    return module.network if isinstance(module, SupervisedModule) else module


def _layer_names(network: nn.Module) -> dict[str, str]:
    """The name of each parameter's layer."""
    if not isinstance(network, Stack):
        return {name: name.rpartition(".")[0] or name for name, _ in network.named_parameters()}
    counts, layers = Counter[str](), dict[nn.Parameter, str]()
    for kind, module in network.weighted_layers():
        counts[kind] += 1
        layers |= dict.fromkeys(module.parameters(), f"{kind}_{counts[kind]}")
    return {name: layers[parameter] for name, parameter in network.named_parameters()}


def _labels(data: Any, nodes: Nodes, rows: int) -> Tensor | None:
    """The labels of the rows of the NTK, if each has one."""
    examples = data.num_nodes, getattr(data, "num_graphs", None)
    if (
        not isinstance(y := getattr(data, "y", None), Tensor)
        or y.ndim < 1
        or len(y) not in examples
    ):
        return None
    likelihood, y = likelihood_of(y).read(y.cpu())
    y = y[node_ids(nodes, len(y))]
    return y if len(y) == rows and likelihood.has_label(y).all() else None


def _own_limit(module: LightningModule) -> Architecture | None:
    if not isinstance(module, GNNModule) or not module.architecture.layers.has_limit:
        return None
    options = module.hparams
    plain = (
        options["parameterization"] != "standard" and options["bias"] and not options["batch_norm"]
    )
    return module.architecture if plain else None
