"""The memory and the time that a block takes when it is held whole."""

import math
from dataclasses import dataclass

import torch

from gnn_limits import memory
from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.pairs import Block
from gnn_limits.engine.schedule import Schedule
from gnn_limits.engine.steps import EdgePairs
from gnn_limits.primitives.dispatch import can_compile
from gnn_limits.primitives.sparse import Sparse

MaxMemory = float | str | None

CALL_ENTRIES = 300_000  # the fixed cost of evaluating a block is that of so many entries
_PASS_OPERATIONS = 40  # a pass over one float32 entry takes as long as these in a matrix product
_GRAM_PASSES = 4  # a first block also pays for its fresh pages


@dataclass(frozen=True)
class Budget:
    """The working memory that one block may take.

    Attributes:
        limit: In bytes.
        entry_bytes: Per entry of a block, all its kernels together.
        node_bytes: Per node whose features are gathered and multiplied out.
        in_place: Whether a block is overwritten by the next where their shapes agree.
    """

    limit: int
    entry_bytes: int
    node_bytes: int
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
        read = (evaluator.factors_of(index) for index, _, _ in evaluator.schedule().factors)
        width = max(sum(f.width for f in both if not isinstance(f.x, Sparse)) for both in read)
        in_place = can_compile(like) and not evaluator.learning
        return cls(limit, copies * like.element_size(), 2 * width * like.element_size(), in_place)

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
                workspace = step.rule.workspace * own if isinstance(step, EdgePairs) else 0
                peak = max(peak, sum(waiting.values()) + own + workspace + copies)
                waiting[reader.step] = math.prod(shape)
        gathered = sum(sum(block.shape(hops)) for _, _, hops in schedule.factors)
        return self.entry_bytes * peak + self.node_bytes * gathered

    def fits(self, schedule: Schedule, block: Block) -> bool:
        return self.needed(schedule, block) <= self.limit

    def operations(self, schedule: Schedule, block: Block) -> float:
        """A rough measure of the block's time, as ``progress.job`` takes it."""
        per_gram = self.node_bytes / torch.float32.itemsize + _GRAM_PASSES * _PASS_OPERATIONS
        grams = sum(math.prod(block.shape(hops)) for _, _, hops in schedule.factors)
        passes = 0
        for index, hops in schedule.hops.items():
            for reader in schedule.readers[index]:
                count = 1 + (len(reader.term.operators) if reader.term else 0)
                if isinstance(step := schedule.program[reader.step], EdgePairs):
                    count = 2 * (1 + step.rule.workspace)  # the rows and the columns of each copy
                passes += count * math.prod(block.shape(hops))
        return (
            grams + CALL_ENTRIES
        ) * per_gram + passes * _PASS_OPERATIONS * self.entry_bytes / torch.float32.itemsize

    def refusal(self, what: str, needed: float, remedy: str) -> MemoryError:
        sizes = map(memory.format_size, (needed, self.limit))
        return MemoryError("{} {}, but the budget is {}. {}".format(what, *sizes, remedy))
