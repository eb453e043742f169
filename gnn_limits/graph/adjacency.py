"""The adjacency operators, shared by the finite networks and their limits.

``A[i, j]`` is the weight with which node ``i`` receives from node ``j``, so the edge
``edge_index[0] -> edge_index[1]`` lies in row ``edge_index[1]``. Degrees are in-degrees.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.graph.edge_lists import counted_once
from gnn_limits.graph.listing import Form, Listing
from gnn_limits.graph.typed_edges import NO_TYPES, TypedEdges, adjacency_and_type
from gnn_limits.primitives.dispatch import needs_grad, outside_transforms
from gnn_limits.primitives.learnt_sparse import LearntSparse
from gnn_limits.primitives.sparse import Sparse, widened


@dataclass(frozen=True)
class _Adjacency:
    """A matrix that has entries on a graph's edges and on the diagonal, under autograd.

    Attributes:
        pattern: The graph's edges. Its values are not read.
        target: The row of each of its entries.
        edges: A value for each of its entries, which is 0 on the diagonal.
        loops: The diagonal.
    """

    pattern: sp.csr_array
    target: Tensor
    edges: Tensor
    loops: Tensor

    @classmethod
    def of(cls, pattern: sp.csr_array, weights: Tensor) -> _Adjacency:
        target = torch.from_numpy(np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr)))
        own = torch.from_numpy(np.flatnonzero(target.numpy() == pattern.indices))
        loops = weights.new_zeros(pattern.shape[0]).index_put((target[own],), weights[own])
        return cls(pattern, target, weights.index_fill(0, own, 0) if len(own) else weights, loops)

    def degrees(self) -> Tensor:
        return self.loops.index_add(0, self.target, self.edges)

    def with_loops(self) -> _Adjacency:
        return replace(self, loops=self.loops.where(self.loops != 0, 1))

    def with_typical_loops(self) -> _Adjacency:
        """A self-loop on each node that has none, as heavy as its edges in and out on average."""
        ends = torch.cat([self.target, torch.from_numpy(self.pattern.indices)])
        totals = torch.zeros_like(self.loops).index_add(0, ends, self.edges.repeat(2))
        counts = ends[self.edges.repeat(2) != 0].bincount(minlength=len(totals))
        typical = (totals / counts.clamp_min(1)).where(totals != 0, 1)
        return replace(self, loops=self.loops.where(self.loops != 0, typical))

    def without_loops(self) -> _Adjacency:
        return replace(self, loops=torch.zeros_like(self.loops))

    def identity(self) -> _Adjacency:
        return replace(self, edges=torch.zeros_like(self.edges), loops=torch.ones_like(self.loops))

    def subtracted_from(self, diagonal: Tensor | float) -> _Adjacency:
        return replace(self, edges=-self.edges, loops=diagonal - self.loops)

    def normalized(self, left: float, right: float) -> _Adjacency:
        """``D^-left A D^-right``, in which a node of degree 0 neither sends nor receives."""
        least = min(part.min().item() for part in (self.edges, self.loops) if len(part))
        if least < 0:
            raise ValueError(
                f"edge_weight holds {least:g}, but normalising by degree needs weights of at "
                "least 0. Remove the negative weights, or use adjacency='raw' or 'self_loops'."
            )
        degrees = self.degrees()
        degrees = degrees.where(degrees != 0, torch.inf)
        into, out_of = degrees**-left, degrees**-right
        edges = self.edges * into.index_select(0, self.target)
        edges *= out_of.index_select(0, torch.from_numpy(self.pattern.indices))
        return replace(self, edges=edges, loops=self.loops * into * out_of)

    def sparse(self) -> Sparse:
        """The matrix as a ``Sparse``: without its zeros, unless they need gradients."""
        if not needs_grad(self.edges, self.loops):
            return Sparse(self._assembled(self.edges.numpy(), self.loops.numpy()))
        values = torch.cat([self.edges, self.loops])
        of_edges, of_loops = np.split(np.arange(1, len(values) + 1), [len(self.edges)])
        of_edges[self.target.numpy() == self.pattern.indices] = 0
        return LearntSparse(self._assembled(of_edges, of_loops), values)

    def _assembled(self, edges: np.ndarray, loops: np.ndarray) -> sp.csr_array:
        pattern = self.pattern
        off_diagonal = sp.csr_array((edges, pattern.indices, pattern.indptr), pattern.shape)
        return off_diagonal + sp.diags_array(loops, dtype=loops.dtype)


_OF_WEIGHTS: dict[str, Callable[[_Adjacency], _Adjacency]] = {
    "sym": lambda a: a.with_loops().normalized(0.5, 0.5),
    "row": lambda a: a.with_loops().normalized(1, 0),
    "col": lambda a: a.with_loops().normalized(0, 1),
    "mean": lambda a: a.normalized(1, 0),
    "self_loops": _Adjacency.with_loops,
    "raw": lambda a: a,
    "laplacian": lambda a: a.subtracted_from(a.degrees()),
    "normalized_laplacian": lambda a: a.without_loops().normalized(0.5, 0.5).subtracted_from(1),
    "identity": _Adjacency.identity,
    "sym_raw": lambda a: a.normalized(0.5, 0.5),
    "unitless_sym": lambda a: a.with_typical_loops().normalized(0.5, 0.5),
    "unitless_row": lambda a: a.with_typical_loops().normalized(1, 0),
}


def _unweighted(name: str) -> Callable[[_Adjacency], _Adjacency]:
    return lambda a: _OF_WEIGHTS[name](_Adjacency.of(a.pattern, torch.ones_like(a.edges)))


_COUNTED = "sym", "sym_raw", "mean", "raw"
_OF_WEIGHTS |= {f"unweighted_{name}": _unweighted(name) for name in _COUNTED}


def _as_in_pyg(name: str, is_weighted: bool, topology: Topology) -> _Adjacency:
    """The operator of a convolution of PyG's that ``is_weighted`` if it is handed ``edge_weight``.

    Each copy of an edge counts, and a mean divides by their number. ``gcn_norm`` leaves a node one
    self-loop, except that it adds one to the diagonal of an ``adj_t``, whose values always count.
    """
    listing, pattern = topology.listing, topology.weights
    if Form.WEIGHTED_SPARSE_TENSOR in listing.form:
        raise ValueError(
            "data.adj_t is a weighted SparseTensor, whose weights only some of PyG's layers use. "
            "Convert it with .to_torch_sparse_csr_tensor(), or give edge_index and edge_weight."
        )
    places, ones = listing.places_in(pattern), torch.ones(pattern.nnz, dtype=torch.float64)
    once, copies = topology.values, listing.weights
    is_read_otherwise = (name == "sym" and pattern.diagonal().any()) or (
        not is_weighted and (pattern.data != 1).any()
    )
    if Form.ADJ_T in listing.form and listing.form != Form.ADJ_T and is_read_otherwise:
        raise ValueError(
            "The edges are given both as edge_index and as adj_t, whose weights and self-loops PyG "
            "reads differently. Keep only the form that your model is called with."
        )
    if not (is_weighted or listing.form == Form.ADJ_T):
        once, copies = ones, torch.ones_like(copies)
    summed = _Adjacency.of(pattern, once.index_add(0, places, copies))
    counts = _Adjacency.of(pattern, ones + places.bincount(minlength=len(ones)))
    if name == "mean":
        shares = 1 / counts.degrees().clamp_min(1)
        edges = summed.edges * shares.index_select(0, summed.target)
        return replace(summed, edges=edges, loops=summed.loops * shares)
    if name == "sym":
        own = _Adjacency.of(pattern, once).loops
        if not torch.allclose(summed.loops, own * counts.loops):
            raise ValueError(
                "A node has several self-loops of different weights, of which PyG keeps any one. "
                "Keep one of them."
            )
        loops = own + 1 if listing.form == Form.ADJ_T else own.where(counts.loops > 0, 1)
        summed = replace(summed, loops=loops)
    return summed if name == "raw" else summed.normalized(0.5, 0.5)


def pyg_name(adjacency: str, is_weighted: bool) -> str:
    """The name of ``adjacency`` as PyG's convolutions compute it."""
    return f"pyg_{adjacency}" if is_weighted else f"pyg_unweighted_{adjacency}"


