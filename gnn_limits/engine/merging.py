"""Blocks in which nodes that a step cannot tell apart share one row and one column.

After ``k`` aggregations, a node's kernels depend only on its colour after ``k`` hops. A set of
molecules has few such colours in the first layers, and far fewer than atoms in the last.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.pairs import Block
from gnn_limits.engine.steps import Factor, Mix, Pointwise
from gnn_limits.graph.colours import colours_by_hops
from gnn_limits.graph.features import Features
from gnn_limits.graph.field import ReceptiveField
from gnn_limits.graph.operators import POOL, Operators, adjacency_names, count_hops
from gnn_limits.primitives.sparse import Sparse, sandwich


def colours_for(
    evaluator: Evaluator, targets: Sequence[int], nodes: np.ndarray
) -> list[np.ndarray] | None:
    """Colours for the steps that are needed 0, 1, … hops from the targets, by node id.

    Only ``nodes`` get any, and they must include all their senders. It is ``None`` if no nodes may
    be merged: attention tells a node from its twin, and so does a gradient in the graph.
    """
    if evaluator.schedule(*targets).edge_rules or evaluator.graph.is_learnt:
        return None
    field, tables, names = evaluator.field(nodes), list[Features](), set[str]()

    @functools.cache
    def depth(index: int) -> int:
        """The most hops from any features to this step. It notes what it meets on the way."""
        match evaluator.program[index]:
            case Factor():
                tables.extend(evaluator.factors_of(index))
                return 0
            case Pointwise(input=source):
                return depth(source)
            case step:
                reads = step.terms if isinstance(step, Mix) else step.means
                names.update(*(adjacency_names(*read.operators) for read in reads))
                return max((depth(r.input) + count_hops(*r.operators) for r in reads), default=0)

    hops = max(map(depth, targets))
    own = colours_by_hops(
        [field.features(table, (), 0).as_matrix() for table in tables],
        [field.matrix(name, 0).csr for name in sorted(names)],
        hops,
    )
    by_id = np.zeros((hops + 1, len(evaluator.graph)), np.uint64)
    by_id[:, nodes] = own[::-1]
    return list(by_id)


class _Classes(NamedTuple):
    """The place of the first node of each colour, and each node's colour as a number among them."""

    firsts: np.ndarray
    numbers: np.ndarray


class MergedField(ReceptiveField):
    """A pooled ``field`` that keeps, at each number of hops, the first node of each colour.

    Its sets of nodes are not nested, so a kernel passes between any two by a matrix.
    """

    def __init__(self, field: ReceptiveField, colours: Sequence[np.ndarray]) -> None:
        super().__init__(field.graph, field.outputs, field.pool)
        self.field, self.colours = field, colours

    def __reduce__(self) -> tuple[Any, ...]:
        return MergedField, (self.field, self.colours)

    def classes(self, hops: int) -> _Classes:
        if (key := ("classes", hops)) not in self._known:
            colours = self.colours[hops][self.field.nodes(hops)]
            _, firsts, numbers = np.unique(colours, return_index=True, return_inverse=True)
            self._known[key] = _Classes(*np.unique(firsts[numbers], return_inverse=True))
        return self._known[key]

    def nodes(self, hops: int) -> np.ndarray:
        if (key := ("nodes", hops)) not in self._known:
            self._known[key] = self.field.nodes(hops)[self.classes(hops).firsts]
        return self._known[key]

    def members(self, hops: int) -> np.ndarray:
        return self.field.nodes(hops)

    def passage(self, known: int, operators: Operators, hops: int) -> Sparse:
        """The product of ``operators``, from ``nodes(known)`` to ``nodes(hops)`` or the pool."""
        if (key := ("passage", known, operators, hops)) not in self._known:
            senders = len(self.field.nodes(hops + count_hops(*operators)))
            firsts, numbers = self.classes(known)
            matrix = sp.eye_array(len(firsts), format="csr")[numbers[:senders]]
            for operator in self.field.matrices(operators, hops):
                matrix = operator.times(matrix)
            kept = matrix if POOL in operators else matrix[self.classes(hops).firsts]
            self._known[key] = Sparse(kept)
        return self._known[key]

    def matrices(self, operators: Operators, hops: int) -> list[Sparse]:
        return [self.passage(hops + count_hops(*operators), operators, hops)]

    def product(self, operators: Operators, hops: int) -> sp.csr_array:
        return self.passage(hops, operators, 0).csr

    def times(self, operators: Operators, hops: int, dense: Tensor) -> Tensor:
        return self.passage(hops, operators, 0).mix(dense, 0)

    def features(self, features: Features, operators: Operators, hops: int) -> Features:
        if POOL in operators:
            return self.field.features(features, operators, hops)
        if (key := ("unmerged", hops)) not in self._known:
            self._known[key] = ReceptiveField(self.graph, self.nodes(hops))
        return self._known[key].features(features, operators, 0)


@dataclass(frozen=True)
class MergedBlock(Block):
    """A ``Block`` between two merged fields."""

    rows: MergedField
    cols: MergedField

    def corner(self, kernel: Tensor, known: int, hops: int) -> Tensor:
        return kernel if known == hops else self.aggregated(kernel, known, (), hops, keep=True)

    def aggregated(
        self, kernel: Tensor, known: int, operators: Operators, hops: int, keep: bool
    ) -> Tensor:
        left, right = (side.passage(known, operators, hops) for side in (self.rows, self.cols))
        return sandwich(kernel, left, right, overwrite=not keep)

    def own_variances(
        self, nngp_at: Callable[..., Tensor], hops: int
    ) -> tuple[np.ndarray, Tensor, tuple[Tensor, Tensor]]:
        _, variance, ends = super().own_variances(nngp_at, hops)
        return self.rows.members(hops), variance[self.rows.classes(hops).numbers], ends
