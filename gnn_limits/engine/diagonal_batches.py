"""The batches of nodes in which the diagonal of an aggregating step is cheapest to compute.

One entry of it reads all pairs of its node's neighbours. Either those small squares are stacked,
or the square block of a whole batch is computed and its diagonal kept.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from gnn_limits import progress
from gnn_limits.engine.budget import CALL_ENTRIES, Budget
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.pairs import Block, Diagonal
from gnn_limits.engine.program import FEATURES
from gnn_limits.engine.schedule import Schedule
from gnn_limits.engine.steps import Pointwise
from gnn_limits.primitives.row_tiles import even_slices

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
    edges = evaluator.graph.topology.weights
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
    """The number of batches whose symmetric blocks have the fewest entries in all, and those.

    Small batches win on a sparse graph. On a dense one each would reach most nodes, and a single
    block is cheaper.
    """

    def cost(batch: np.ndarray) -> int:
        return _entries(schedule, _square(evaluator, batch))

    fits, count = budget.fits(schedule, _square(evaluator, nodes)), _BRANCHING
    best, least = 1, cost(nodes) if fits else math.inf
    while count <= len(nodes) and count * CALL_ENTRIES < least:
        length = len(nodes) // count
        samples = [cost(nodes[i * length :][:length]) for i in (0, count // 2, count - 1)]
        least, best = min((least, best), (count * sum(samples) / len(samples), count))
        count *= _BRANCHING
    return best, least


def _square(evaluator: Evaluator, nodes: np.ndarray) -> Block:
    return Block(field := evaluator.field(nodes), field)


def _entries(schedule: Schedule, block: Block) -> int:
    return math.prod(block.shape(schedule.max_hops)) + CALL_ENTRIES


def square_blocks(
    evaluator: Evaluator, budget: Budget, schedule: Schedule, nodes: np.ndarray
) -> Iterator[Block]:
    """The symmetric blocks of the ``cheapest_batches`` of ``nodes``, in order."""
    best, least = cheapest_batches(evaluator, budget, schedule, nodes)
    whole = (square := partial(_square, evaluator))(nodes)
    share = least / _entries(schedule, whole)
    operations = share * budget.operations(schedule, whole) if best > 1 else 0
    what, size = f"the variances of {len(nodes):,} nodes", budget.entry_bytes * least / best
    with progress.job(what, operations, size) as track:
        for batch in track(np.array_split(nodes, best), best):
            waiting = [square(batch) if best > 1 else whole]
            while waiting:
                block = waiting.pop()
                if len(block.rows) == 1 or budget.fits(schedule, block):
                    yield block
                else:
                    waiting += map(square, reversed(np.array_split(block.rows.outputs, 2)))
