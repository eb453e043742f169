"""The kinds of node in a typed or a bipartite graph, which decide the pairs that it could have."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

UNKNOWN = -1
MOST_KINDS = 1000
_FEWEST_CYCLES = 10  # all of even length, before a graph is taken to be bipartite


@dataclass(frozen=True, eq=False)
class Kinds:
    """A kind for each node, and the kinds that an edge may join.

    Attributes:
        of_nodes: Numbers from 0, or ``UNKNOWN``.
        leads: ``leads[i, j]`` is true if an edge leads from a node of kind ``i`` to one of ``j``.
    """

    of_nodes: np.ndarray
    leads: np.ndarray

    @classmethod
    def of(cls, of_nodes: np.ndarray, edges: np.ndarray) -> Self:
        """The kinds, between which only such edges as these are possible."""
        leads, ends = np.zeros([of_nodes.max() + 1] * 2, bool), of_nodes[edges]
        leads[tuple(ends[:, (ends != UNKNOWN).all(0)])] = True
        return cls(of_nodes, leads)

    @property
    def tell_the_direction(self) -> bool:
        """Whether all edges between two kinds lead the same way, as from users to items."""
        return not (self.leads & self.leads.T).any()

    @cached_property
    def joined(self) -> np.ndarray:
        """``leads``, both ways if the kinds tell the direction. ``UNKNOWN`` is joined to none."""
        return np.pad(self.leads | (self.leads.T & self.tell_the_direction), (0, 1))

    def sizes(self, mask: np.ndarray) -> np.ndarray:
        """For each row of ``joined``, the number of nodes of that kind in a mask."""
        kinds = self.of_nodes[mask]
        return np.bincount(kinds[kinds != UNKNOWN], minlength=len(self.joined))

    def allow(self, pairs: np.ndarray) -> np.ndarray:
        """A mask of the pairs of two different nodes that an edge is known to be able to join."""
        return self.joined[tuple(self.of_nodes[pairs])] & (pairs[0] != pairs[1])

    def rule_out(self, pairs: np.ndarray) -> np.ndarray:
        """A mask of the pairs that no edge can join."""
        is_unknown = (self.of_nodes[pairs] == UNKNOWN).any(0) & (pairs[0] != pairs[1])
        return ~self.allow(pairs) & ~is_unknown

    def oriented(self, pairs: np.ndarray) -> np.ndarray:
        """The pairs, each turned round if edges lead only the other way."""
        first, second = self.of_nodes[pairs]
        return np.where(self.leads[first, second], pairs, pairs[::-1])


def sides_of(edges: np.ndarray, nodes: int) -> np.ndarray:
    """Each node's side if the graph is clearly bipartite, and else 0 for all nodes.

    It is so if one id parts the ends of all edges, if no node both sends and receives, or if a
    component has most of the edges and many cycles, none of them odd. A node
    that such a rule does not place is ``UNKNOWN``, and so is one after all that have edges.
    """
    sides, ids = np.full(nodes, UNKNOWN), np.arange(nodes)
    if (last := edges.min(0).max()) < (first := edges.max(0).min()):
        sides[ids <= last], sides[first : edges.max() + 1] = 0, 1
        return sides
    sides[edges[0]], sides[edges[1]] = 0, 1
    if not sides[edges[0]].any():
        return sides
    return _coloured(edges, nodes)


def _coloured(edges: np.ndarray, nodes: int) -> np.ndarray:
    """``sides_of`` by the cycles. Two copies of each node are connected only through an odd one."""
    adjacency = sp.csr_array((np.ones(edges.shape[1], bool), tuple(edges)), (nodes, nodes))
    adjacency += adjacency.T
    cover = sp.block_array([[None, adjacency], [adjacency, None]], format="csr")
    own, twins = connected_components(cover, connection="strong")[1].reshape(2, nodes)
    components = np.minimum(own, twins)
    edges_in = np.bincount(components, np.diff(adjacency.indptr)) / 2
    is_inside = components == (largest := edges_in.argmax())
    cycles = edges_in[largest] - is_inside.sum() + 1
    if (own == twins).any() or cycles < _FEWEST_CYCLES or 4 * edges_in[largest] < adjacency.nnz:
        return np.zeros(nodes, int)
    return np.where(is_inside, own != largest, UNKNOWN)
