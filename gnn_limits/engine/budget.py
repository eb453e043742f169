"""The memory and the time that a block takes when it is held whole."""

import math
from dataclasses import dataclass

import torch

from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.pairs import Block
from gnn_limits.engine.schedule import Schedule
from gnn_limits.engine.steps import EdgePairs, Pointwise, Step, Term
from gnn_limits.graph.operators import count_hops
from gnn_limits.primitives.dispatch import can_compile
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.runtime import memory

MaxMemory = float | str | None

CALL_ENTRIES = 300_000  # the fixed cost of evaluating a block is that of so many entries

# The operations of a matrix product that take as long as this work on one float32 entry.
_PASS = 40  # reading and writing it
_SPARSE_PRODUCT, _PER_EDGE = 70, 2.5  # on one side of the block
_FORMULA = 700  # a rule that is not compiled
_FRESH_PAGES = 200  # the first use of its memory
_REUSED_BYTES = 2**25  # the allocator keeps smaller blocks, whose pages are then not fresh


@dataclass(frozen=True)
class Budget:
    """The working memory that one block may take.

    Attributes:
        limit: In bytes.
        entry_bytes: Per entry of a block, all its kernels together.
        node_bytes: Per node whose features are gathered and multiplied out.
        words: The non-zeros in a usual row of the sparse features.
        in_place: Whether a block is overwritten by the next where their shapes agree.
    """

    limit: int
    entry_bytes: int
    node_bytes: int
    words: float
    in_place: bool

    @classmethod
    def of(cls, evaluator: Evaluator, max_memory: MaxMemory) -> "Budget":
        """The budget within ``max_memory`` and within what the device has free."""
        like = evaluator.graph.features.like
        free = memory.available(like.device)
        limit = free if max_memory is None else min(memory.parse_size(max_memory), free)
        copies = 1 + evaluator.with_ntk
        if evaluator.learning:  # autograd keeps what each step read, and what it made
            copies *= 2 * len(evaluator.schedule().hops)
        read = [evaluator.factors_of(index) for index, _, _ in evaluator.schedule().factors]
        sparse = (f.x.csr for both in read for f in both if isinstance(f.x, Sparse))
        words = max((x.nnz / x.shape[0] for x in sparse), default=0)
        width = max(sum(f.width for f in both if not isinstance(f.x, Sparse)) for both in read)
        in_place = can_compile(like) and not evaluator.learning
        size = like.element_size()
        return cls(limit, copies * size, 2 * width * size, words, in_place)

    def needed(self, schedule: Schedule, block: Block) -> int:
        """An estimate of the peak bytes, from a dry run of ``Evaluator.evaluate``."""
        shapes = {index: block.shape(hops) for index, hops in schedule.hops.items()}
        if not block.is_symmetric and any(rule.needs_square for rule in schedule.edge_rules):
            shapes = {
                i: (min(sum(shape), len(block.rows.graph)),) * 2 for i, shape in shapes.items()
            }
        waiting: dict[int, int] = {}  # the entries of the steps that are begun
        peak = 0
        for index, (height, width) in shapes.items():
            own = height * width
            # Features are multiplied out on one side, into as much memory as the block takes.
            gram = 0 if block.is_symmetric or index in waiting or index in schedule.given else own
            waiting.pop(index, None)
            peak = max(peak, sum(waiting.values()) + own + gram)
            for reader in (readers := schedule.readers[index]):
                step, shape = schedule.program[reader.step], shapes[reader.step]
                overwrites = self.in_place and reader is readers[-1] and shape == (height, width)
                copies = 0 if overwrites else (height + max(height, shape[0])) * shape[1]
                workspace = 0
                if isinstance(step, EdgePairs):
                    edges = block.rows.graph.topology.senders.nnz + height  # with self-loops
                    is_banded = (
                        overwrites
                        and block.is_symmetric
                        and step.rule.works_in_place(height, edges)
                    )
                    workspace = own // 2 if is_banded else step.rule.workspace * own
                peak = max(peak, sum(waiting.values()) + own + workspace + copies)
                waiting[reader.step] = math.prod(shape)
        gathered = sum(sum(block.shape(hops)) for _, _, hops in schedule.factors)
        return self.entry_bytes * peak + self.node_bytes * gathered

    def fits(self, schedule: Schedule, block: Block) -> bool:
        return self.needed(schedule, block) <= self.limit

    def operations(self, schedule: Schedule, block: Block) -> float:
        """A rough measure of the block's time, as ``progress.job`` takes it."""
        graph, program = block.rows.graph, schedule.program
        one_side = _SPARSE_PRODUCT + _PER_EDGE * (1 + graph.topology.weights.nnz / len(graph))
        one_kernel = graph.features.like.element_size() / torch.float32.itemsize
        all_kernels = self.entry_bytes / torch.float32.itemsize

        def entries(hops: int) -> int:
            return math.prod(block.shape(hops))

        total = CALL_ENTRIES * (self.node_bytes / torch.float32.itemsize + 4 * _PASS)
        for _, operators, hops in schedule.factors:
            if self.node_bytes:
                per_entry = self.node_bytes / torch.float32.itemsize + one_kernel * _PASS
            else:
                products = _SPARSE_PRODUCT + _PER_EDGE * self.words + len(operators) * one_side
                per_entry = one_kernel * products
            total += entries(hops) * per_entry
        for index, hops in schedule.hops.items():
            for reader in schedule.readers[index]:
                per_entry = _per_entry(program[reader.step], reader.term, one_side)
                total += entries(hops) * all_kernels * per_entry
        fresh = max(self.needed(schedule, block) - _REUSED_BYTES, 0)
        return total + _FRESH_PAGES * fresh / torch.float32.itemsize

    def refusal(self, what: str, needed: float, remedy: str) -> MemoryError:
        sizes = map(memory.format_size, (needed, self.limit))
        return MemoryError("{} {}, but the budget is {}. {}".format(what, *sizes, remedy))


def _per_entry(reader: Step, term: Term | None, one_side: float) -> float:
    """The operations with which a step reads an entry, if a sparse product takes ``one_side``."""
    if isinstance(reader, Pointwise):
        return _PASS if reader.rule.rectifier else _FORMULA
    if isinstance(reader, EdgePairs):
        return (2 * one_side + _FRESH_PAGES) * (1 + reader.rule.workspace)  # for each copy
    return 2 * one_side * count_hops(*term.operators) + _PASS if term else 0
