"""The steps of one or more architectures, with equal steps stored once and linear ones fused."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from gnn_limits.engine.steps import EdgePairs, Factor, Mix, Pointwise, Step, Term, Vector
from gnn_limits.graph.operators import POOL

FEATURES, ONES = 0, 1  # the steps with which every program starts: X Xᵀ, and a bias


class Program:
    """A list of steps, each of which reads earlier ones only.

    Attributes:
        outputs: For each architecture, the index of a ``Mix`` that no step reads.
        has_edge_weight: Whether the graph that it is for was given an ``edge_weight``, or
            ``None`` if only a part of it was.
    """

    def __init__(self, has_edge_weight: bool | None = False) -> None:
        self.has_edge_weight = has_edge_weight
        self.steps: list[Step] = [Factor(), Vector()]
        self.outputs: list[int] = []
        self._indices: dict[Step, int] = {}

    def __getitem__(self, index: int) -> Any:
        return self.steps[index]

    def add(self, step: Step) -> int:
        """The index of ``step``, which is appended unless an equal one is there."""
        if step not in self._indices:
            self._indices[step] = self.append(step)
        return self._indices[step]

    def append(self, step: Step) -> int:
        """The index of a new ``step``, which stays apart from any equal one."""
        self.steps.append(step)
        return len(self.steps) - 1

    def add_mix(self, terms: Iterable[Term]) -> int:
        """The index of the sum of ``terms``."""
        return self.add(Mix(_collected(terms)))

    def add_output(self, index: int) -> None:
        self.outputs.append(self.append(Mix((Term(index),))))

    def terms(self, index: int, of: type | tuple[type, ...] = object) -> list[Term]:
        """The terms of a ``Mix`` whose input is ``of`` that kind. Other steps have none."""
        terms = step.terms if isinstance(step := self[index], Mix) else ()
        return [term for term in terms if isinstance(self[term.input], of)]

    def block_terms(self, index: int) -> list[Term]:
        """The terms that need a block of their input."""
        return self.terms(index, (Mix, Pointwise, EdgePairs))

    def pooled(self, index: int) -> int:
        """The index of a ``Mix`` that is this one between the pooled outputs of two fields."""
        return self.add_mix(term.then(Term(index, (POOL,))) for term in self.terms(index))

    def factors_as_block(self, index: int) -> list[Term]:
        """The terms of a ``Mix`` that read factors, as one term of a new step that can be tiled.

        The factors are aggregated inside that step, and any pooling stays outside it.
        """
        terms = self.terms(index, Factor)
        pooling = (POOL,) if any(POOL in term.operators for term in terms) else ()
        inside = (t._replace(operators=tuple(o for o in t.operators if o != POOL)) for t in terms)
        return [Term(self.add_mix(inside), pooling)] if terms else []

    def is_entrywise(self, index: int) -> bool:
        """Whether each entry of the step needs no entry of an earlier block but the same one."""
        mixes_nodes = any(term.operators for term in self.block_terms(index))
        pools = any(POOL in term.operators for term in self.terms(index))
        return not (mixes_nodes or pools or isinstance(self[index], EdgePairs))

    def fuse(self) -> None:
        """Write each ``Mix`` into the ones that read it, wherever that saves a pass over a block.

        A GCN layer, which is lowered to an aggregation and then a dense map, becomes one step.
        Steps that nothing reads any more stay in the list, and no schedule includes them.
        """
        readers = Counter(self.outputs)
        for index in reversed(range(len(self.steps))):
            if readers[index]:
                readers.update(term.input for term in self.terms(index))
                if isinstance(step := self[index], Pointwise | EdgePairs):
                    readers[step.input] += 1
        for index in sorted(index for index in readers if isinstance(self[index], Mix)):
            terms = (self._expanded(term, readers[term.input]) for term in self.terms(index))
            self.steps[index] = Mix(_collected(term for some in terms for term in some))

    def _expanded(self, term: Term, readers: int) -> list[Term]:
        """``term`` applied to each term of its input, unless that would repeat work on blocks."""
        if not isinstance(self[term.input], Mix):
            return [term]
        blocks = self.block_terms(term.input)
        # A dense layer costs no pass of its own, so any number of readers may take it over.
        only_scales = len(blocks) <= 1 and not any(inner.operators for inner in blocks)
        # A sole reader takes over more, but for A (M₁ + M₂) Aᵀ, which would be aggregated twice.
        repeats_nothing = readers == 1 and (len(blocks) == 1 or not term.operators)
        if only_scales or repeats_nothing:
            return [inner.then(term) for inner in self.terms(term.input)]
        return [term]


def _collected(terms: Iterable[Term]) -> tuple[Term, ...]:
    """The same sum, with one term for each input and product of operators."""
    sums: dict[object, Term] = {}
    for term in terms:
        key = term.input, term.operators
        if earlier := sums.get(key):
            term = Term(*key, earlier.scale + term.scale, earlier.tangent + term.tangent)
        sums[key] = term
    return tuple(sums.values())
