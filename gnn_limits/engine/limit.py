"""One architecture's kernels on one graph: the object through which everything asks the engine."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.engine import row_batches
from gnn_limits.engine.budget import Budget, MaxMemory
from gnn_limits.engine.computation import Computation
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.kernels import Kernels, SampledKernels
from gnn_limits.engine.merged_tiles import MergedTiles
from gnn_limits.engine.pairs import Block
from gnn_limits.engine.pooled import PooledTiles
from gnn_limits.engine.program import ONES, Program
from gnn_limits.engine.row_batches import RowBatches
from gnn_limits.engine.samples import Samples
from gnn_limits.engine.steps import Factor, Term
from gnn_limits.engine.variances import check_finite
from gnn_limits.graph.field import ReceptiveField
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import POOLINGS, GraphSet
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.runtime import memory
from gnn_limits.runtime.checks import check_choice

KINDS = ("nngp", "ntk")
_TILE = 2048  # nodes on each side of a tile of a square


@dataclass(frozen=True)
class LimitKernel:
    """The infinite-width kernel of ``layers`` between the nodes of a graph, or the graphs of a set.

    Its methods take valid ids, which may repeat. Results are in the dtype and on the device of the
    graph's features.

    Attributes:
        layers: An architecture's. The engine uses only their ``write_steps``, ``with_values``,
            ``for_features``, ``poolings``, ``reads_both_ways``, ``is_sampled`` and
            ``sampled_terms``.
        kind: ``"nngp"`` or ``"ntk"``. With ``None``, ``compute`` gives both.
        max_memory: Working memory beside the result. By default, what is free.
        pooling: For a set of graphs, ``"sum"`` or ``"mean"``.
    """

    layers: Any
    graph: Graph | GraphSet
    kind: str | None = None
    max_memory: MaxMemory = None
    pooling: str = "sum"
    # The field of the last symmetric block. A fit asks for that block at many hyperparameters.
    _last: list[ReceptiveField] = field(default_factory=list, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_choice("pooling", self.pooling, POOLINGS)
        if self.kind is not None:
            check_choice("kind", self.kind, KINDS)
        object.__setattr__(self, "layers", self.layers.for_features(self.node_graph.features.width))
        if self.layers.is_sampled:  # each exact summand prepares the graph for itself
            return
        if isinstance(self.graph, GraphSet) and (own := self.layers.poolings):
            if self.pooling == "mean" and own != {"mean"}:
                raise ValueError(
                    "This architecture pools by itself, with a sum. Leave out pooling."
                )
            object.__setattr__(self, "graph", self.graph.with_readouts())
        if self.layers.reads_both_ways:
            object.__setattr__(self, "graph", self.graph.both_ways())

    @property
    def like(self) -> Tensor:
        """A tensor with the dtype and the device of the results."""
        return self.node_graph.features.like

    @property
    def node_graph(self) -> Graph:
        """The graph, or the disjoint union of the set."""
        return self.graph.union if isinstance(self.graph, GraphSet) else self.graph

    @property
    def unit(self) -> str:
        """What a row stands for: "node" or "graph"."""
        return "graph" if isinstance(self.graph, GraphSet) else "node"

    def with_values(self, values: Mapping[Any, Any]) -> Self:
        """The kernel at other hyperparameters. Gradients reach those that are tensors."""
        return replace(self, layers=self.layers.with_values(values))

    def block(self, rows: np.ndarray, cols: np.ndarray | None) -> Tensor:
        """The entries ``rows × cols`` or, without ``cols``, the diagonal."""
        return getattr(self.compute(rows, cols)[0], str(self.kind))

    def diag(self, rows: np.ndarray) -> Tensor:
        """The entry of each of ``rows`` with itself."""
        return self.block(rows, None)

    def matmul(self, rows: np.ndarray, cols: np.ndarray, weights: Tensor) -> Tensor:
        """``block(rows, cols) @ weights``. A large block of nodes is never held."""
        if (
            isinstance(self.graph, GraphSet)
            or self.layers.is_sampled
            or not (len(rows) and len(cols))
        ):
            return self.block(rows, cols) @ weights.to(self.like)
        self._require([len(rows), weights.shape[1]], 1)
        (row_ids, row_pool), (col_ids, col_pool) = _picking(rows), _picking(cols)
        computation = self.computation()
        evaluator, program = computation.evaluator, computation.evaluator.program
        row_field = ReceptiveField(self.graph, row_ids, Sparse(row_pool))
        linear, others = _linear_and_others(program, program.pooled(program.outputs[0]))

        # A term that is linear in the input is a chain of products with the weights.
        block = Block(row_field, ReceptiveField(self.graph, col_ids, Sparse(col_pool)))
        products = [evaluator.linear_times(term, block, weights.to(self.like)) for term in linear]
        # For the others, the columns are pooled with the weights.
        if others:
            col_pool = sp.csr_array(weights.T.cpu().numpy() @ col_pool)
            block = Block(row_field, ReceptiveField(self.graph, col_ids, Sparse(col_pool)))
            step = program.add_mix(others)
            products.append(computation.compute_blocks([step], block, self.kind == "ntk")[0][-1])
        _check_range([total := sum(products[1:], products[0])], computation, symmetric=False)
        return total

    def square_times(self, ids: np.ndarray, weights: Tensor) -> Tensor:
        """``matmul(ids, ids, weights)`` on nodes. Where it can, it computes each pair only once."""
        computation, weights = self.computation(), weights.to(self.like)
        evaluator, program = computation.evaluator, computation.evaluator.program
        if evaluator.schedule().rounds or len(np.unique(ids)) < len(ids):
            return self.matmul(ids, ids, weights)
        linear, others = _linear_and_others(program, program.outputs[0])
        whole, total = Block(*[evaluator.field(ids)] * 2), torch.zeros_like(weights)
        for term in linear:
            total += evaluator.linear_times(term, whole, weights)
        steps = [program.add_mix(others)] if others else []
        tiles = even_slices(len(ids), _TILE) * len(steps)
        for i, rows in enumerate(tiles):
            row_field = evaluator.field(ids[rows])
            for cols in tiles[i:]:
                pairs = Block(row_field, row_field if cols == rows else evaluator.field(ids[cols]))
                tile = computation.compute_blocks(steps, pairs, self.kind == "ntk")[0][-1]
                total[rows] += tile @ weights[cols]
                if cols != rows:
                    total[cols] += tile.T @ weights[rows]
        _check_range([total], computation, symmetric=False)
        return total

    def compute(
        self, rows: np.ndarray, cols: np.ndarray | None, architectures: Sequence[Any] = ()
    ) -> list[Kernels]:
        """The kernels of ``kind`` on ``rows × cols`` or, without ``cols``, on the diagonal.

        There is one result, or one for each of ``architectures``, which then take the place of
        ``layers``. Steps that these have in common are computed once.
        """
        architectures = [
            each.for_features(self.node_graph.features.width) for each in architectures
        ]
        if any(layers.is_sampled for layers in architectures or [self.layers]):
            if architectures:
                return [replace(self, layers=each).compute(rows, cols)[0] for each in architectures]
            return [self._sampled(rows, cols)]
        widest = next((layers for layers in architectures if layers.reads_both_ways), None)
        if widest is not None and not self.layers.reads_both_ways:
            return replace(self, layers=widest).compute(rows, cols, architectures)
        computation, ntk_only = self.computation(architectures), self.kind == "ntk"
        outputs = computation.evaluator.program.outputs
        self._require(shape := [len(ids) for ids in (rows, cols) if ids is not None], len(outputs))
        if 0 in shape:
            return [self._named([self.like.new_zeros(shape)]) for _ in outputs]
        row_ids, row_order = _distinct(rows)
        col_ids, col_order = (None, None) if cols is None else _distinct(cols)
        results: Any
        if isinstance(self.graph, GraphSet):
            results = self._tiles(computation, row_ids, col_ids).run()
        elif col_ids is None:
            results = [computation.diagonal(step, row_ids).wanted(ntk_only) for step in outputs]
        else:
            results = computation.compute_blocks(outputs, self._fields(row_ids, col_ids), ntk_only)
        for kernels in results:
            _check_range(kernels, computation, cols is not None and np.array_equal(rows, cols))
        return [
            self._named([k[row_order] if cols is None else k[row_order][:, col_order] for k in ks])
            for ks in results
        ]

    def _terms(self) -> list[tuple[float, "Samples | LimitKernel"]]:
        """The summands of a sampled kernel, each with its weight."""
        return [
            (weight, replace(self, layers=term))
            if isinstance(term, tuple)
            else (weight, term.samples(self.graph, self.pooling, self.max_memory))
            for weight, term in self.layers.sampled_terms()
        ]

    def _sampled(self, rows: np.ndarray, cols: np.ndarray | None) -> Kernels:
        self._require([len(ids) for ids in (rows, cols) if ids is not None], count=3)
        totals: dict[str, Any] = dict.fromkeys([self.kind] if self.kind else KINDS, 0)
        for weight, term in self._terms():
            if isinstance(term, LimitKernel):
                own = term.compute(rows, cols)[0]._asdict()
            else:
                own = {kind: term.mean(kind, rows, cols, self.like) for kind in totals}
            totals = {kind: total + weight * own[kind] for kind, total in totals.items()}
        return self._named(list(totals.values()))

    def with_errors(self, rows: np.ndarray, cols: np.ndarray | None) -> Kernels:
        """``compute``, as ``SampledKernels`` if they are estimates."""
        (kernels,) = self.compute(rows, cols)
        if not self.layers.is_sampled:
            return kernels
        sampled = [(weight, term) for weight, term in self._terms() if isinstance(term, Samples)]
        return SampledKernels(kernels, sampled, rows, cols)

    def cost(self, rows: np.ndarray, cols: np.ndarray) -> float:
        """The time of a block, in the operations that ``progress.job`` takes."""
        if self.layers.is_sampled:
            return sum(term.cost(rows, cols) for _, term in self._terms())
        computation, rows, cols = self.computation(), np.unique(rows), np.unique(cols)
        if isinstance(self.graph, GraphSet):
            return self._tiles(computation, rows, cols).cost()[0]
        (output,) = computation.evaluator.program.outputs
        block = self._fields(rows, cols)
        return computation.cost(output, block, computation.plan_within_memory(output, block))

    def square_cost(self, count: int) -> float:
        """The time of ``square_times`` on so many nodes, as ``cost`` gives that of a block."""
        computation, ids = self.computation(), np.arange(len(self.graph))
        program = computation.evaluator.program
        if computation.evaluator.schedule().rounds:
            return self.cost(ids[:count], ids[:count])
        if not (others := _linear_and_others(program, program.outputs[0])[1]):
            return 0.0
        side, step = min(count, _TILE), program.add_mix(others)
        tile, tiles = self._fields(ids[:side], ids[-side:]), count * (count + side) / (2 * side**2)
        return tiles * computation.cost(step, tile, computation.plan_within_memory(step, tile))

    def reach(self, nodes: np.ndarray) -> int:
        """The side of the largest block that the kernel on these distinct nodes needs."""
        if self.layers.is_sampled:
            return len(nodes)
        if isinstance(self.graph, GraphSet):
            return int(np.diff(self.graph.starts)[nodes].sum())
        evaluator = self.computation().evaluator
        return len(evaluator.field(nodes).nodes(evaluator.schedule().max_hops))

    def computation(self, architectures: Sequence[Any] = ()) -> Computation:
        """The layers, or else ``architectures``, lowered to a program that is ready to run."""
        program = Program(self.node_graph.topology.listing.has_edge_weight)
        features = self.node_graph.features.width
        has_readouts = isinstance(self.graph, GraphSet) and self.graph.has_readouts
        for layers in architectures or [self.layers]:
            program.add_output(layers.write_steps(program, features, has_readouts))
        program.fuse()
        evaluator = Evaluator(program, self.node_graph, with_ntk=self.kind != "nngp")
        return Computation(evaluator, Budget.of(evaluator, self.max_memory))

    def _tiles(
        self, computation: Computation, rows: np.ndarray, cols: np.ndarray | None
    ) -> MergedTiles | PooledTiles | RowBatches:
        """The way to the kernel between these distinct graphs."""
        assert isinstance(self.graph, GraphSet)
        if not MergedTiles.suits(computation, self.graph):
            return PooledTiles(
                computation, self.graph, rows, cols, self.pooling, self.kind == "ntk"
            )
        tiles = partial(
            MergedTiles,
            computation,
            self.graph,
            cols=cols,
            pooling=self.pooling,
            ntk_only=self.kind == "ntk",
        )
        is_tall = cols is not None and len(rows) > 2 * len(cols)
        if is_tall and (nodes := self.reach(rows)) > row_batches.MOST_NODES:
            return RowBatches(tiles, rows, nodes)
        return tiles(rows)

    def _fields(self, rows: np.ndarray, cols: np.ndarray) -> Block:
        """The block of these distinct ids. Equal sides get one field, which makes it symmetric."""
        if not np.array_equal(rows, cols):
            return Block(
                ReceptiveField(self.node_graph, rows), ReceptiveField(self.node_graph, cols)
            )
        if not any(f.graph is self.graph and np.array_equal(f.outputs, rows) for f in self._last):
            self._last[:] = [ReceptiveField(self.node_graph, rows.copy())]
        return Block(self._last[0], self._last[0])

    def _named(self, kernels: Sequence[Tensor]) -> Kernels:
        nngp, ntk = kernels[0], kernels[-1]
        return Kernels(None if self.kind == "ntk" else nngp, None if self.kind == "nngp" else ntk)

    def _require(self, shape: list[int], count: int) -> None:
        """Refuse ``count`` results of this shape if they cannot fit."""
        memory.require(
            self.like.element_size() * (1 if self.kind else 2) * math.prod(shape) * count,
            f"A result of {' × '.join(f'{n:,}' for n in shape)}",
            "Ask for the rows and cols that you need, or for float32.",
            self.like.device,
        )


def _linear_and_others(program: Program, step: int) -> tuple[list[Term], list[Term]]:
    """A step's terms that are linear in the input, or constant, and its other terms."""
    terms = program.terms(step)
    linear = [t for t in terms if t.input == ONES or isinstance(program[t.input], Factor)]
    return linear, [term for term in terms if term not in linear]