_IN_PYG = {pyg_name(n, w): partial(_as_in_pyg, n, w) for n in _COUNTED for w in (False, True)}
UNDIRECTED = {"undirected_sym": "unitless_sym", "undirected_mean": "mean", "undirected_raw": "raw"}
ADJACENCIES = (*_OF_WEIGHTS, *UNDIRECTED, *_IN_PYG)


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
        return cls(edges.matrix, learnt, typed, listing=Listing(form, repeats, copies))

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
        listing = self.listing.followed_by(other.listing, len(self))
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

    def within(self, sides: np.ndarray) -> Topology:
        """The topology without the edges between nodes of different ``sides``."""
        if typed := self.typed:
            pairs, weights, types = typed.pairs, typed.weights, typed.types
        else:
            pairs = torch.from_numpy(np.array(self.weights.tocoo().coords[::-1]))
            weights, types = self.values, None
        kept = torch.from_numpy(np.equal(*sides[pairs.numpy()]))
        types = None if types is None else types[kept]
        return Topology.read(pairs[:, kept], weights[kept], len(self), types, self.listing.form)

    def reversed(self) -> Topology:
        """The topology with each edge reversed, and without types, gradients or readouts' edges."""
        return Topology(widened(self.weights[: len(self) - self.readouts].T.tocsr(), len(self)))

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
        """The same topology, whose receptive fields suit the ``UNDIRECTED`` operators too."""
        if self.senders is not self.weights or not self.is_directed:
            return self
        wider = Topology(self.weights, self.learnt, self.typed, self.readouts, self.listing)
        wider.undirected, wider.senders = self.undirected, self.undirected.weights
        return wider

    def has_senders_for(self, name: str) -> bool:
        """Whether ``senders`` has every entry of the operator of this name."""
        return adjacency_and_type(name)[0] not in UNDIRECTED or self.both_ways() is self

    @cached_property
    def is_directed(self) -> bool:
        return bool((self.weights != self.weights.T).nnz)

    def operator(self, name: str) -> Sparse:
        """The ``(n, n)`` adjacency called ``name``, which may be a ``typed_name``."""
        if name not in self._operators:
            with outside_transforms():
                adjacency, edge_type = adjacency_and_type(name)
                edges = self.of_type(edge_type)
                if adjacency in _IN_PYG:
                    matrix = _IN_PYG[adjacency](edges)
                else:
                    if adjacency in UNDIRECTED:
                        edges, adjacency = edges.undirected, UNDIRECTED[adjacency]
                    matrix = _OF_WEIGHTS[adjacency](_Adjacency.of(edges.weights, edges.values))
                self._operators[name] = matrix.sparse()
        return self._operators[name]
