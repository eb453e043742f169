"""A user's request for kernels: checked, sized, computed, and checked again."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits import memory
from gnn_limits.checks import check_choice
from gnn_limits.engine.budget import Budget
from gnn_limits.engine.chains import chains, families
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.plan import Order
from gnn_limits.engine.sharing import Wanted
from gnn_limits.engine.streaming import plan
from gnn_limits.engine.variances import check_finite
from gnn_limits.graph.graph import Graph
from gnn_limits.layers.base import Layer

KINDS = ("nngp", "ntk")
Size = float | str | None


class Kernels(NamedTuple):
    """The two kernels. One that ``kind`` left out is ``None``."""

    nngp: Tensor | None
    ntk: Tensor | None

    @classmethod
    def of(cls, kernels: Sequence[Tensor], kind: str | None) -> Kernels:
        return cls(None if kind == "ntk" else kernels[0], None if kind == "nngp" else kernels[-1])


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


def checked_size(
    architectures: Sequence[Sequence[Layer]], kind: str | None, shape: Sequence[int], like: Tensor
) -> int:
    """The bytes of the result, if it can be had."""
    for layers in architectures:
        check_limit(layers)
    if kind is not None:
        check_choice("kind", kind, KINDS)
    size = like.element_size() * (1 if kind else 2) * math.prod(shape) * len(architectures)
    remedy = "Ask for the rows and cols that you need, or for float32."
    memory.require(size, f"A result of {' × '.join(f'{n:,}' for n in shape)}", remedy, like.device)
    return size


def compute_kernels(
    layers: Sequence[Layer],
    graph: Graph,
    rows: np.ndarray,
    cols: np.ndarray | None,
    kind: str | None = None,
    max_memory: Size = None,
    weights: Tensor | None = None,
) -> Kernels:
    """The block ``rows × cols`` of valid node ids or, without ``cols``, the diagonal.

    With ``weights``, the block times that matrix. The block itself is then never held.
    """
    return compute_many([layers], graph, rows, cols, kind, max_memory, weights)[0]


def compute_many(
    architectures: Sequence[Sequence[Layer]],
    graph: Graph,
    rows: np.ndarray,
    cols: np.ndarray | None,
    kind: str | None = None,
    max_memory: Size = None,
    weights: Tensor | None = None,
) -> list[Kernels]:
    """``compute_kernels`` for each architecture. Layers with which several begin are run once."""
    like = graph.features.like
    shape = (
        [len(rows)] if cols is None else [len(rows), len(cols if weights is None else weights.T)]
    )
    size = checked_size(architectures, kind, shape, like)
    if 0 in shape:
        return [Kernels.of([like.new_zeros(shape)], kind) for _ in architectures]
    row_nodes, row_order = distinct(rows)
    col_nodes, col_order = (None, slice(None)) if cols is None else distinct(cols)
    if weights is not None and col_nodes is not None:
        places = torch.arange(len(col_nodes), device=like.device)[col_order]
        weights = like.new_zeros(len(col_nodes), shape[1]).index_add(0, places, weights.to(like))
        col_order = slice(None)

    request = Wanted(graph, row_nodes, col_nodes, kind, max_memory, weights, size)
    totals: dict[int, list[Tensor]] = {}
    for family in families(architectures):
        for owner, kernels in request.parts(family):
            totals[owner] = (
                list(map(torch.add, totals[owner], kernels)) if owner in totals else kernels
            )
    results = []
    for _, kernels in sorted(totals.items()):
        kernels = [k[row_order] if cols is None else k[row_order][:, col_order] for k in kernels]
        symmetric = cols is not None and weights is None and np.array_equal(rows, cols)
        check_range(kernels, request.faded, symmetric)
        results.append(Kernels.of(kernels, kind))
    return results


def estimated_operations(
    layers: Sequence[Layer],
    graph: Graph,
    rows: np.ndarray,
    cols: np.ndarray,
    kind: str,
    max_memory: Size,
) -> float:
    """The time of a block, as ``progress.job`` takes it."""
    total = 0.0
    for chain in chains(layers):
        evaluator = Evaluator(chain, graph, kind == "ntk")
        budget = Budget.of(chain, graph, kind == "ntk", max_memory)
        down, across = (evaluator.field(np.unique(nodes)) for nodes in (rows, cols))
        total += plan(Order(evaluator, budget, down, across)).operations
    return total


def distinct(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """Ids without repeats, and the index that restores the repeats."""
    unique, inverse = np.unique(ids, return_inverse=True)
    return (ids, slice(None)) if len(unique) == len(ids) else (unique, inverse)


def check_range(kernels: Sequence[Tensor], faded: bool, symmetric: bool) -> None:
    dtype = kernels[0].dtype
    wider = "dtype=torch.float64, " if dtype == torch.float32 else ""
    # The diagonal of a positive semidefinite matrix bounds all its entries.
    bounds = [kernel.diagonal() if symmetric else kernel for kernel in kernels]
    for bound in bounds:
        check_finite(bound)
    if faded and bounds[-1].abs().max() < torch.finfo(dtype).tiny:
        warnings.warn(
            f"The kernel fell below the range of {dtype} and is rounded to 0. Use {wider}larger "
            "variances or features, or fewer layers.",
            RuntimeWarning,
            stacklevel=5,
        )