def _distinct(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """The ids without repeats, and the index that restores the repeats."""
    unique, inverse = np.unique(ids, return_inverse=True)
    return (ids, slice(None)) if len(unique) == len(ids) else (unique, inverse)


def _picking(ids: np.ndarray) -> tuple[np.ndarray, sp.csr_array]:
    """The ids without repeats, and the matrix that restores the repeats."""
    unique, order = _distinct(ids)
    return unique, sp.eye_array(len(unique), format="csr")[order]


def _check_range(kernels: Sequence[Tensor], computation: Computation, symmetric: bool) -> None:
    """Refuse a result that overflowed, and warn of one that underflowed."""
    dtype = kernels[0].dtype
    # The diagonal of a positive semidefinite matrix bounds all its entries.
    bounds = [kernel.diagonal() if symmetric else kernel for kernel in kernels]
    for bound in bounds:
        check_finite(bound)
    near_underflow = computation.evaluator.variances.near_underflow
    if near_underflow and bounds[-1].abs().max() < torch.finfo(dtype).tiny:
        wider = "dtype=torch.float64, " if dtype == torch.float32 else ""
        warnings.warn(
            f"The kernel fell below the range of {dtype} and is rounded to 0. Use {wider}larger "
            "variances or features, or fewer layers.",
            RuntimeWarning,
            stacklevel=4,
        )
