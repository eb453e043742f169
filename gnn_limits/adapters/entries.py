"""A kernel's entries as a differentiable function of its variances."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.limit import LimitKernel
from gnn_limits.graph.field import positions
from gnn_limits.layers.sums import beyond_autograd, shared_variances

_KEPT_BLOCKS = 6  # one prediction by GPyTorch asks for the same few blocks again and again


def difference_step(dtype: torch.dtype) -> float:
    """The step in a variance's logarithm, for forward differences of a kernel in ``dtype``."""
    return torch.finfo(dtype).eps ** 0.25


class _KeptBlock(NamedTuple):
    values: tuple[float, ...]
    rows: np.ndarray
    cols: np.ndarray | None
    entries: Tensor

    def part(self, rows: np.ndarray, cols: np.ndarray | None) -> Tensor | None:
        """The requested entries, if they all lie in this block."""
        if cols is None or self.cols is None:
            inside = cols is None and self.cols is None and np.isin(rows, self.rows).all()
            return self.entries[positions(rows, self.rows)] if inside else None
        if np.array_equal(rows, self.rows) and np.array_equal(cols, self.cols):
            return self.entries.detach()
        for ours, theirs, entries in (
            (self.rows, self.cols, self.entries),
            (self.cols, self.rows, self.entries.T),
        ):
            if np.isin(rows, ours).all() and np.isin(cols, theirs).all():
                return entries[positions(rows, ours)][:, positions(cols, theirs)]
        return None


class Entries:
    """Blocks come from the compiled path and are kept. A gradient is computed when asked for.

    Copies share one instance: GPyTorch copies a kernel to index its batch, and the graph is large.

    Attributes:
        shared: What the ``values`` of each call stand for.
        by_differences: Whether the gradient is by forward differences, and not by autograd.
    """

    def __init__(self, kernel: LimitKernel) -> None:
        self.kernel = kernel
        self.shared = shared_variances(kernel.layers)
        self.by_differences = beyond_autograd(kernel.layers)
        self._blocks: list[_KeptBlock] = []

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __call__(self, values: Tensor, rows: np.ndarray, cols: np.ndarray | None) -> Tensor:
        """The block, or without ``cols`` the diagonal, at one value for each shared variance."""
        if values.device.type != "cpu":  # the graph follows the model to a GPU
            self.kernel = replace(self.kernel, graph=self.kernel.graph.to(values.device))
        return _Differentiable.apply(values, self, rows, cols)

    def at(self, values: Sequence[Any]) -> LimitKernel:
        """The kernel at one value for each shared variance."""
        pairs = zip(self.shared, values, strict=True)
        return self.kernel.with_values({path: v for shared, v in pairs for path in shared.paths})

    def keep_only(self, values: Tensor) -> None:
        """Forget the blocks at any values but the rows of ``values``."""
        current = {tuple(row) for row in values.tolist()}
        blocks = [block for block in self._blocks if block.values in current]
        self._blocks = blocks[-_KEPT_BLOCKS * len(current) :]

    def block(self, values: Tensor, rows: np.ndarray, cols: np.ndarray | None) -> Tensor:
        """The entries without a gradient, from a kept block if one has them."""
        key = tuple(values.tolist())
        for block in self._blocks:
            if block.values == key and (part := block.part(rows, cols)) is not None:
                return part.to(values)
        self._blocks.append(_KeptBlock(key, rows, cols, self.at(key).block(rows, cols)))
        return self._blocks[-1].entries.to(values, copy=True)

    def gradient(
        self, values: Tensor, rows: np.ndarray, cols: np.ndarray | None, grad_output: Tensor
    ) -> Tensor:
        """The gradient of ``Σ grad_output ⊙ block`` in ``values``."""
        if not self.by_differences:
            return self._by_autograd(values, rows, cols, grad_output)
        here, gradient = self.block(values, rows, cols), torch.zeros_like(values)
        step = difference_step(self.kernel.like.dtype)
        for i in range(len(values)):
            moved = values.tolist()
            moved[i] *= math.exp(step)
            change = self.at(moved).block(rows, cols).to(here) - here
            gradient[i] = (grad_output * change).sum() / (step * values[i])
        return gradient

    def _by_autograd(
        self, values: Tensor, rows: np.ndarray, cols: np.ndarray | None, grad_output: Tensor
    ) -> Tensor:
        """Exact, and in as many halves of the block as memory demands."""
        try:
            with torch.enable_grad():
                leaf = values.detach().double().requires_grad_()
                entries = self.at(leaf.unbind()).block(rows, cols)
                return torch.autograd.grad(entries, leaf, grad_output.to(entries))[0].to(values)
        except (MemoryError, torch.OutOfMemoryError):
            if max(grad_output.shape) == 1:
                raise
        if cols is not None and len(cols) > len(rows):
            rows, cols, grad_output = cols, rows, grad_output.T
        first, second = slice(len(rows) // 2), slice(len(rows) // 2, None)
        gradient = self._by_autograd(values, rows[first], cols, grad_output[first])
        return gradient + self._by_autograd(values, rows[second], cols, grad_output[second])


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, entries: Entries, *nodes: Any) -> Tensor:
        ctx.save_for_backward(values)
        ctx.entries, ctx.nodes = entries, nodes
        return entries.block(values, *nodes)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (values,) = ctx.saved_tensors
        is_empty = not (grad_output.numel() and values.numel())
        return (
            None if is_empty else ctx.entries.gradient(values, *ctx.nodes, grad_output),
            None,
            None,
            None,
        )
