"""Which steps some targets need, and on how wide a neighbourhood of the requested nodes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gnn_limits.engine.program import Program
from gnn_limits.engine.steps import EdgePairs, EdgeRule, Factor, Pointwise, Term, Vector
from gnn_limits.graph.features import SPARSE_HOPS
from gnn_limits.graph.operators import Operators, count_hops


class Reader(NamedTuple):
    """A step that reads a block. If that step is a ``Mix``, it does so through ``term``."""

    step: int
    term: Term | None = None


@dataclass(eq=False)
class Order:
    """What ``Evaluator.evaluate`` reads of a ``Schedule``, which describes the attributes."""

    hops: dict[int, int]
    readers: dict[int, list[Reader]]
    targets: Sequence[int]
    given: list[int] = field(default_factory=list)


class Schedule(Order):
    """What it takes to compute the steps in ``targets`` on some rows and columns.

    With ``entrywise``, the search stops at each step that reads other entries than its own.

    Attributes:
        hops: Each needed step, inputs first, and how far from the rows and columns it is needed.
        readers: For each step, those that read its block, the earliest last.
        given: The steps at which an ``entrywise`` search stopped. They are computed elsewhere.
        variances: Each step whose variances are read, and how far out.
        factors: Each ``Factor`` that is read, with its operators and how far out.
        max_hops: The largest of ``hops``.
        rounds: The most aggregations of blocks that follow one another.
        edge_rules: The rules of the ``EdgePairs`` steps.
    """

    def __init__(self, program: Program, targets: Sequence[int], entrywise: bool = False) -> None:
        self.program, self.targets = program, targets
        self.readers = defaultdict(list)
        self.variances: dict[int, int] = {}
        self.factors: set[tuple[int, Operators, int]] = set()
        self.given = []
        self.edge_rules: list[EdgeRule] = []
        self.hops, self._rounds = dict.fromkeys(targets, 0), dict.fromkeys(targets, 0)
        for index in reversed(range(max(targets) + 1)):
            if index in self.hops and entrywise and not program.is_entrywise(index):
                self.given.append(index)
            elif index in self.hops:
                self._add_inputs(index, self.hops[index])
        self.hops = dict(sorted(self.hops.items()))
        self.max_hops, self.rounds = max(self.hops.values()), max(self._rounds.values())

    def _add_inputs(self, index: int, hops: int) -> None:
        program, step = self.program, self.program[index]
        if isinstance(step, Pointwise):
            self._read(step.input, Reader(index), hops, aggregates=False)
            _raise_to(self.variances, step.input, hops)
        if isinstance(step, EdgePairs):
            self._read(step.input, Reader(index), hops + 1, aggregates=True)
            self.edge_rules.append(step.rule)
            if step.rule.reads_variances:
                _raise_to(self.variances, step.input, hops + 1)
        for term in program.terms(index):
            reach, read = hops + count_hops(*term.operators), program[term.input]
            if isinstance(read, Factor):
                self.factors.add((term.input, term.operators, hops))
            elif isinstance(read, Vector):
                for mean in read.means:
                    _raise_to(self.variances, mean.input, reach + count_hops(*mean.operators))
            else:
                self._read(term.input, Reader(index, term), reach, bool(term.operators))

    @property
    def walks_far(self) -> bool:
        """Whether a ``Factor`` is aggregated so often that its sparse rows would fill in."""
        return any(len(operators) > SPARSE_HOPS for _, operators, _ in self.factors)

    def _read(self, index: int, reader: Reader, hops: int, aggregates: bool) -> None:
        self.readers[index].append(reader)
        _raise_to(self.hops, index, hops)
        _raise_to(self._rounds, index, self._rounds[reader.step] + aggregates)


def _raise_to(largest: dict[int, int], key: int, value: int) -> None:
    largest[key] = max(largest.get(key, 0), value)
