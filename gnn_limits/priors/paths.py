"""The paths that lead from the labelled type of node along one or two references."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.typed_edges import typed_name
from gnn_limits.layers.inputs import Input, Neighbours
from gnn_limits.schema.linkage import Linkage


class Step(NamedTuple):
    """The edges of one type, by which nodes of the type ``start`` hear those of ``end``.

    ``mean`` is their adjacency, in which each row adds up to 1.
    """

    edge_type: int
    start: int
    end: int
    words: str
    mean: sp.csr_array

    @property
    def is_to_one(self) -> bool:
        """Whether no node has several neighbours."""
        return bool(np.diff(self.mean.indptr).max() <= 1)

    def reverses(self, other: "Step") -> bool:
        return self.edge_type == other.edge_type ^ 1


def steps_of(topology: Topology, linkage: Linkage) -> list[Step]:
    """Each reference in each direction that has edges. One that is mutual counts once."""
    steps, types = [], linkage.types
    ends = [{own.source, own.target} for own in linkage.references]
    for k, (name, source, target, *_) in enumerate(linkage.references):
        is_told_by_types = source != target and ends.count({source, target}) == 1
        words = (
            (types[target].name, types[source].name)
            if is_told_by_types
            else (name, f"{name} reversed")
        )
        forth, back = (topology.operator(typed_name("mean", t)).csr for t in (2 * k, 2 * k + 1))
        steps.append(Step(2 * k, source, target, words[0], forth))
        if source != target or (forth != back).nnz:
            steps.append(Step(2 * k + 1, target, source, words[1], back))
    return [step for step in steps if step.mean.nnz]


class Path(tuple[Step, ...]):
    """Steps one after another, the first from the labelled type."""

    @property
    def end(self) -> int:
        return self[-1].end

    @property
    def words(self) -> str:
        return ", then ".join(step.words for step in self)

    @property
    def is_to_one(self) -> bool:
        return all(step.is_to_one for step in self)

    @property
    def turns_back(self) -> bool:
        """Whether its last step reverses its first. Along a step to one, that leads nowhere new."""
        return self[-1].reverses(self[0])

    @property
    def repeats_its_start(self) -> bool:
        """Whether it ends at nodes that only tell where the step before led, as siblings do."""
        return len(self) > 1 and np.bincount(self[-1].mean.indices).max() <= 1

    def of(self, source: Input) -> Input:
        """For each labelled node, the mean of ``source`` over the ends of its paths."""
        for step in reversed(self):
            source = Neighbours(source, typed_name("mean", step.edge_type))
        return source

    def entries(self, at_the_ends: np.ndarray) -> np.ndarray:
        """For each node, a bound on the non-zeros in its row of ``of``, from those of each end."""
        for step in reversed(self):
            at_the_ends = step.mean.sign() @ at_the_ends
        return at_the_ends


def paths_of(steps: list[Step]) -> Iterator[Path]:
    """The paths of one step, then those of two that go on, and last those that return."""
    firsts = [step for step in steps if step.start == 0]
    yield from (Path([step]) for step in firsts)
    pairs = [Path([a, b]) for a in firsts for b in steps if b.start == a.end]
    useful = (path for path in pairs if not (path.turns_back and path[1].is_to_one))
    yield from sorted(useful, key=lambda path: path.turns_back)
