"""The one place where steps are applied, to pairs of nodes that are all held in memory."""

from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor

from gnn_limits.engine.pairs import Block, Pairs
from gnn_limits.engine.program import FEATURES, ONES, Program
from gnn_limits.engine.schedule import Reader, Schedule
from gnn_limits.engine.steps import EdgePairs, Factor, KernelPair, Pointwise, Side, Term, Vector
from gnn_limits.engine.variances import Variances
from gnn_limits.engine.weighted_sum import WeightedSum, owned
from gnn_limits.graph.features import Features
from gnn_limits.graph.field import ReceptiveField
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.operators import count_hops
from gnn_limits.primitives.dispatch import needs_grad
from gnn_limits.primitives.row_tiles import map_rows
from gnn_limits.primitives.sparse import Sparse


class Evaluator:
    """A program on a graph, and what is known about it so far.

    Attributes:
        with_ntk: Whether it computes ``Θ`` beside ``K``.
        learning: Whether autograd records it, so that no block may be overwritten.
        variances: Those that have been computed.
    """

    def __init__(self, program: Program, graph: Graph, with_ntk: bool) -> None:
        self.program, self.graph, self.with_ntk = program, graph, with_ntk
        self.variances = Variances(len(graph))
        self.factors: dict[int, list[Features]] = {}  # of K and Θ, for all but the graph's own
        self._schedules: dict[object, Schedule] = {}
        scalars = [
            term.scale for index in range(len(program.steps)) for term in program.terms(index)
        ]
        rules = (step.rule for step in program.steps if isinstance(step, EdgePairs))
        scalars += [value for rule in rules for value in vars(rule).values()]
        self.learning = needs_grad(graph.features.x, *scalars)

    def field(self, nodes: np.ndarray) -> ReceptiveField:
        return ReceptiveField(self.graph, nodes)

    def schedule(self, *targets: int, entrywise: bool = False) -> Schedule:
        if (key := (targets, entrywise)) not in self._schedules:
            self._schedules[key] = Schedule(self.program, targets, entrywise)
        return self._schedules[key]

    def approximate(self, index: int, factors: list[Features]) -> None:
        """From now on, take ``F Fᵀ`` of these factors for the ``K`` and the ``Θ`` of a step."""
        self.program.steps[index], self.factors[index] = Factor(), factors
        self.program.fuse()
        self._schedules.clear()
        needed = {index for index, _, _ in self.schedule(*self.program.outputs).factors}
        self.factors = {index: self.factors[index] for index in needed - {FEATURES}}

    def evaluate(
        self, schedule: Schedule, pairs: Pairs, given: Callable[[int], KernelPair] | None = None
    ) -> list[KernelPair]:
        """The kernels of each of the schedule's targets on ``pairs``.

        A finished step is handed to all its readers at once, and the last takes over its memory.
        Unless ``pairs`` is symmetric, the schedule's variances must be known.

        Args:
            schedule: The steps to apply.
            pairs: A block or a diagonal.
            given: Returns the kernels of each step in ``schedule.given``.
        """
        sums: dict[int, WeightedSum] = {}
        results = {}
        for index, hops in schedule.hops.items():
            if given and index in schedule.given:
                sums[index] = WeightedSum(given(index), self.with_ntk)
            else:
                self._add_low_rank_terms(sums, index, pairs, hops)
            total, readers = sums.pop(index), schedule.readers[index]
            if index in schedule.targets:
                own = total.part(partial(pairs.corner, hops=0), keep=True) if readers else total
                results[index] = own.value()
            for reader in readers:
                keep = self.learning or reader is not readers[-1]
                self._hand_on(total, reader, sums, pairs, schedule.hops[reader.step], keep)
            del total
        return [results[index] for index in schedule.targets]

    def _hand_on(
        self,
        total: WeightedSum,
        reader: Reader,
        sums: dict[int, WeightedSum],
        pairs: Pairs,
        hops: int,
        keep: bool,
    ) -> None:
        """Work a finished step into ``sums[reader.step]``. With ``keep``, ``total`` survives."""
        step = self.program[reader.step]
        if isinstance(step, Pointwise):
            own = total.part(partial(pairs.corner, hops=hops), keep)
            sums[reader.step] = self._pointwise(step, own, pairs, hops)
        elif isinstance(step, EdgePairs):
            assert isinstance(pairs, Block)
            own = total.part(partial(pairs.corner, hops=hops + 1), keep)
            left, right = (side.matrix(step.adjacency, hops) for side in (pairs.rows, pairs.cols))
            kernels = self.edge_pairs(step, own, pairs, hops + 1, left, right, self._square)
            sums[reader.step] = WeightedSum(kernels, self.with_ntk)
        elif term := reader.term:
            reach = hops + count_hops(*term.operators)
            kernels = total.value().map(partial(pairs.corner, hops=reach))
            if term.operators:
                kernels = kernels.map(lambda k: pairs.aggregated(k, term.operators, hops, keep))
            self._add(sums, reader.step, kernels, term, keep and not term.operators)

    def _add(
        self, sums: dict[int, WeightedSum], index: int, kernels: KernelPair, term: Term, keep: bool
    ) -> None:
        if index in sums:
            sums[index].add(kernels, term)
        else:
            weights = term.scale, term.tangent, 0.0, 0.0
            sums[index] = WeightedSum(
                kernels.map(partial(owned, keep=keep)), self.with_ntk, weights
            )

    def _add_low_rank_terms(
        self, sums: dict[int, WeightedSum], index: int, pairs: Pairs, hops: int
    ) -> None:
        """These are aggregated as features and vectors, so they need no wider block."""
        for term in self.program.terms(index, Factor):
            factors = self.factors.get(term.input, [self.graph.features])
            grams = KernelPair(*(pairs.inner_products(f, term.operators, hops) for f in factors))
            self._add(sums, index, grams, term, keep=False)
        for term in self.program.terms(index, Vector):
            if term.input == ONES and not term.operators:
                sums[index].add_constant(term)
            else:
                sums[index].add_outer(*pairs.ends(partial(self.vector, term), hops), term)

    def vector(self, term: Term, field: ReceptiveField, hops: int) -> Tensor:
        """``P v`` on ``field.nodes(hops)``, for a term whose input is a ``Vector``."""
        step, parts = self.program[term.input], []
        assert isinstance(step, Vector)
        for mean in step.means or [None]:
            operators = (mean.operators if mean else ()) + term.operators
            nodes = field.nodes(hops + count_hops(*operators))
            if mean:
                values = mean.gain * mean.function(self.variances.lookup(mean.input, nodes))
            else:
                values = self.graph.features.like.new_ones(len(nodes))
            for matrix in field.matrices(operators, hops):
                values = (matrix @ values[:, None])[:, 0]
            parts.append(values)
        return sum(parts[1:], parts[0])

    def _pointwise(self, step: Pointwise, own: WeightedSum, pairs: Pairs, hops: int) -> WeightedSum:
        row_var, col_var = self._variances(step.input, own, pairs, hops)
        if step.rule.rectifier and own.can_compile and isinstance(pairs, Block):
            same, (rows, cols) = np.full(len(row_var), -1), pairs.rows.shared(pairs.cols, hops)
            same[rows] = cols
            own.rectify(step.rule.rectifier, row_var, col_var, same)
            return own

        def rule(*tiles: Tensor) -> tuple[Tensor, ...]:
            return step.rule(KernelPair(*tiles[:-1]), tiles[-1], col_var).present

        kernels = _with_exact_diagonal(own.value(), row_var, pairs, hops).present
        kernels = tuple(map_rows(rule, *kernels, row_var, overwrite=True))
        return WeightedSum(KernelPair(*kernels), self.with_ntk)

    def edge_pairs(
        self,
        step: EdgePairs,
        own: WeightedSum,
        inputs: Block,
        hops: int,
        left: Sparse,
        right: Sparse,
        square: Callable[[int, np.ndarray], Tensor],
    ) -> KernelPair:
        """The sum of the step's rule over the edges in ``left`` times those in ``right``.

        Args:
            step: The step.
            own: Its input on the block ``inputs`` at ``hops``, which is overwritten.
            left: Some edges into the rows, as a matrix on the block's rows. Likewise ``right``.
            square: Returns a step's NNGP on all pairs of some nodes.
        """
        variances: tuple[Tensor | None, ...] = None, None
        squares: tuple[Tensor | None, ...] = None, None
        kernels = own.value()
        if step.rule.reads_variances:
            variances = row_var, _ = self._variances(step.input, own, inputs, hops)
            kernels = _with_exact_diagonal(kernels, row_var, inputs, hops)
        if step.rule.needs_square and inputs.is_symmetric:
            squares = kernels.nngp, kernels.nngp
        elif step.rule.needs_square:
            squares = inputs.ends(lambda field, _: square(step.input, field.nodes(hops)), hops)
        return step.rule(kernels, *map(Side, (left, right), variances, squares))

    def _square(self, index: int, nodes: np.ndarray) -> Tensor:
        field = self.field(nodes)
        return self.evaluate(self.schedule(index), Block(field, field))[0].nngp

    def _variances(
        self, index: int, own: WeightedSum, pairs: Pairs, hops: int
    ) -> tuple[Tensor, Tensor]:
        """The variances at step ``index``, whose kernels are ``own``, at both ends of the pairs."""
        if not pairs.is_symmetric:
            return pairs.ends(
                lambda field, _: self.variances.lookup(index, field.nodes(hops)), hops
            )
        nodes, variances, ends = pairs.own_variances(own.nngp_at, hops)
        self.variances.record(index, nodes, variances)
        return ends


def _with_exact_diagonal(
    kernels: KernelPair, row_var: Tensor, pairs: Pairs, hops: int
) -> KernelPair:
    """Make each node's correlation with itself 1, however its entry and variance were rounded."""
    if isinstance(pairs, Block) and not pairs.is_symmetric:
        rows, cols = pairs.rows.shared(pairs.cols, hops)
        kernels.nngp.detach()[rows, cols] = row_var.detach()[rows]
    return kernels
