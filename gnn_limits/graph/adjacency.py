"""The adjacency operators, shared by the finite networks and their limits.

``A[i, j]`` is the weight with which node ``i`` receives from node ``j``, so the edge
``edge_index[0] -> edge_index[1]`` lies in row ``edge_index[1]``. Degrees are in-degrees.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.graph.edge_lists import counted_once
from gnn_limits.graph.listing import FeaturedEdges, Form, Listing
from gnn_limits.graph.normalising import Adjacency
from gnn_limits.graph.pyg_operators import PYG_OPERATORS
from gnn_limits.graph.typed_edges import NO_TYPES, TypedEdges, adjacency_and_type
from gnn_limits.primitives.dispatch import needs_grad, outside_transforms
from gnn_limits.primitives.sparse import Sparse, widened

_OF_WEIGHTS: dict[str, Callable[[Adjacency], Adjacency]] = {
    "sym": lambda a: a.with_loops().normalized(0.5, 0.5),
    "row": lambda a: a.with_loops().normalized(1, 0),
    "col": lambda a: a.with_loops().normalized(0, 1),
    "mean": lambda a: a.normalized(1, 0),
    "self_loops": Adjacency.with_loops,
    "raw": lambda a: a,
    "laplacian": lambda a: a.subtracted_from(a.degrees()),
    "normalized_laplacian": lambda a: a.without_loops().normalized(0.5, 0.5).subtracted_from(1),
    "identity": Adjacency.identity,
    "sym_raw": lambda a: a.normalized(0.5, 0.5),
    "unitless_sym": lambda a: a.with_typical_loops().normalized(0.5, 0.5),
    "unitless_row": lambda a: a.with_typical_loops().normalized(1, 0),
}


def _unweighted(name: str) -> Callable[[Adjacency], Adjacency]:
    return lambda a: _OF_WEIGHTS[name](Adjacency.of(a.pattern, torch.ones_like(a.edges)))


_COUNTED = "sym", "sym_raw", "mean", "raw"
_OF_WEIGHTS |= {f"unweighted_{name}": _unweighted(name) for name in _COUNTED}


UNDIRECTED = {"undirected_sym": "unitless_sym", "undirected_mean": "mean", "undirected_raw": "raw"}
ADJACENCIES = (*_OF_WEIGHTS, *UNDIRECTED, *PYG_OPERATORS)
# Those that follow an edge against its direction.
BOTH_WAYS = {*UNDIRECTED, *(name for name, each in PYG_OPERATORS.items() if each.is_reversed)}


class Topology:
    """A checked edge list, and the operators made from it so far.

    Attributes:
        weights: The raw adjacency, in which edges of all types count alike.
        learnt: Its stored values as a tensor, if they need a gradient.
        typed: The same edges with their types, if those were read.
        readouts: How many of the last nodes only stand for a graph of a set.
        listing: How the edges were given.
        senders: Has an entry for each node that an operator may read for a row. See ``both_ways``.
    """

    def __init__(
        self,
        weights: sp.csr_array,
        learnt: Tensor | None = None,
        typed: TypedEdges | None = None,
        readouts: int = 0,
        listing: Listing | None = None,
    ) -> None:
        self.weights, self.learnt = weights, learnt if needs_grad(learnt) else None
        self.typed, self.readouts, self.listing = typed, readouts, listing or Listing()
        self.senders = weights
        self._operators: dict[str, Sparse] = {}

    @classmethod
    def read(
        cls,
        edge_index: Tensor | None,
        edge_weight: Tensor | None,
        nodes: int,
        edge_type: Tensor | None = None,
        form: Form | None = None,
        edge_attr: Tensor | None = None,
    ) -> Topology:
        """The checked edges. ``form`` is the one that they had before they became these tensors."""
        edges, learnt, typed = counted_once(edge_index, edge_weight, nodes), None, None
        repeats = torch.from_numpy(edges.repeats)
        copies = torch.ones(repeats.shape[1], dtype=torch.float64)
        if edge_weight is not None and edges.kept is not None:
            copies = edge_weight.cpu()[edges.dropped].double()
            learnt = edge_weight.cpu().double()[edges.kept] if needs_grad(edge_weight) else None
        if edge_type is not None:
            typed = TypedEdges.read(edge_index, edge_weight, edge_type, nodes)
        form = Form.of_list(edge_weight is not None) if form is None else form
        featured = None
        if edge_attr is not None:
            featured = FeaturedEdges.read(edge_index, edge_weight, edge_attr, nodes)
        return cls(edges.matrix, learnt, typed, listing=Listing(form, repeats, copies, featured))

    def __getstate__(self) -> dict[str, Any]:
        typed, listing = self.typed and self.typed.detached(), self.listing.detached()
        own = {name: value for name, value in vars(self).items() if name != "undirected"}
        return own | {"learnt": None, "typed": typed, "listing": listing, "_operators": {}}

    def __len__(self) -> int:
        return self.weights.shape[0]

    @property
    def values(self) -> Tensor:
        """The stored values of ``weights``, with any gradient."""
        return torch.from_numpy(self.weights.data).double() if self.learnt is None else self.learnt

    def beside(self, other: Topology) -> Topology:
        """The disjoint union, in which the nodes of ``other`` follow these."""
        weights = sp.block_diag([self.weights, other.weights], format="csr")
        theirs = other.typed if other.weights.nnz else TypedEdges.none()
        typed = self.typed and theirs and self.typed.followed_by(theirs, len(self))
        listed = other.listing
        if self.listing.featured and not other.weights.nnz:
            listed = replace(listed, featured=self.listing.featured.emptied())
        listing = self.listing.followed_by(listed, len(self))
        return Topology(weights, torch.cat([self.values, other.values]), typed, listing=listing)

    def with_readouts(self, members: sp.csr_array) -> Topology:
        """The topology with a node for each row of ``members``, to which its columns send.

        Those edges are of no type.
        """
        weights = sp.vstack([self.weights, members], format="csr")
        values = torch.cat([self.values, torch.from_numpy(members.data)])
        square = widened(weights, weights.shape[0])
        return Topology(square, values, self.typed, members.shape[0], self.listing)

    def of_type(self, edge_type: int | None) -> Topology:
        """The same nodes with the edges of one type or, given ``None``, with all."""
        if edge_type is None:
            return self
        if self.typed is None:
            raise ValueError(NO_TYPES)
        return Topology.read(*self.typed.of_type(edge_type), len(self))

    def listed(self) -> tuple[Tensor, Tensor]:
        """``edge_index`` and ``edge_weight`` with every repeat, and without the readouts' edges.

        Edges that have types or features are in the order of those.
        """
        if given := self.listing.featured or self.typed:
            return given.pairs, given.weights
        pairs = torch.from_numpy(np.array(self.weights.tocoo().coords[::-1], np.int64))
        is_real = pairs[1] < len(self) - self.readouts
        pairs = torch.cat([pairs[:, is_real], self.listing.repeats], 1)
        return pairs, torch.cat([self.values[is_real], self.listing.weights])

    def within(self, sides: np.ndarray) -> Topology:
        """The topology without the edges between nodes of different ``sides``."""
        return self.only(np.equal(*sides[self.listed()[0].numpy()]))

    def only(self, mask: np.ndarray) -> Topology:
        """The topology with those of the ``listed`` edges that are in a mask."""
        (pairs, weights), typed, featured = self.listed(), self.typed, self.listing.featured
        kept = torch.from_numpy(mask)
        types = typed.types[kept] if typed else None
        features = featured.features[kept] if featured else None
        form = self.listing.form
        return Topology.read(pairs[:, kept], weights[kept], len(self), types, form, features)

    def reversed(self) -> Topology:
        """The topology with each edge reversed, and without types or the readouts' edges."""
        edges = self.weights
        places = sp.csr_array((np.arange(edges.nnz), edges.indices, edges.indptr), edges.shape)
        flipped = widened(places[: len(self) - self.readouts].T.tocsr(), len(self))
        order, flipped.data = flipped.data, edges.data[flipped.data]
        listing = replace(self.listing, repeats=self.listing.repeats.flip(0), featured=None)
        return Topology(
            flipped, None if self.learnt is None else self.learnt[order], listing=listing
        )

    @cached_property
    def undirected(self) -> Topology:
        """The topology with each edge both ways, at the larger weight, and without types."""
        if not self.is_directed:
            return self
        target, source = map(torch.from_numpy, self.weights.tocoo().coords)
        pairs, is_real = torch.stack([source, target]), target < len(self) - self.readouts
        both = torch.cat([pairs, pairs[:, is_real].flip(0)], 1)
        return Topology.read(both, torch.cat([self.values, self.values[is_real]]), len(self))

    def both_ways(self) -> Topology:
        """The same topology, whose receptive fields suit the ``BOTH_WAYS`` operators too."""
        if self.senders is not self.weights or not self.is_directed:
            return self
        wider = Topology(self.weights, self.learnt, self.typed, self.readouts, self.listing)
        wider.undirected, wider.senders = self.undirected, self.undirected.weights
        return wider

    def has_senders_for(self, name: str) -> bool:
        """Whether ``senders`` has every entry of the operator of this name."""
        return adjacency_and_type(name)[0] not in BOTH_WAYS or self.both_ways() is self

    @cached_property
    def is_directed(self) -> bool:
        return bool((self.weights != self.weights.T).nnz)

    def operator(self, name: str) -> Sparse:
        """The ``(n, n)`` adjacency called ``name``, which may be a ``typed_name``."""
        if name not in self._operators:
            with outside_transforms():
                adjacency, edge_type = adjacency_and_type(name)
                edges = self.of_type(edge_type)
                if in_pyg := PYG_OPERATORS.get(adjacency):
                    edges = edges.reversed() if in_pyg.is_reversed else edges
                    nodes = len(self) - self.readouts
                    matrix = in_pyg.on(edges.weights, edges.values, edges.listing, nodes)
                else:
                    if adjacency in UNDIRECTED:
                        edges, adjacency = edges.undirected, UNDIRECTED[adjacency]
                    matrix = _OF_WEIGHTS[adjacency](Adjacency.of(edges.weights, edges.values))
                self._operators[name] = matrix.sparse()
        return self._operators[name]
