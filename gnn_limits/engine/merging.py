"""Blocks in which nodes that a step cannot tell apart share one row and one column.

A step's kernels at a node depend only on what the step reads there, which is the node's colour at
that step. Molecules have few colours in the first layers, and far fewer than atoms in the last.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.pairs import Block, PerNode
from gnn_limits.engine.program import ONES
from gnn_limits.engine.schedule import Order, Reader, Schedule
from gnn_limits.engine.steps import Factor, Pointwise, Vector
from gnn_limits.graph.colours import colours_of_rows
from gnn_limits.graph.features import Features
from gnn_limits.graph.field import ReceptiveField, renumbered
from gnn_limits.graph.operators import Operators, count_hops
from gnn_limits.primitives.sparse import Sparse, sandwich

Read = tuple[int, Operators]  # a step, and the operators through which another reads it
_ITSELF = ("identity",)


class Colouring:
    """The colours at each of ``steps``, among ``nodes`` that include all their senders.

    Attributes:
        firsts: For each step, the id of one node of each colour.
        passages: For each step and each block that it reads, the matrix that takes the colours of
            that block to its own.
    """

    def __init__(self, evaluator: Evaluator, steps: Iterable[int], nodes: np.ndarray) -> None:
        self.evaluator, self._field = evaluator, evaluator.field(nodes)
        self._colours = {ONES: np.zeros(len(nodes), int)}
        self.firsts: dict[int, np.ndarray] = {}
        self.passages: dict[int, dict[Read, sp.csr_array]] = {}
        for index in steps:
            blocks, others = self._reads(index)
            counts = {read: self.counts(self._field, *read) for read in (*blocks, *others)}
            firsts = self._colour(index, list(counts.values()))
            self.firsts[index] = nodes[firsts]
            self.passages[index] = {read: counts[read][firsts] for read in blocks}

    def _reads(self, index: int) -> tuple[list[Read], list[Read]]:
        """What a step reads as blocks, and what else decides its kernels."""
        program = self.evaluator.program
        if isinstance(step := program[index], Pointwise):
            return [(step.input, ())], []
        others = [(term.input, term.operators) for term in program.terms(index, Factor)]
        for term in program.terms(index, Vector):
            means = program[term.input].means
            others += [(mean.input, mean.operators + term.operators) for mean in means]
            others += [] if means else [(ONES, term.operators)]
        return [(term.input, term.operators) for term in program.block_terms(index)], others

    def _colour(self, index: int, tables: Sequence[np.ndarray | sp.csr_array]) -> np.ndarray:
        """Give one colour to nodes with equal rows, and return the place of the first of each."""
        _, firsts, colours = np.unique(
            colours_of_rows(tables), return_index=True, return_inverse=True
        )
        firsts, self._colours[index] = np.unique(firsts[colours], return_inverse=True)
        return firsts

    def counts(self, field: ReceptiveField, step: int, operators: Operators) -> sp.csr_array:
        """The weight that ``operators`` give each colour of a step, at each output of ``field``.

        The field's nodes must be the first of this colouring's, in the same order.
        """
        if step not in self._colours:
            factors = self.evaluator.factors_of(step)
            self._colour(step, [self._field.features(f, (), 0).as_matrix() for f in factors])
        colours = self._colours[step]
        reach = len(field.nodes(count_hops(*operators)))
        one_hot = np.ones(reach), colours[:reach], np.arange(reach + 1)
        matrix = sp.csr_array(one_hot, (reach, colours.max() + 1))
        for operator in field.matrices(operators, 0):
            matrix = operator.times(matrix)
        return matrix


class MergedSide:
    """The colours that some ``pools`` need at each step. It stands for a receptive field.

    Args:
        pools: For each step that pools, what it reads, and the matrix from that step's colours.

    Attributes:
        passages: For a step and what it reads, the matrix between their colours, unless it is I.
    """

    def __init__(self, colouring: Colouring, pools: Mapping[int, tuple[Read, sp.csr_array]]):
        self.fields: dict[int, ReceptiveField] = {}
        self.passages: dict[tuple[int, Read], Sparse | None] = {}
        waiting: dict[int, list[tuple[int, Read, sp.csr_array]]] = defaultdict(list)
        for index, (read, matrix) in pools.items():
            waiting[read[0]].append((index, read, matrix))
        for index in reversed(colouring.firsts):
            readers = waiting.pop(index, [])
            needed = np.unique(np.concatenate([[0], *(matrix.indices for *_, matrix in readers)]))
            self.fields[index] = colouring.evaluator.field(colouring.firsts[index][needed])
            for reader, read, matrix in readers:
                self.passages[reader, read] = _unless_identity(renumbered(matrix, needed))
            for read, matrix in colouring.passages[index].items():
                waiting[read[0]].append((index, read, matrix[needed]))


def _unless_identity(matrix: sp.csr_array) -> Sparse | None:
    count = matrix.shape[0]
    is_diagonal = matrix.shape[1] == count and np.array_equal(matrix.indices, np.arange(count))
    has_ones = (np.diff(matrix.indptr) == 1).all() and (matrix.data == 1).all()
    return None if is_diagonal and has_ones else Sparse(matrix)


@dataclass(frozen=True)
class MergedBlock:
    """The pairs of two sides' colours. Its methods are those of ``Block``.

    Each step has colours of its own, so a step's index stands where ``Block`` takes hops.
    """

    rows: MergedSide
    cols: MergedSide
    is_symmetric = False

    @staticmethod
    def order(schedule: Schedule) -> Order:
        """The schedule for such a block, on which even a term without operators is a product."""

        def with_operators(reader: Reader) -> Reader:
            term = reader.term
            return Reader(reader.step, term and term._replace(operators=term.operators or _ITSELF))

        readers = {
            step: list(map(with_operators, schedule.readers[step])) for step in schedule.hops
        }
        return Order({step: step for step in schedule.hops}, readers, schedule.targets)

    def entries(self) -> tuple[int, int]:
        """The entries of all its steps, and those that its sparse products read and write."""
        of_steps = sum(math.prod(self._at(step).shape(0)) for step in self.rows.fields)
        pairs = ((left, self.cols.passages[key]) for key, left in self.rows.passages.items())
        return of_steps, sum(int(np.dot(a.shape, b.shape)) for a, b in pairs if a and b)

    def _at(self, step: int) -> Block:
        return Block(self.rows.fields[step], self.cols.fields[step])

    def corner(self, kernel: Tensor, known: int, hops: int) -> Tensor:
        return self.aggregated(kernel, known, (), hops, keep=False)

    def aggregated(
        self, kernel: Tensor, known: int, operators: Operators, hops: int, keep: bool
    ) -> Tensor:
        read = known, () if operators == _ITSELF else operators
        left, right = (side.passages[hops, read] for side in (self.rows, self.cols))
        if left and right:
            return sandwich(kernel, left, right)
        if matrix := left or right:
            return matrix.mix(kernel, 0 if left else 1)
        return kernel.clone() if keep else kernel

    def inner_products(self, factor: Features, operators: Operators, hops: int) -> Tensor:
        return self._at(hops).inner_products(factor, operators, 0)

    def ends(self, values: PerNode, hops: int) -> tuple[Tensor, Tensor]:
        return self._at(hops).ends(values, 0)

    def shared(self, hops: int) -> tuple[np.ndarray, np.ndarray]:
        return self._at(hops).shared(0)
