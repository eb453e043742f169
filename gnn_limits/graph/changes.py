"""How a graph differs from an earlier one, and whether it is still that graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch

from gnn_limits.graph.graph import Graph
from gnn_limits.primitives.sparse import Sparse

_ROUNDING = 1e-5  # of a float32 feature that was scaled one way, and then another
_MOST, _HARDLY_ANY = 0.5, 0.1


@dataclass(frozen=True)
class Changes:
    """Counts of nodes, and of the pairs of nodes that an edge joins in either direction.

    Attributes:
        places: Where each earlier node is now, or -1.
        kept_edges: Earlier pairs that are still joined.
        cut_edges: Earlier pairs that are not, although both of their nodes are still there.
        changed_edges: Those of ``kept_edges`` that have another weight, direction or type.
        changed_nodes: Earlier nodes that have other features now.
    """

    places: np.ndarray
    new_nodes: int
    new_edges: int
    kept_edges: int
    cut_edges: int
    changed_edges: int
    changed_nodes: int

    @classmethod
    def between(cls, earlier: Graph, later: Graph, places: np.ndarray) -> Self:
        """The two graphs' features must mean the same."""
        old = np.flatnonzero(places >= 0)
        new = places[old]
        before, after = earlier.topology.weights[old][:, old], later.topology.weights[new][:, new]
        joined_before, changed = _pairs(before), _pairs(before - after)
        if (ours := earlier.topology.typed) and (theirs := later.topology.typed):
            types_before, types_after = ours.codes(len(earlier)), theirs.codes(len(later))
            changed += _pairs(types_before[old][:, old] - types_after[new][:, new])
        kept = joined_before.multiply(_pairs(after))
        return cls(
            places,
            new_nodes=len(later) - len(new),
            new_edges=_pairs(later.topology.weights).nnz - kept.nnz,
            kept_edges=kept.nnz,
            cut_edges=joined_before.nnz - kept.nnz,
            changed_edges=kept.multiply(changed).nnz,
            changed_nodes=_changed_rows(earlier, old, later, new),
        )

    @property
    def is_same_graph(self) -> bool | None:
        """Whether equal ids mean the same node, or ``None`` if the evidence is mixed.

        Two unrelated graphs often both number their nodes from 0, so ids alone tell little.
        """
        if not (shared := int((self.places >= 0).sum())):
            return False
        earlier_edges = self.kept_edges + self.cut_edges
        features = 1 - self.changed_nodes / shared
        edges = self.kept_edges / earlier_edges if earlier_edges else features
        if min(edges, features, shared / len(self.places)) >= _MOST:
            return True
        is_other = min(edges, features) <= _HARDLY_ANY and max(edges, features) < _MOST
        return False if is_other else None

    def counts(self) -> dict[str, int]:
        """Each kind of change in words, with its number."""
        return {
            "new nodes": self.new_nodes,
            "removed nodes": int((self.places < 0).sum()),
            "nodes with other features": self.changed_nodes,
            "new edges": self.new_edges,
            "removed edges": self.cut_edges,
            "changed edges": self.changed_edges,
        }


def _pairs(weights: sp.csr_array) -> sp.csr_array:
    """True in the upper triangle wherever there is an edge either way."""
    joined = weights != 0
    return sp.triu(joined + joined.T, format="csr")


def _changed_rows(earlier: Graph, old: np.ndarray, later: Graph, new: np.ndarray) -> int:
    before, after = earlier.features, later.features
    if isinstance(before.x, Sparse) or isinstance(after.x, Sparse):
        rows = before.stored_sparse()[old]
        distances, sizes = abs(rows - after.stored_sparse()[new]).sum(1), abs(rows).sum(1)
    else:
        table = before.x.detach()[old]
        pair = torch.stack([(table - after.x.detach()[new]).norm(1, 1), table.norm(1, 1)])
        distances, sizes = pair.cpu().numpy()
    return int((distances > _ROUNDING * (sizes + sizes.sum() / max(len(sizes), 1))).sum())
