"""Sums over edges with a learnt weight per edge and head, as finite attention needs them."""

from typing import Any

import numba
import torch
from torch import Tensor

from gnn_limits.primitives.compiler import Array, jit
from gnn_limits.primitives.dispatch import can_compile


def edge_sum(scores: Tensor, values: Tensor, target: Tensor, source: Tensor, nodes: int) -> Tensor:
    """``out[i, h] = Σ scores[e, h] values[source[e], h]`` over the edges ``e`` into node ``i``.

    ``scores`` has shape ``(edges, heads)`` and ``values`` has ``(inputs, heads, width)``. The
    compiled form never holds the message of every edge.
    """
    # Compiled loops cannot read torch.func's wrapped tensors, and no public call detects those.
    if torch._C._are_functorch_transforms_active() or not can_compile(
        scores.detach(), values.detach()
    ):
        return _plain(scores, values, target, source, nodes)
    return _EdgeSum.apply(scores, values, target, source, nodes)


def _plain(scores: Tensor, values: Tensor, target: Tensor, source: Tensor, nodes: int) -> Tensor:
    messages = scores[:, :, None] * values.index_select(0, source)
    return messages.new_zeros(nodes, *values.shape[1:]).index_add(0, target, messages)


def _arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class _EdgeSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, scores: Tensor, values: Tensor, target: Tensor, source: Tensor, nodes: int
    ) -> Tensor:
        ctx.save_for_backward(scores, values, target, source)
        out = values.new_zeros(nodes, *values.shape[1:])
        _scatter(*_arrays(scores, values, target, source, out))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        scores, values, target, source = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative will be taken
            of_scores = (grad[target] * values[source]).sum(2)
        else:
            of_scores = scores.new_empty(scores.shape)
            _dots(*_arrays(grad, values, target, source, of_scores))
        return of_scores, edge_sum(scores, grad, source, target, len(values)), None, None, None


@jit()
def _scatter(scores: Array, values: Array, target: Array, source: Array, out: Array) -> None:
    for e in range(len(scores)):
        i, s = numba.uint64(target[e]), numba.uint64(source[e])
        for h in range(scores.shape[1]):
            score = scores[e, h]
            for k in range(values.shape[2]):
                out[i, h, k] += score * values[s, h, k]


@jit(fastmath={"contract", "reassoc"})
def _dots(left: Array, right: Array, target: Array, source: Array, out: Array) -> None:
    for e in range(len(out)):
        i, s = numba.uint64(target[e]), numba.uint64(source[e])
        for h in range(out.shape[1]):
            total = out.dtype.type(0)
            for k in range(left.shape[2]):
                total += left[i, h, k] * right[s, h, k]
            out[e, h] = total
