"""A user's request for kernels: checked, sized, computed, and checked again."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits import memory
from gnn_limits.checks import check_choice
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.tiling import Budget
from gnn_limits.graph.graph import Graph
from gnn_limits.layers.base import Layer, State
from gnn_limits.primitives.dispatch import tracked, tuned
from gnn_limits.primitives.sparse import Sparse

KINDS = ("nngp", "ntk")


class Kernels(NamedTuple):
    """The two kernels. One that ``kind`` left out is ``None``."""

    nngp: Tensor | None
    ntk: Tensor | None


def check_limit(layers: Sequence[Layer]) -> None:
    """Raise a ValueError that says why, if ``layers`` have no known limit."""
    gaussian = False
    for layer in layers:
        layer.check_limit(gaussian)
        gaussian = layer.has_weights or (gaussian and layer.keeps_gaussian)


def has_limit(layers: Sequence[Layer]) -> bool:
    try:
        check_limit(layers)
    except ValueError:
        return False
    return True


def compute_kernels(
    layers: Sequence[Layer],
    graph: Graph,
    rows: np.ndarray,
    cols: np.ndarray | None,
    kind: str | None = None,
    max_memory: float | str | None = None,
) -> Kernels:
    """The block ``rows × cols`` of valid node ids or, without ``cols``, the diagonal."""
    check_limit(layers)
    if kind is not None:
        check_choice("kind", kind, KINDS)
    like, with_ntk = graph.features.like, kind != "nngp"
    shape = (len(rows),) if cols is None else (len(rows), len(cols))
    if 0 in shape:
        return _selected(State(like.new_zeros(shape), like.new_zeros(shape)), kind)

    entry = like.element_size() * (1 + with_ntk)
    result = entry * int(np.prod(shape))
    remedy = "Ask for the rows and cols that you need, or for float32."
    memory.require(
        result, f"A result of {' × '.join(f'{n:,}' for n in shape)}", remedy, like.device
    )
    free = memory.available(like.device)
    wanted = free if max_memory is None else min(memory.parse_size(max_memory), free)
    dense_width = 0 if isinstance(graph.features.x, Sparse) else graph.features.width
    budget = Budget(wanted, entry, 2 * dense_width * like.element_size(), tuned(like))
    learning = tracked(*(value for layer in layers for value in vars(layer).values()))
    if learning:  # autograd keeps what every layer made
        budget = replace(budget, entry=entry * (2 + len(layers)), in_place=False)
    evaluator = Evaluator(layers, graph, with_ntk, budget)

    row_nodes, row_order = _distinct(rows)
    if cols is None:
        state = evaluator.diagonal(row_nodes).map(lambda kernel: kernel[row_order])
    else:
        col_nodes, col_order = _distinct(cols)
        row_field = evaluator.field(row_nodes)
        same = np.array_equal(row_nodes, col_nodes)
        col_field = row_field if same else evaluator.field(col_nodes)
        if not budget.fits(row_field, col_field):
            if learning:  # tiles would all be kept
                needed = memory.format_size(budget.needed(row_field, col_field))
                raise MemoryError(
                    f"Gradients of this block need {needed}, but the budget is "
                    f"{memory.format_size(wanted)}. Ask for fewer nodes at a time."
                )
            evaluator.budget = replace(budget, limit=min(wanted, free - result))
        state = evaluator.block(row_field, col_field)
        state = state.map(lambda kernel: kernel[row_order][:, col_order])
    _check_range(state, evaluator, symmetric=cols is not None and np.array_equal(rows, cols))
    return _selected(state, kind)


def _distinct(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """Nodes without repeats, and the index that restores the repeats."""
    distinct, inverse = np.unique(nodes, return_inverse=True)
    return (nodes, slice(None)) if len(distinct) == len(nodes) else (distinct, inverse)


def _selected(state: State, kind: str | None) -> Kernels:
    return Kernels(None if kind == "ntk" else state.nngp, None if kind == "nngp" else state.ntk)


def _check_range(state: State, evaluator: Evaluator, symmetric: bool) -> None:
    dtype = state.nngp.dtype
    wider = "dtype=torch.float64, " if dtype == torch.float32 else ""
    for kernel in state.present:
        # The diagonal of a positive semidefinite matrix bounds all its entries.
        extremes = torch.stack(torch.aminmax((kernel.diagonal() if symmetric else kernel).detach()))
        if not extremes.isfinite().all():
            raise OverflowError(
                f"The kernel exceeds the range of {dtype}. Use {wider}a normalised adjacency such "
                "as 'sym', smaller variances or features, or fewer layers."
            )
    if extremes.abs().max() < torch.finfo(dtype).tiny and evaluator.variances.faded():
        warnings.warn(
            f"The kernel fell below the range of {dtype} and is rounded to 0. Use {wider}larger "
            "variances or features, or fewer layers.",
            RuntimeWarning,
            stacklevel=4,
        )
