"""What the graphs of a set hold: whether two are the same, and what one has that others lack."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from gnn_limits.graph.changes import Changes
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.graph.likeness import row_hashes, scrambled, stretch_sums
from gnn_limits.runtime.text import listing
from gnn_limits.schema.schema import Names

_HOPS = 8


def graph_hashes(graphs: GraphSet) -> np.ndarray:
    """A uint64 for each graph, whatever the order of its nodes: a Weisfeiler-Lehman hash."""
    topology = graphs.union.topology
    colours = row_hashes(graphs.union.features.as_matrix(), rounds=3)
    edges = topology.weights
    if topology.typed:
        edges = edges + topology.typed.codes(len(topology))
    kinds = scrambled(edges.data.astype(np.float32).view(np.uint32).astype(np.uint64))
    for _ in range(_HOPS):
        heard = stretch_sums(scrambled(colours[edges.indices] ^ kinds), edges.indptr)
        colours = scrambled(colours + heard)
    return stretch_sums(colours, graphs.starts)


@dataclass(frozen=True)
class SetChanges(Changes):
    """Those of a set, whose graphs take the place of nodes that no edges join."""

    @classmethod
    def between_sets(cls, earlier: GraphSet, later: GraphSet, places: np.ndarray) -> Self:
        """The two sets' features must mean the same."""
        stays = places >= 0
        changed = graph_hashes(earlier)[stays] != graph_hashes(later)[places[stays]]
        return cls(places, len(later) - int(stays.sum()), 0, 0, 0, 0, int(changed.sum()))

    @property
    def is_same_graph(self) -> bool:
        """Whether most of the earlier graphs are still there, under their ids."""
        return bool(super().is_same_graph)

    def counts(self) -> dict[str, int]:
        return {
            "new graphs": self.new_nodes,
            "removed graphs": int((self.places < 0).sum()),
            "changed graphs": self.changed_nodes,
        }


def unseen(graphs: GraphSet, train: np.ndarray, ids: np.ndarray, names: Names) -> list[list[str]]:
    """For each of the graphs ``ids``, its features and edge types that none of ``train`` has."""
    owners, typed = graphs.owners, graphs.union.topology.typed
    entries = graphs.union.features.stored_sparse()[: len(owners)]
    nodes, columns = entries.nonzero()
    holders, width = owners[nodes], entries.shape[1]
    if typed:  # the types follow the features
        holders = np.append(holders, owners[typed.pairs[0].numpy()])
        columns = np.append(columns, width + typed.types.numpy())
    is_unseen = ~np.isin(columns, columns[np.isin(holders, train)])
    places = holders[is_unseen], columns[is_unseen]
    found = sp.coo_array((is_unseen[is_unseen], places), (len(graphs), columns.max(initial=0) + 1))

    def name(column: int) -> str:
        if column < width:
            return names.features[column] if column < len(names.features) else f"feature {column}"
        return f"edge type {dict(enumerate(names.edge_types)).get(column - width, column - width)}"

    return [list(map(name, row)) for row in found.tocsr()[ids].tolil().rows]


def unseen_in_words(found: list[list[str]]) -> str:
    """Two sentences on what ``unseen`` found, or nothing."""
    if not (count := sum(map(bool, found))):
        return ""
    what = listing(list(dict.fromkeys(name for each in found for name in each)))
    return (
        f"No training graph has {what}. That is in {count:,} of the predicted graphs, which may be "
        "further off than their uncertainty says."
    )
