"""The edges of a graph together with their types, as in a knowledge graph or a molecule."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.graph.edge_lists import copied_edges

NO_TYPES = (
    "This model tells edges apart by their type, and the graph has none. Give it edge_type, with "
    "a number for each edge, or name the column of types with --edge-type."
)
_MARK = ":"  # in the name of an operator, between the adjacency and the type


def typed_name(adjacency: str, edge_type: int | None) -> str:
    """The name of the operator that is ``adjacency`` on the edges of one type, or on all."""
    is_plain = edge_type is None or adjacency == "identity"
    return adjacency if is_plain else f"{adjacency}{_MARK}{edge_type}"


def adjacency_and_type(name: str) -> tuple[str, int | None]:
    """The inverse of ``typed_name``."""
    adjacency, _, edge_type = name.partition(_MARK)
    return adjacency, int(edge_type) if edge_type else None


@dataclass(frozen=True, eq=False)
class TypedEdges:
    """An edge list on the CPU. Two nodes may be joined by edges of several types.

    Attributes:
        pairs: Sources and targets, of shape ``(2, edges)``.
        types: A number from 0 for each edge.
        weights: A float64 for each edge, with any gradient.
    """

    pairs: Tensor
    types: Tensor
    weights: Tensor

    @classmethod
    def read(
        cls, edge_index: Tensor | None, edge_weight: Tensor | None, edge_type: Tensor, nodes: int
    ) -> TypedEdges:
        """A checked copy of a user's tensors."""
        pairs, weights = copied_edges(edge_index, edge_weight, nodes)
        return cls(pairs, checked_types(edge_type, pairs.shape[1]), weights)

    @classmethod
    def none(cls) -> TypedEdges:
        """The empty list of typed edges."""
        return cls.read(None, None, torch.empty(0), nodes=0)

    def of_type(self, edge_type: int) -> tuple[Tensor, Tensor]:
        """The ``edge_index`` and the ``edge_weight`` of the edges of one type."""
        chosen = self.types == edge_type
        return self.pairs[:, chosen], self.weights[chosen]

    def common_types(self, most: int, least_share: float) -> list[int]:
        """Up to ``most`` types that each have that share of the edges, the commonest first."""
        types, counts = np.unique_counts(self.types.numpy())
        order = np.argsort(-counts, kind="stable")[:most]
        return types[order][counts[order] >= least_share * len(self.types)].tolist()

    def followed_by(self, other: TypedEdges, offset: int) -> TypedEdges:
        """These edges and those of ``other``, whose nodes are numbered from ``offset``."""
        return TypedEdges(
            torch.cat([self.pairs, other.pairs + offset], dim=1),
            torch.cat([self.types, other.types]),
            torch.cat([self.weights, other.weights]),
        )

    def detached(self) -> TypedEdges:
        return replace(self, weights=self.weights.detach())

    def codes(self, nodes: int) -> sp.csr_array:
        """An adjacency whose entries tell, but for coincidence, which types join two nodes."""
        source, target, types = np.unique(np.vstack([self.pairs, self.types]), axis=1)
        return sp.csr_array((np.log(types + np.pi), (target, source)), shape=(nodes, nodes))


def checked_types(edge_type: Tensor, edges: int) -> Tensor:
    """A checked copy of ``edge_type``, as int64 on the CPU."""
    if not isinstance(edge_type, Tensor) or edge_type.shape != (edges,):
        found = f"shape {tuple(edge_type.shape)}" if isinstance(edge_type, Tensor) else "no tensor"
        raise ValueError(
            f"edge_type has {found}, but there are {edges} edges. Give a tensor with one type per "
            "column of edge_index. One-hot types become that with .argmax(1)."
        )
    if edges and (edge_type.is_floating_point() or edge_type.min() < 0):
        raise ValueError(
            f"edge_type holds {edge_type.min().item()!r}. Number the types from 0, as integers."
        )
    return edge_type.to("cpu", torch.int64, copy=True)
