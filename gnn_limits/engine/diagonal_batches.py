"""The batches of nodes in which the diagonal of an aggregating step is cheapest to compute.

One entry of it reads all pairs of its node's neighbours. Either those small squares are stacked,
or the square block of a whole batch is computed and its diagonal kept.
"""

import math
from collections.abc import Iterator
from functools import partial
from statistics import fmean

import numpy as np

from gnn_limits.engine.budget import CALL_ENTRIES, Budget
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.pairs import Block, Diagonal
from gnn_limits.engine.program import FEATURES
from gnn_limits.engine.schedule import Schedule
from gnn_limits.engine.steps import Pointwise
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.runtime import progress

STACKED_ABOVE = 2000  # nodes from which there are enough of each degree
_MOST_DEGREE = 100  # a larger square is worth a block of its own
_STACK_ENTRIES = 2**18  # a stack that stays in cache
_FORMULA_COPIES = 20  # the temporaries of a rectifier's plain torch form
_BRANCHING = 4  # between the numbers of batches that are tried


def stacks_by_degree(
    evaluator: Evaluator, budget: Budget, schedule: Schedule, nodes: np.ndarray
) -> Iterator[Diagonal]:
    """Nodes of equal degree with their neighbours. It leaves out all for which that is not apt."""
    if len(nodes) <= STACKED_ABOVE or not _can_stack(evaluator, budget, schedule):
        return
    edges = evaluator.graph.topology.senders
    degrees = edges.indptr[nodes + 1] - edges.indptr[nodes]
    for degree in np.unique(degrees[degrees < _MOST_DEGREE]).tolist():
        alike, side = nodes[degrees == degree], degree + 1
        each = side * (_FORMULA_COPIES * side * budget.entry_bytes + 2 * budget.node_bytes)
        for batch in even_slices(len(alike), min(_STACK_ENTRIES // side**2, budget.limit // each)):
            senders = edges.indices[edges.indptr[alike[batch], None] + np.arange(degree)]
            yield Diagonal(evaluator.field(alike[batch]), np.column_stack([alike[batch], senders]))


def _can_stack(evaluator: Evaluator, budget: Budget, schedule: Schedule) -> bool:
    """Whether the steps read one hop along plain adjacencies, and work on any list of pairs."""
    program, read = evaluator.program, {index for index, _, _ in schedule.factors}
    few_dense_features = budget.node_bytes and read == {FEATURES} and not evaluator.factors
    steps = [program[index] for index in schedule.hops]
    terms = [term for index in schedule.hops for term in program.block_terms(index)]
    return (
        bool(few_dense_features and schedule.max_hops == 1)
        and not (evaluator.learning or schedule.edge_rules)
        and all(step.rule.rectifier for step in steps if isinstance(step, Pointwise))
        and all(isinstance(operator, str) for term in terms for operator in term.operators)
    )


def cheapest_batches(
    evaluator: Evaluator, budget: Budget, schedule: Schedule, nodes: np.ndarray
) -> tuple[int, float]:
    """The number of batches whose symmetric blocks cost the least in all, and their operations.

    Small batches win on a sparse graph. On a dense one each would reach most nodes, and a single
    block is cheaper.
    """

    def entries(squares: list[Block]) -> float:
        return fmean(math.prod(s.shape(schedule.max_hops)) + CALL_ENTRIES for s in squares)

    chosen, count = [_square(evaluator, nodes)], _BRANCHING
    best, least = 1, entries(chosen) if budget.fits(schedule, chosen[0]) else math.inf
    while count <= len(nodes) and count * CALL_ENTRIES < least:
        squares = [_square(evaluator, batch) for batch in _samples(nodes, count)]
        if (total := count * entries(squares)) < least:
            best, least, chosen = count, total, squares
        count *= _BRANCHING
    return best, best * fmean(budget.operations(schedule, square) for square in chosen)


def _samples(nodes: np.ndarray, count: int) -> list[np.ndarray]:
    """The first, the middle and the last of ``count`` batches."""
    length = len(nodes) // count
    return [nodes[i * length :][:length] for i in {0, count // 2, count - 1}]


def _square(evaluator: Evaluator, nodes: np.ndarray) -> Block:
    return Block(field := evaluator.field(nodes), field)


def square_blocks(
    evaluator: Evaluator, budget: Budget, schedule: Schedule, nodes: np.ndarray
) -> Iterator[Block]:
    """The symmetric blocks of the ``cheapest_batches`` of ``nodes``, in order."""
    count, operations = cheapest_batches(evaluator, budget, schedule, nodes)
    batches, square = np.array_split(nodes, count), partial(_square, evaluator)
    what = f"the variances of {len(nodes):,} nodes"
    size = min(budget.needed(schedule, square(batches[0])), budget.limit)
    with progress.job(what, operations if count > 1 else 0, size) as track:
        for batch in track(batches, count):
            waiting = [square(batch)]
            while waiting:
                block = waiting.pop()
                if len(block.rows) == 1 or budget.fits(schedule, block):
                    yield block
                else:
                    waiting += map(square, reversed(np.array_split(block.rows.outputs, 2)))
