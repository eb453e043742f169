"""Receptive fields: the nodes within some hops of a set of outputs, and the operators on them."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.operators import POOL, Operator, Operators, count_hops
from gnn_limits.primitives.polynomial import SparsePolynomial
from gnn_limits.primitives.sparse import Sparse, widened


class ReceptiveField:
    """The neighbourhoods of distinct ``outputs``, each worked out when it is first needed.

    ``nodes(k + 1)`` starts with ``nodes(k)``. So whatever is known on a wider neighbourhood is
    known on a narrower one by taking its first rows.

    Args:
        graph: The whole graph.
        outputs: The ids of the nodes at 0 hops.
        pool: The matrix of the operator ``POOL``, with a column for each output.
    """

    def __init__(self, graph: Graph, outputs: np.ndarray, pool: Sparse | None = None) -> None:
        self.graph, self.outputs, self.pool = graph, outputs, pool
        self._is_whole = len(outputs) == len(graph) and bool((np.diff(outputs) > 0).all())
        self._nodes = [outputs]
        self._known: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ReceptiveField, (self.graph, self.outputs, self.pool)

    def __len__(self) -> int:
        """The number of outputs, after any pooling."""
        return len(self.outputs) if self.pool is None else self.pool.shape[0]

    def nodes(self, hops: int) -> np.ndarray:
        """The ids of the nodes from which an output can be reached in ``hops`` steps or fewer."""
        while len(self._nodes) <= hops:
            nodes = self._nodes[-1]
            if len(nodes) < len(self.graph):
                nodes = with_senders(self.graph.topology.senders[nodes], nodes)
            self._nodes.append(nodes)
        return self._nodes[hops]

    def matrix(self, operator: Operator, hops: int) -> Sparse:
        """The operator's rows for ``nodes(hops)``, on the wider neighbourhood that they read."""
        if operator == POOL:
            assert self.pool is not None
            return self.pool
        if (key := (operator, hops)) in self._known:
            return self._known[key]
        if isinstance(operator, str):
            matrix = self.graph.topology.operator(operator)
            if not self._is_whole:
                assert self.graph.topology.has_senders_for(operator)
                rows, columns = self.nodes(hops), self.nodes(hops + 1)
                matrix = matrix.rearranged(lambda whole: renumbered(whole[rows], columns))
        else:
            sizes = [len(self.nodes(hops + k)) for k in range(count_hops(operator) + 1)]
            matrix = SparsePolynomial(
                dict(operator.coefficients), lambda name, k: self.matrix(name, hops + k), sizes
            )
        return self._known.setdefault(key, matrix)

    def matrices(self, operators: Operators, hops: int) -> list[Sparse]:
        """The matrices of a product that ends on ``nodes(hops)``, in the order of their use."""
        return [
            self.matrix(operator, hops + count_hops(*operators[i + 1 :]))
            for i, operator in enumerate(operators)
        ]

    def product(self, operators: Operators, hops: int) -> sp.csr_array:
        """The operators multiplied out: a row for each output, a column for each node in reach."""
        last, *earlier = [m.csr for m in reversed(self.matrices(operators, 0))] or [
            sp.eye_array(len(self), format="csr")
        ]
        for matrix in earlier:
            last = last @ matrix
        return widened(last, len(self.nodes(hops)))

    def times(self, operators: Operators, hops: int, dense: Tensor) -> Tensor:
        """``product(operators, hops) @ dense``, one hop at a time."""
        dense = dense[: len(self.nodes(count_hops(*operators)))]
        for matrix in self.matrices(operators, 0):
            dense = matrix.mix(dense, 0)
        return dense

    def features(self, features: Features, operators: Operators, hops: int) -> Features:
        """The rows of ``P F`` for ``nodes(hops)``, given ``F`` on the whole graph."""
        if (key := (features, operators, hops)) in self._known:
            return self._known[key]
        x, reach = features.x, hops + count_hops(*operators)
        plain_first = operators and isinstance(operators[0], str) and operators[0] != POOL
        if plain_first and isinstance(x, Tensor) and x.is_contiguous() and not self._is_whole:
            # The first adjacency keeps the graph's own columns, which spares a copy of x.
            first, rows = self.graph.topology.operator(str(operators[0])), self.nodes(reach - 1)
            matrices = [
                first.rearranged(lambda whole: whole[rows]),
                *self.matrices(operators[1:], hops),
            ]
        else:
            matrices = self.matrices(operators, hops)
            if not self._is_whole:
                x = (
                    Sparse(x.csr[self.nodes(reach)])
                    if isinstance(x, Sparse)
                    else x[self.nodes(reach)]
                )
        return self._known.setdefault(key, Features(x, features.like, tuple(matrices)))

    def shared(self, other: ReceptiveField, hops: int) -> tuple[np.ndarray, np.ndarray]:
        """Where the nodes that both fields have stand in each one's ``nodes(hops)``."""
        if (key := ("sorted", hops, None)) not in other._known:  # many tiles share their columns
            order = np.argsort(other.nodes(hops))
            other._known[key] = order, other.nodes(hops)[order]
        order, ranked = other._known[key]
        nearest = np.searchsorted(ranked, self.nodes(hops)).clip(max=len(ranked) - 1)
        ours = np.flatnonzero(ranked[nearest] == self.nodes(hops))
        return ours, order[nearest[ours]]


def with_senders(rows: sp.csr_array, nodes: np.ndarray) -> np.ndarray:
    """``nodes``, followed in rising order by the other columns in which ``rows`` have entries."""
    is_new = np.empty(rows.shape[1], bool)  # only the pages touched cost anything
    is_new[rows.indices] = True
    is_new[nodes] = False
    new = np.sort(rows.indices[is_new[rows.indices]])
    return np.concatenate([nodes, new[np.diff(new, prepend=-1) != 0]])


def renumbered(rows: sp.csr_array, columns: np.ndarray) -> sp.csr_array:
    """``rows[:, columns]``, for ``columns`` that hold all of their entries."""
    position = np.empty(rows.shape[1], np.int32)
    position[columns] = np.arange(len(columns))
    entries = rows.data, position[rows.indices], rows.indptr
    return sp.csr_array(entries, shape=(rows.shape[0], len(columns)))


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """``first``, followed by those of ``second`` that are new."""
    return np.concatenate([first, second[~np.isin(second, first)]])


def positions(nodes: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each of ``nodes`` first stands in ``among``, which holds them all."""
    order = np.argsort(among, kind="stable")
    return order[np.searchsorted(among, nodes, sorter=order)]
