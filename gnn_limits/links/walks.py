"""Walks on a graph without weights or directions, from a few nodes at a time."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from gnn_limits.graph.field import renumbered, with_senders
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.primitives.sparse import Sparse

BATCH = 64  # nodes whose walks are taken together
FEWEST_STEPS, MOST_STEPS = 4, 32
_MOST_EDGES = 4e6  # that the steps of one batch follow, beyond the fewest steps
_LOCAL_COST = 5  # of an edge in a step that follows only those that it reaches, and not all
_EDGE_OPERATIONS = 60  # of a matrix product, that take as long as one edge of one node's walk


class Reach(NamedTuple):
    """The entries of ``Sᵏ`` for some starts: a column for each, and a row for each of ``nodes``.

    ``rows`` has the row of every node of the graph. Those out of reach share a last one of zeros.
    """

    nodes: np.ndarray
    rows: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, nodes: np.ndarray, values: np.ndarray, count: int) -> "Reach":
        """The reach in a graph of so many nodes. ``values`` has the last row of zeros already."""
        rows = np.full(count, len(nodes), np.int32)
        rows[nodes] = np.arange(len(nodes))
        return cls(nodes, rows, values)


class Walks:
    """The powers of ``S = D^-½ A D^-½``, for a symmetric adjacency ``A`` of zeros and ones."""

    def __init__(self, adjacency: sp.csr_array) -> None:
        self.adjacency, self.degrees = adjacency, np.diff(adjacency.indptr)

    @cached_property
    def step(self) -> Sparse:
        """``S``, in float32."""
        gains = sp.diags_array(self.degrees.clip(min=1) ** -0.5)
        return Sparse((gains @ self.adjacency @ gains).astype(np.float32))

    def reaches(self, starts: np.ndarray, steps: int) -> Iterator[Reach]:
        """The reach of some distinct nodes after each of so many steps."""
        step, count = self.step, len(self.degrees)
        nodes, values = starts, np.eye(len(starts), dtype=np.float32)
        while steps and _LOCAL_COST * self.degrees[nodes].sum() < step.csr.nnz:
            nodes = with_senders(edges := step.csr[nodes], nodes)
            edges = renumbered(edges, nodes)
            edges.resize(edges.shape[0], len(nodes) + 1)
            values, steps = edges.T @ values[: edges.shape[0]], steps - 1
            yield Reach.of(nodes, values, count)
        if steps:
            every, whole = np.arange(count), torch.zeros(count, len(starts))
            whole[nodes] = torch.from_numpy(values[: len(nodes)])
            for _ in range(steps):
                yield Reach(every, every, (whole := step.mix(whole, 0)).numpy())

    def between(self, pairs: np.ndarray, steps: int) -> np.ndarray:
        """``Sᵏ[a, b]`` with a row for each pair, and a column for each ``k`` up to ``steps``."""
        found = np.empty((pairs.shape[1], steps), np.float32)
        counts = np.bincount(pairs.ravel())  # it walks from the end that more pairs share
        starts, ends = np.where(counts[pairs[0]] >= counts[pairs[1]], pairs, pairs[::-1])
        order = np.argsort(starts, kind="stable")
        distinct, lanes = np.unique(starts[order], return_inverse=True)
        for batch in even_slices(len(distinct), BATCH):
            own = slice(*np.searchsorted(lanes, [batch.start, batch.stop]))
            places, columns = order[own], lanes[own] - batch.start
            for k, reach in enumerate(self.reaches(distinct[batch], steps - 1)):
                found[places, k] = reach.values[reach.rows[ends[places]], columns]
            targets, rows = np.unique_inverse(ends[places])  # the last step leads only to those
            last = self.step.csr[targets]
            parts, shape = (
                (last.data, reach.rows[last.indices], last.indptr),
                (len(targets), len(reach.values)),
            )
            found[places, -1] = (sp.csr_array(parts, shape) @ reach.values)[rows, columns]
        return found

    @cached_property
    def _edges_followed(self) -> np.ndarray:
        """The cost of a typical batch in edges, for ``between`` with 1, 2, 3 or more steps."""
        nodes, counts = np.random.default_rng(0).choice(self.adjacency.indices, BATCH), [0]
        while len(counts) < MOST_STEPS:
            counts.append(
                min(_LOCAL_COST * self.degrees[nodes := np.unique(nodes)].sum(), self.adjacency.nnz)
            )
            if counts[-1] < self.adjacency.nnz:
                nodes = with_senders(self.adjacency[nodes], nodes)
        return np.cumsum(counts)

    @property
    def affordable_steps(self) -> int:
        """The length of the longest walks that thousands of nodes can take in seconds."""
        return max(int((self._edges_followed <= _MOST_EDGES).sum()), FEWEST_STEPS)

    def cost(self, starts: int, steps: int) -> float:
        """The time of ``between`` from so many nodes, as ``progress.job`` takes it."""
        return float(_EDGE_OPERATIONS * starts * self._edges_followed[steps - 1])

    def step_from(self, nodes: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A random neighbour of each node."""
        starts = self.adjacency.indptr[nodes]
        return self.adjacency.indices[starts + random.integers(self.degrees[nodes])]
