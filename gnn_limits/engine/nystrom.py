"""Nyström's approximation: features whose inner products are near the kernel.

With inducing nodes ``a``, ``K ≈ K[:, a] K[a, a]⁻¹ K[a, :]``. Those columns are exact as long as
they are affordable. In a deep network on a large graph they read every pair of nodes, and then each
hidden layer's kernels are replaced by their own such factors on the way.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.budget import Budget
from gnn_limits.engine.computation import Computation
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.engine.pairs import Block
from gnn_limits.engine.steps import Mix
from gnn_limits.engine.variances import check_finite
from gnn_limits.graph.features import Features
from gnn_limits.primitives.covariance import cholesky
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.runtime import memory, progress

LAYERWISE_ABOVE = 40_000  # nodes
BATCH_ROWS = 8192  # rows of the features that are worked on at once
_EXACT_COPIES = 1.2  # of the features: they are factored in place
_LAYERWISE_COPIES = 8  # both kernels of two layers, and each aggregated
_ROUNDING = 8  # how many rounding errors of the whole square its diagonal is raised by
_SAMPLE = 128  # nodes on which the error is measured
_SAMPLE_REACH, _MOST_REACH = 15_000, 60_000  # the nodes that they should reach, and may reach


class Factors(NamedTuple):
    """``K[:, a] = rows @ upper``, for the inducing nodes ``a``.

    Attributes:
        rows: ``Φ`` with ``Φ Φᵀ ≈ K``: a row for every node, and a column for each inducing node.
        upper: The Cholesky factor of ``K[a, a]``, with its rounding errors drowned.
    """

    rows: Tensor
    upper: Tensor


def is_layerwise(kernel: LimitKernel) -> bool:
    """Whether it is that of one large graph, and blocks are aggregated more than once."""
    if kernel.unit != "node" or len(kernel.graph) <= LAYERWISE_ABOVE or kernel.layers.is_sampled:
        return False
    return kernel.computation().evaluator.schedule().rounds > 1


def default_inducing(kernel: LimitKernel) -> int:
    """As many inducing nodes as a few minutes on two cores allow, within 1024 and 4096."""
    if len(kernel.graph) > 250_000 or is_layerwise(kernel):
        return 1024
    return 4096 if len(kernel.graph) <= 80_000 else 2048


def factors(kernel: LimitKernel, inducing: np.ndarray, layerwise: bool) -> Factors:
    """The approximation on all nodes."""
    nodes, copies = np.arange(len(kernel.graph)), _LAYERWISE_COPIES if layerwise else _EXACT_COPIES
    memory.require(
        copies * kernel.like.element_size() * len(nodes) * len(inducing),
        f"An approximation of {len(nodes):,} {kernel.unit}s by {len(inducing):,}",
        "Use fewer inducing nodes, or float32.",
        kernel.like.device,
    )
    if layerwise:
        return _factor(layerwise_columns(kernel, inducing), inducing)
    columns = kernel.block(nodes, inducing)
    if kernel.unit == "graph":  # what its nodes needed would outweigh the factors
        kernel.node_graph.forget_derived()
    return _factor(columns, inducing)


def rows_of(kernel: LimitKernel, ids: np.ndarray, inducing: np.ndarray, upper: Tensor) -> Tensor:
    """``Φ`` on further examples, for factors that are not layerwise and have this ``upper``."""
    return _whitened(kernel.block(ids, inducing), upper)


def layerwise_columns(kernel: LimitKernel, inducing: np.ndarray) -> Tensor:
    """``K[:, a]``, after each step that is no ``Mix`` was replaced in turn by its own factors."""
    evaluator, nodes = kernel.computation().evaluator, np.arange(len(kernel.graph))

    def columns(step: int, ntk_only: bool) -> list[Tensor]:
        computation = Computation(evaluator, Budget.of(evaluator, kernel.max_memory))
        block = Block(evaluator.field(nodes), evaluator.field(inducing))
        return computation.compute_blocks([step], block, ntk_only)[0]

    (output,) = evaluator.program.outputs
    for step in evaluator.schedule(output).hops:
        if not isinstance(evaluator.program[step], Mix):
            each = (_factor(kernels, inducing).rows for kernels in columns(step, ntk_only=False))
            evaluator.approximate(step, [Features(rows, kernel.like) for rows in each])
    return columns(output, kernel.kind == "ntk")[-1]


def upper_factor(square: Tensor, like: Tensor) -> Tensor:
    """The Cholesky factor of ``K[a, a]``, with the rounding errors of ``like``'s dtype drowned."""
    rounding = _ROUNDING * torch.finfo(like.dtype).eps * float(square.norm()) or 1.0
    return cholesky(square, rounding, most_jitter=1.0)[0].mT


def _factor(columns: Tensor, inducing: np.ndarray) -> Factors:
    """The factors of ``K[:, a]``, whose memory the rows take over."""
    check_finite(columns)
    upper = upper_factor(columns[inducing].double(), columns).to(columns)
    return Factors(_whitened(columns, upper), upper)


def _whitened(columns: Tensor, upper: Tensor) -> Tensor:
    """``columns @ upper⁻¹``, in place."""
    batches = even_slices(len(columns), BATCH_ROWS)
    operations = columns.numel() * len(upper) * columns.element_size() / 3  # a slow product
    with progress.job("Nyström's factor", operations, columns.nbytes) as track:
        for batch in track(batches, len(batches)):
            columns[batch] = torch.linalg.solve_triangular(
                upper, columns[batch], upper=True, left=False
            )
    return columns


def sampled_errors(kernel: LimitKernel, rows: Tensor) -> dict[str, float | None]:
    """The errors of the features ``rows`` against exact entries among a seeded sample of the nodes.

    ``kernel_error`` is the relative root mean square between different nodes, and
    ``missed_variance`` the share of the diagonal that is lost. Both are ``None`` if even two nodes
    reach too much of the graph.
    """
    sample = np.random.default_rng(0).choice(len(rows), min(_SAMPLE, len(rows)), replace=False)
    while (size := kernel.reach(sample)) > _SAMPLE_REACH and len(sample) > 2:
        sample = sample[: len(sample) // 2]
    if size > _MOST_REACH:
        return {"kernel_error": None, "missed_variance": None}
    exact = kernel.block(sample, sample).double()
    gap = exact - rows[sample].double() @ rows[sample].double().T
    return {
        "kernel_error": float(gap.triu(1).norm()) / (float(exact.triu(1).norm()) or math.inf),
        "missed_variance": float(gap.trace()) / (float(exact.trace()) or math.inf),
    }
