"""The one place where steps are applied, to pairs of nodes that are all held in memory."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from gnn_limits.engine.pairs import Block, Pairs
from gnn_limits.engine.program import ONES, Program
from gnn_limits.engine.schedule import Order, Schedule
from gnn_limits.engine.steps import EdgePairs, Factor, Mean, Pointwise, Side, Term, Vector
from gnn_limits.engine.variances import Variances
from gnn_limits.graph.features import Features
from gnn_limits.graph.field import ReceptiveField
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.operators import count_hops
from gnn_limits.primitives.dispatch import needs_grad
from gnn_limits.primitives.kernel_pair import KernelPair, WeightedSum
from gnn_limits.primitives.row_tiles import map_rows
from gnn_limits.primitives.sparse import Sparse


class Evaluator:
    """A program on a graph, and what is known about it so far.

    Attributes:
        with_ntk: Whether it computes ``Θ`` beside ``K``.
        learning: Whether autograd records it, so that no block may be overwritten.
        variances: The nodes' variances that have been computed.
    """

    def __init__(self, program: Program, graph: Graph, with_ntk: bool) -> None:
        self.program, self.graph, self.with_ntk = program, graph, with_ntk
        self.variances = Variances(len(graph))
        self.factors: dict[int, list[Features]] = {}  # of K and Θ, for approximated steps
        self._schedules: dict[object, Schedule] = {}
        scalars = [
            term.scale for index in range(len(program.steps)) for term in program.terms(index)
        ]
        rules = (step.rule for step in program.steps if isinstance(step, EdgePairs))
        scalars += [value for rule in rules for value in vars(rule).values()]
        self.learning = graph.is_learnt or needs_grad(*scalars)

    def field(self, nodes: np.ndarray) -> ReceptiveField:
        return ReceptiveField(self.graph, nodes)

    def schedule(self, *targets: int, entrywise: bool = False) -> Schedule:
        """The schedule of these steps, by default of the program's outputs."""
        if (key := (targets, entrywise)) not in self._schedules:
            self._schedules[key] = Schedule(
                self.program, targets or self.program.outputs, entrywise
            )
        return self._schedules[key]

    def approximate(self, index: int, factors: list[Features]) -> None:
        """From now on, take ``F Fᵀ`` of these factors for the ``K`` and the ``Θ`` of a step."""
        self.program.steps[index], self.factors[index] = Factor(), factors
        self.program.fuse()
        self._schedules.clear()
        needed = {index for index, _, _ in self.schedule().factors}
        self.factors = {index: self.factors[index] for index in needed & set(self.factors)}

    def factors_of(self, index: int) -> list[Features]:
        """The ``F`` of a ``Factor`` step: that of ``K``, and then that of ``Θ`` unless it is 0."""
        return self.factors.get(index) or [self.graph.derived(self.program[index].source)]

    def linear_times(self, term: Term, block: Block, weights: Tensor) -> Tensor:
        """The last kernel of a term that reads input features or a bias, times ``weights``."""
        gain, sides = term.tangent if self.with_ntk else term.scale, (block.rows, block.cols)
        if term.input == ONES:
            row_ends, col_ends = (self.vector(term, side, 0) for side in sides)
            return torch.outer(row_ends, gain * col_ends @ weights)
        (factor,) = self.factors_of(term.input)
        left, right = (side.features(factor, term.operators, 0) for side in sides)
        return left @ (gain * right.transposed_times(weights))

    def evaluate(
        self, schedule: Order, pairs: Pairs, given: Callable[[int], KernelPair] | None = None
    ) -> list[KernelPair]:
        """The kernels of each of the schedule's targets on ``pairs``.

        A finished step is handed to all its readers at once, and the last takes over its memory.
        Unless ``pairs`` is symmetric, the schedule's variances must be known.

        Args:
            schedule: The steps to apply.
            pairs: A block or a diagonal.
            given: Returns the kernels of each step in ``schedule.given``.
        """
        sums: dict[int, WeightedSum] = defaultdict(partial(WeightedSum, self.with_ntk))
        results = {}
        for index, hops in schedule.hops.items():
            if given and index in schedule.given:
                total = WeightedSum(self.with_ntk, given(index))
            else:
                self._add_low_rank_terms(sums[index], index, pairs, hops)
                total = sums.pop(index)
            readers, corner = schedule.readers[index], partial(pairs.corner, known=hops)
            if index in schedule.targets:
                results[index] = (
                    total.part(partial(corner, hops=0), keep=True) if readers else total
                ).value()
            for reader in readers:
                keep = self.learning or reader is not readers[-1]
                wanted = schedule.hops[reader.step]
                if reader.term:
                    _add_term(sums[reader.step], reader.term, total, pairs, hops, wanted, keep)
                    continue
                reach = wanted + isinstance(self.program[reader.step], EdgePairs)
                sums[reader.step] = self._apply(
                    reader.step, total.part(partial(corner, hops=reach), keep), pairs, wanted
                )
            del total
        return [results[index] for index in schedule.targets]

    def _apply(self, index: int, own: WeightedSum, pairs: Pairs, hops: int) -> WeightedSum:
        """A step that has a rule, from its input ``own``, which it may overwrite."""
        if isinstance(step := self.program[index], Pointwise):
            return self._pointwise(step, own, pairs, hops)
        block = cast(Block, pairs)
        left, right = (side.matrix(step.adjacency, hops) for side in (block.rows, block.cols))
        return WeightedSum(self.with_ntk, self.edge_pairs(step, own, block, hops + 1, left, right))

    def _add_low_rank_terms(self, total: WeightedSum, index: int, pairs: Pairs, hops: int) -> None:
        """Add the terms that are held as factors. Aggregating a factor needs no wider block."""
        for term in self.program.terms(index, Factor):
            factors = self.factors_of(term.input)
            grams = KernelPair(*(pairs.inner_products(f, term.operators, hops) for f in factors))
            total.add(grams, term.scale, term.tangent, keep=False)
        for term in self.program.terms(index, Vector):
            if term.input == ONES and not term.operators:
                total.add_constant(term.scale, term.tangent)
            else:
                left, right = pairs.ends(partial(self.vector, term), hops)
                total.add_outer(left, right, term.scale, term.tangent)

    def vector(self, term: Term, field: ReceptiveField, hops: int) -> Tensor:
        """``P v`` on ``field.nodes(hops)``, for a term whose input is a ``Vector``."""

        def aggregated(mean: Mean | None) -> Tensor:
            operators = (mean.operators if mean else ()) + term.operators
            nodes = field.nodes(hops + count_hops(*operators))
            if mean:
                values = mean.gain * mean.function(self.variances.lookup(mean.input, nodes))
            else:
                values = self.graph.features.like.new_ones(len(nodes))
            return Features(values[:, None], values, tuple(field.matrices(operators, hops))).dense()

        return torch.cat(list(map(aggregated, self.program[term.input].means or [None])), 1).sum(1)

    def _pointwise(self, step: Pointwise, own: WeightedSum, pairs: Pairs, hops: int) -> WeightedSum:
        row_var, col_var = self._variances(step.input, own, pairs, hops)
        if step.rule.rectifier and own.can_compile:
            shared = pairs.shared(hops) if own.kernels.nngp.ndim == 2 else None
            own.rectify(step.rule.rectifier, row_var, col_var, shared)
            return own

        def rule(*tiles: Tensor) -> tuple[Tensor, ...]:
            return step.rule(KernelPair(*tiles[:-1]), tiles[-1], col_var).present

        kernels = _with_exact_diagonal(own.value(), row_var, pairs, hops).present
        return WeightedSum(
            self.with_ntk, KernelPair(*map_rows(rule, *kernels, row_var, overwrite=True))
        )

    def edge_pairs(
        self,
        step: EdgePairs,
        own: WeightedSum,
        inputs: Block,
        hops: int,
        left: Sparse,
        right: Sparse,
        square: Callable[[int, Block], Sequence[Tensor]] | None = None,
    ) -> KernelPair:
        """The sum of the step's rule over the edges in ``left`` times those in ``right``.

        Args:
            step: The step.
            own: Its input on the block ``inputs`` at ``hops``, which is overwritten.
            left: Some edges into the rows, as a matrix on the block's rows. Likewise ``right``.
            square: Returns a step's kernels on a symmetric block. By default it is held whole.
        """
        kernels, sides = own.value(), [Side(left), Side(right)]
        if step.rule.reads_variances:
            row_var, col_var = self._variances(step.input, own, inputs, hops)
            kernels = _with_exact_diagonal(kernels, row_var, inputs, hops)
            sides = [Side(left, row_var), Side(right, col_var)]

        def square_of(side: ReceptiveField, _: int) -> Tensor:
            if inputs.is_symmetric:
                return kernels.nngp
            block = Block(field := self.field(side.nodes(hops)), field)
            if square:
                return square(step.input, block)[0]
            return self.evaluate(self.schedule(step.input), block)[0].nngp

        if step.rule.needs_square:
            sides = [
                s._replace(square=k)
                for s, k in zip(sides, inputs.ends(square_of, hops), strict=True)
            ]
        return step.rule(kernels, *sides)

    def _variances(
        self, index: int, own: WeightedSum, pairs: Pairs, hops: int
    ) -> tuple[Tensor, Tensor]:
        """The variances at step ``index``, whose kernels are ``own``, at both ends of the pairs."""
        if not pairs.is_symmetric:
            return pairs.ends(lambda field, at: self.variances.lookup(index, field.nodes(at)), hops)
        nodes, variances, ends = pairs.own_variances(own.nngp_at, hops)
        self.variances.record(index, nodes, variances)
        return ends


def _add_term(
    target: WeightedSum,
    term: Term,
    total: WeightedSum,
    pairs: Pairs,
    known: int,
    hops: int,
    keep: bool,
) -> None:
    """Add ``term`` of ``total``, a finished step at ``known`` hops, to ``target`` at ``hops``.

    With ``keep``, ``total`` survives.
    """
    if term.operators:
        kernels = total.value().map(
            lambda k: pairs.aggregated(k, known, term.operators, hops, keep)
        )
    else:
        kernels = total.value().map(lambda k: pairs.corner(k, known, hops))
    target.add(kernels, term.scale, term.tangent, keep and not term.operators)


def _with_exact_diagonal(
    kernels: KernelPair, row_var: Tensor, pairs: Pairs, hops: int
) -> KernelPair:
    """Make each node's correlation with itself 1, however its entry and variance were rounded."""
    if not pairs.is_symmetric:
        rows, cols = pairs.shared(hops)
        kernels.nngp.detach()[rows, cols] = row_var.detach()[rows]
    return kernels
