"""One kernel of one graph as a differentiable function of the architecture's variances."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_limits.checks import check_choice
from gnn_limits.engine.field import positions
from gnn_limits.engine.pooled import pooled_kernels
from gnn_limits.engine.request import KINDS, check_limit, compute_kernels
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.layers.base import Layer

VARIANCES = ("weight_var", "bias_var", "attention_var")
_KEPT_BLOCKS = 6

Slot = tuple[str, float]  # all layers in which the named variance starts at this value


def layer_variances(layer: Layer) -> dict[str, float]:
    return {name: float(getattr(layer, name)) for name in VARIANCES if hasattr(layer, name)}


def variance_slots(layers: tuple[Layer, ...]) -> list[Slot]:
    """Layers that share a value share a parameter, so a recipe has one for each name."""
    found = [(name, getattr(layer, name, 0)) for name in VARIANCES for layer in layers]
    return list(dict.fromkeys((name, float(value)) for name, value in found if value > 0))


def with_variances(layers: tuple[Layer, ...], values: dict[Slot, Any]) -> tuple[Layer, ...]:
    def changed(layer: Any) -> Layer:
        new = {slot[0]: values[slot] for slot in layer_variances(layer).items() if slot in values}
        return replace(layer, **new) if new else layer

    return tuple(map(changed, layers))


@dataclass(frozen=True)
class _Block:
    values: tuple[float, ...]
    rows: np.ndarray
    cols: np.ndarray | None
    entries: Tensor

    def part(self, rows: np.ndarray, cols: np.ndarray | None) -> Tensor | None:
        """The requested entries, if they all lie in this block."""
        if cols is None or self.cols is None:
            inside = cols is None and self.cols is None and np.isin(rows, self.rows).all()
            return self.entries[positions(rows, self.rows)] if inside else None
        for down, across, entries in (
            (self.rows, self.cols, self.entries),
            (self.cols, self.rows, self.entries.T),
        ):
            if np.isin(rows, down).all() and np.isin(cols, across).all():
                return entries[positions(rows, down)][:, positions(cols, across)]
        return None


class KernelSource:
    """Values come from the tuned path and are remembered. A gradient is computed when asked for.

    Copies share one source: GPyTorch copies a kernel to index its batch, and the graph is constant.
    """

    def __init__(
        self,
        layers: tuple[Layer, ...],
        graph: Graph | GraphSet,
        kind: str,
        max_memory: float | str | None,
        pooling: str = "sum",
        pinned: bool = False,
    ) -> None:
        """Unless it is ``pinned``, the graph follows the variances to their device."""
        check_choice("kind", kind, KINDS)
        check_limit(layers)
        self.layers, self.graph, self.kind, self.max_memory = layers, graph, kind, max_memory
        self.pooling, self.pinned = pooling, pinned
        self.slots = variance_slots(layers)
        self._blocks: list[_Block] = []

    def __deepcopy__(self, memo: dict[int, Any]) -> KernelSource:
        return self

    def __call__(self, values: Tensor, rows: np.ndarray, cols: np.ndarray | None) -> Tensor:
        """The block, or without ``cols`` the diagonal, for one value per slot."""
        return _Entries.apply(values, self, rows, cols)

    def layers_at(self, values: Any) -> tuple[Layer, ...]:
        return with_variances(self.layers, dict(zip(self.slots, values, strict=True)))

    def keep_only(self, values: Tensor) -> None:
        """Forget blocks of any variances but the rows of ``values``."""
        current = {tuple(row) for row in values.tolist()}
        blocks = [block for block in self._blocks if block.values in current]
        self._blocks = blocks[-_KEPT_BLOCKS * len(current) :]

    def remembered(self, values: Tensor, rows: np.ndarray, cols: np.ndarray | None) -> Tensor:
        key = tuple(values.tolist())
        for block in self._blocks:
            if block.values == key and (part := block.part(rows, cols)) is not None:
                return part.to(values)
        entries = self._compute(key, values.device, rows, cols)
        self._blocks.append(_Block(key, rows, cols, entries))
        return entries.to(values, copy=True)

    def gradient(
        self, values: Tensor, rows: np.ndarray, cols: np.ndarray | None, weights: Tensor
    ) -> Tensor:
        """The gradient of ``Σ weights ⊙ block``, in as many parts as memory demands."""
        try:
            with torch.enable_grad():
                leaf = values.detach().double().requires_grad_()
                entries = self._compute(leaf.unbind(), values.device, rows, cols)
                total = (entries * weights.to(entries)).sum().to(
                    leaf
                ) + 0 * leaf.sum()  # it may not vary
                return torch.autograd.grad(total, leaf)[0].to(values)
        except MemoryError:
            if max(weights.shape) == 1:
                raise
        if cols is not None and len(cols) > len(rows):
            rows, cols, weights = cols, rows, weights.T
        first, second = slice(len(rows) // 2), slice(len(rows) // 2, None)
        gradient = self.gradient(values, rows[first], cols, weights[first])
        return gradient + self.gradient(values, rows[second], cols, weights[second])

    def _compute(
        self, values: Any, device: torch.device, rows: np.ndarray, cols: np.ndarray | None
    ) -> Tensor:
        graph = self.graph = self.graph if self.pinned else self.graph.to(device)
        layers, options = self.layers_at(values), (self.kind, self.max_memory)
        if isinstance(graph, GraphSet):
            kernels = pooled_kernels([layers], graph, rows, cols, self.pooling, *options)[0]
        else:
            kernels = compute_kernels(layers, graph, rows, cols, *options)
        return getattr(kernels, self.kind)


class _Entries(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, source: KernelSource, *nodes: Any) -> Tensor:
        ctx.save_for_backward(values)
        ctx.source, ctx.nodes = source, nodes
        return source.remembered(values, *nodes)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        (values,) = ctx.saved_tensors
        gradient = ctx.source.gradient(values, *ctx.nodes, weights) if weights.numel() else None
        return gradient, None, None, None
