"""Torch's fused operations, written in steps that have rules."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from gnn_limits.models.refusals import HAS_MOVED, Unsupported


def _addmm(bias: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = a.mm(b) if alpha == 1 else alpha * a.mm(b)
    return product + (bias if beta == 1 else beta * bias) if beta else product


def _affine(x: Tensor, mean: Tensor, gain: Tensor, weight: Any, bias: Any) -> Tensor:
    out = (x - mean) * (gain if weight is None else gain * weight)
    return out if bias is None else out + bias


def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> tuple[Tensor, ...]:
    variance, mean = torch.var_mean(x, list(range(-len(shape), 0)), correction=0, keepdim=True)
    return _affine(x, mean, gain := (variance + eps).rsqrt(), weight, bias), mean, gain


def batch_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of each channel, which lie along the second axis."""
    mean = x.mean(others := [0, *range(2, x.ndim)], keepdim=True)
    return mean, (x - mean).square().mean(others, keepdim=True)


def normalised(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, eps: float
) -> tuple[Tensor, ...]:
    """Batch normalisation by these statistics, followed by the mean and the gain."""
    shaped: list[Any] = [
        v if v is None or v.ndim > 1 else v.view(-1, *[1] * (x.ndim - 2))
        for v in (weight, bias, mean, variance)
    ]
    weight, bias, mean, variance = shaped
    return _affine(x, mean, gain := (variance + eps).rsqrt(), weight, bias), mean, gain


def _batch_norm(x: Tensor, weight: Any, bias: Any, *options: Any) -> tuple[Tensor, ...]:
    mean, variance, uses_the_batch, _, eps = options
    if uses_the_batch:
        mean, variance = batch_statistics(x)
    elif mean.any() or (variance != 1).any():
        raise Unsupported(HAS_MOVED)
    return normalised(x, weight, bias, mean, variance, eps)


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    values, gates = torch.ops.aten.split(x, x.shape[dim] // 2, dim)
    return values * gates.sigmoid()


def _index_copy(base: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    if not len(index):
        return base.clone()
    rows = torch.arange(base.shape[dim])
    rows[index] = len(rows) + torch.arange(len(index))
    return torch.cat([base, source], dim).index_select(dim, rows)


def _index_put(base: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    index, *others = indices
    if others or index.ndim != 1:
        raise Unsupported("It writes into something other than whole rows.")
    index = index.nonzero()[:, 0] if index.dtype == torch.bool else index % len(base)
    values = values.expand(len(index), *base.shape[1:])
    return base.index_add(0, index, values) if accumulate else _index_copy(base, 0, index, values)


def _gru_cell(x: Tensor, h: Tensor, w_x: Tensor, w_h: Tensor, b_x: Any, b_h: Any) -> Tensor:
    def gates(inputs: Tensor, weight: Tensor, bias: Any) -> list[Tensor]:
        biases = [None] * 3 if bias is None else bias.chunk(3)
        return [F.linear(inputs, *each) for each in zip(weight.chunk(3), biases, strict=True)]

    of_x, of_h = gates(x, w_x, b_x), gates(h, w_h, b_h)
    reset, update = ((of_x[gate] + of_h[gate]).sigmoid() for gate in range(2))
    return (1 - update) * (of_x[2] + reset * of_h[2]).tanh() + update * h


def _attention(*args: Any, **kwargs: Any) -> Any:
    """With a matrix each for queries and keys, which shows that they are independent."""
    given = inspect.signature(F.multi_head_attention_forward).bind(*args, **kwargs).arguments
    if not given.get("use_separate_proj_weight"):
        names = "q_proj_weight", "k_proj_weight", "v_proj_weight"
        given |= dict(zip(names, given["in_proj_weight"].chunk(3), strict=True))
    given["use_separate_proj_weight"] = True
    return F.multi_head_attention_forward(**given)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "addmm": _addmm,
    "_sparse_addmm": _addmm,
    "native_layer_norm": _layer_norm,
    "native_batch_norm": _batch_norm,
    "glu": _glu,
    "index_copy": _index_copy,
    "index_put": _index_put,
}
"""By the names of torch's basic operations."""

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "gru_cell": _gru_cell,
    "multi_head_attention_forward": _attention,
}
"""By the names of functions that torch would take apart in a way that cannot be followed."""
