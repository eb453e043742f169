"""How a graph's edges were given, which PyG's convolutions can tell and our own layers cannot."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Flag, auto

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor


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
class Listing:
    """The form of a graph's edges, and every copy of an edge beyond the one that counts.

    Attributes:
        repeats: Their sources and targets, of shape ``(2, copies)``.
        weights: A float64 for each, with any gradient.
    """

    form: Form = Form.EDGE_INDEX
    repeats: Tensor = field(default_factory=lambda: torch.empty(2, 0, dtype=torch.long))
    weights: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.float64))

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
        return Listing(self.form | other.form, repeats, weights)

    def detached(self) -> Listing:
        return replace(self, weights=self.weights.detach())

    def places_in(self, edges: sp.csr_array) -> Tensor:
        """For each repeat, the place of its edge among the stored entries of ``edges``."""
        if not len(self.weights):
            return self.repeats[0]
        places = sp.csr_array((np.arange(edges.nnz), edges.indices, edges.indptr), edges.shape)
        source, target = self.repeats.numpy()
        return torch.from_numpy(places[target, source])
