"""How a graph's edges were given, which PyG's convolutions can tell and our own layers cannot."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Flag, auto

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.graph.edge_lists import copied_edges


class Form(Flag):
    """How edges were given. A graph may have them in several forms, and a union has its parts'."""

    EDGE_INDEX = auto()
    EDGE_INDEX_AND_WEIGHTS = auto()
    ADJ_T = auto()  # a sparse tensor of torch's
    WEIGHTED_SPARSE_TENSOR = auto()  # of the package torch_sparse

    @classmethod
    def of_list(cls, has_weights: bool) -> Form:
        return cls.EDGE_INDEX_AND_WEIGHTS if has_weights else cls.EDGE_INDEX


@dataclass(frozen=True, eq=False)
class FeaturedEdges:
    """An edge list on the CPU and without gradients, with a row of ``edge_attr`` for each edge."""

    pairs: Tensor
    weights: Tensor
    features: Tensor

    @classmethod
    def read(
        cls, edge_index: Tensor | None, edge_weight: Tensor | None, edge_attr: Tensor, nodes: int
    ) -> FeaturedEdges:
        """A checked copy of a user's tensors."""
        pairs, weights = copied_edges(edge_index, edge_weight, nodes)
        if edge_attr.shape[:1] != pairs.shape[1:] or not edge_attr.isfinite().all():
            raise ValueError(
                f"edge_attr has shape {tuple(edge_attr.shape)}. Give it one row of finite numbers "
                f"for each of the {pairs.shape[1]:,} columns of edge_index."
            )
        dtype = torch.float32 if edge_attr.is_floating_point() else torch.int64
        features = edge_attr.detach().to("cpu", dtype, copy=True)
        return cls(pairs, weights.detach(), features)

    def followed_by(self, other: FeaturedEdges | None, offset: int) -> FeaturedEdges:
        """These edges and those of ``other``, whose nodes are numbered from ``offset``."""
        if other is None or other.features.shape[1:] != self.features.shape[1:]:
            raise ValueError("One graph lacks the edge_attr of the other. Give both the same kind.")
        return FeaturedEdges(
            torch.cat([self.pairs, other.pairs + offset], dim=1),
            torch.cat([self.weights, other.weights]),
            torch.cat([self.features, other.features]),
        )

    def emptied(self) -> FeaturedEdges:
        return FeaturedEdges(self.pairs[:, :0], self.weights[:0], self.features[:0])

    def codes(self, nodes: int) -> sp.csr_array:
        """An adjacency whose entries tell, but for coincidence, the features of each edge."""
        columns = self.features.shape[1:].numel()
        rows = self.features.reshape(-1, columns).double().numpy()
        source, target = self.pairs.numpy()
        codes = rows @ np.log(np.arange(columns) + np.pi)
        return sp.csr_array((codes, (target, source)), shape=(nodes, nodes))


@dataclass(frozen=True, eq=False)
class Listing:
    """The form of a graph's edges, and every copy of an edge beyond the one that counts.

    Attributes:
        repeats: Their sources and targets, of shape ``(2, copies)``.
        weights: A float64 for each, with any gradient.
        featured: All edges with their ``edge_attr``, if that was read.
        second_graph: The first node of a graph that was put beside the first one, if any was.
    """

    form: Form = Form.EDGE_INDEX
    repeats: Tensor = field(default_factory=lambda: torch.empty(2, 0, dtype=torch.long))
    weights: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.float64))
    featured: FeaturedEdges | None = None
    second_graph: int | None = None

    @property
    def has_edge_weight(self) -> bool | None:
        """Whether a model gets an ``edge_weight``, or ``None`` if it may or may not."""
        if Form.EDGE_INDEX_AND_WEIGHTS not in self.form:
            return False
        return True if self.form == Form.EDGE_INDEX_AND_WEIGHTS else None

    def followed_by(self, other: Listing, offset: int) -> Listing:
        """This listing and that of ``other``, whose nodes are numbered from ``offset``."""
        repeats = torch.cat([self.repeats, other.repeats + offset], dim=1)
        weights = torch.cat([self.weights, other.weights])
        featured = self.featured and self.featured.followed_by(other.featured, offset)
        return Listing(self.form | other.form, repeats, weights, featured, offset)

    def detached(self) -> Listing:
        return replace(self, weights=self.weights.detach())

    def places_in(self, edges: sp.csr_array) -> Tensor:
        """For each repeat, the place of its edge among the stored entries of ``edges``."""
        if not len(self.weights):
            return self.repeats[0]
        places = sp.csr_array((np.arange(edges.nnz), edges.indices, edges.indptr), edges.shape)
        source, target = self.repeats.numpy()
        return torch.from_numpy(places[target, source])
