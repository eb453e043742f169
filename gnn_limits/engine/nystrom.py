"""Nyström's approximation: features whose inner products are near the kernel.

With inducing nodes ``a``, ``K ≈ K[:, a] K[a, a]⁻¹ K[a, :]``. Those columns are exact as long as
they are affordable. In a deep network on a large graph they read every pair of nodes, and then each
hidden layer's kernels are replaced by their own such factors on the way.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnn_limits import memory, progress
from gnn_limits.engine.blocks import Blocks
from gnn_limits.engine.budget import Budget
from gnn_limits.engine.chains import Chain, chains
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.field import reach
from gnn_limits.engine.plan import runs
from gnn_limits.engine.request import Size, compute_kernels
from gnn_limits.engine.variances import check_finite
from gnn_limits.graph.graph import Graph
from gnn_limits.layers.base import Layer, State

LAYERWISE_ABOVE = 40_000  # nodes
SLAB = 8192  # rows of the features that are worked on at once
_SAMPLE, _SAMPLE_FIELD, _LARGEST_FIELD = 128, 15_000, 60_000


def is_layerwise(layers: Sequence[Layer], nodes: int) -> bool:
    """Whether the graph is large, and more than one hop follows the first activation."""
    bent = next((i for i, layer in enumerate(layers) if layer.reads_variances), len(layers))
    return nodes > LAYERWISE_ABOVE and sum(bool(layer.operator) for layer in layers[bent:]) > 1


def default_inducing(layers: Sequence[Layer], nodes: int) -> int:
    """As many as a few minutes on two cores allow, within 1024 and 4096."""
    if nodes > 250_000 or is_layerwise(layers, nodes):
        return 1024
    return 4096 if nodes <= 80_000 else 2048


def features(
    layers: Sequence[Layer],
    graph: Graph,
    inducing: np.ndarray,
    kind: str,
    layerwise: bool,
    max_memory: Size,
) -> Tensor:
    """A row for every node of the graph, and a column for each inducing node."""
    like, nodes = graph.features.like, np.arange(len(graph))
    memory.require(
        like.element_size() * len(graph) * len(inducing) * (8 if layerwise else 1.2),
        f"An approximation of {len(graph):,} nodes by {len(inducing):,}",
        "Use fewer inducing nodes, or float32.",
        like.device,
    )
    if layerwise:
        first, *rest = (_columns(c, graph, inducing, kind, max_memory) for c in chains(layers))
        columns = sum(rest, first)
    else:
        columns = getattr(compute_kernels(layers, graph, nodes, inducing, kind, max_memory), kind)
    return _factor(columns, inducing)


def _columns(chain: Chain, graph: Graph, inducing: np.ndarray, kind: str, limit: Size) -> Tensor:
    """The engine runs the chain in stretches, each of which starts from the last one's factors."""
    with_ntk, nodes, factors = kind == "ntk", np.arange(len(graph)), None
    cuts = [i + 1 for i, layer in enumerate(chain) if not layer.linear]
    for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
        evaluator = Evaluator(chain[start:stop], graph, with_ntk, factors)
        budget = Budget.of(chain, graph, with_ntk, limit, 0 if factors is None else len(inducing))
        blocks, fields = Blocks(evaluator, budget), map(evaluator.field, (nodes, inducing))
        kernels = blocks.block(next(fields), next(fields), last_only=stop is None)
        if stop is not None:
            factors = State(*(_factor(kernel, inducing) for kernel in kernels))
    return kernels[-1]


def _factor(columns: Tensor, inducing: np.ndarray) -> Tensor:
    """``K[:, a] L⁻ᵀ`` in place, where ``L Lᵀ`` is ``K[a, a]`` with its rounding errors drowned."""
    check_finite(columns)
    square = columns[inducing].double()
    rounding = 8 * torch.finfo(columns.dtype).eps * float(square.norm()) or 1.0
    square.diagonal().add_(rounding)
    while (result := torch.linalg.cholesky_ex(square)).info:
        square.diagonal().add_(rounding := 10 * rounding)
    upper, slabs = result.L.mT.to(columns), runs(len(columns), SLAB)
    operations = columns.numel() * len(inducing) * columns.element_size() / 3
    with progress.job("Nyström's factor", operations, columns.nbytes) as track:
        for slab in track(slabs, len(slabs)):
            columns[slab] = torch.linalg.solve_triangular(
                upper, columns[slab], upper=True, left=False
            )
    return columns


def sampled_errors(
    layers: Sequence[Layer], graph: Graph, kind: str, rows: Tensor, max_memory: Size
) -> dict[str, float | None]:
    """Those of ``features`` against exact entries among a seeded sample of the nodes.

    ``kernel_error`` is the relative root mean square between different nodes, and
    ``missed_variance`` the share of the diagonal that is lost. Both are ``None`` if even two nodes
    reach too much of the graph.
    """
    sample = np.random.default_rng(0).choice(len(graph), min(_SAMPLE, len(graph)), replace=False)
    while (size := reach(layers, graph.topology, sample)) > _SAMPLE_FIELD and len(sample) > 2:
        sample = sample[: len(sample) // 2]
    if size > _LARGEST_FIELD:
        return {"kernel_error": None, "missed_variance": None}
    exact = getattr(compute_kernels(layers, graph, sample, sample, kind, max_memory), kind).double()
    gap = exact - rows[sample].double() @ rows[sample].double().T
    return {
        "kernel_error": float(gap.triu(1).norm()) / (float(exact.triu(1).norm()) or math.inf),
        "missed_variance": float(gap.trace()) / (float(exact.trace()) or math.inf),
    }
