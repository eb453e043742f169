"""Pairs as the rows of a file: their ids, their chances, and the neighbours behind those."""

import json

import numpy as np

from gnn_limits.gp.link_model import LinkModel
from gnn_limits.likelihoods.base import Columns
from gnn_limits.primitives.row_products import row_products

_NAMED = 5  # neighbours
_LOOKED_AT = 200  # of a source's neighbours, for those through which it is linked


def pair_columns(model: LinkModel, pairs: np.ndarray, **figures: np.ndarray) -> Columns:
    """The ids, some ``figures``, the number of shared neighbours, and two lists of ids in JSON.

    ``shared_neighbours`` names the rarest. Without any, as in a bipartite graph, ``linked_through``
    names the source's neighbours that share the most neighbours with the target.
    """
    ids, adjacency = _plain_ids(model), model.known.walks.adjacency
    degrees, counts = (
        model.known.walks.degrees,
        row_products(adjacency, adjacency, pairs).astype(int),
    )

    def neighbours(node: int) -> np.ndarray:
        return adjacency.indices[adjacency.indptr[node] : adjacency.indptr[node + 1]]

    def named(nodes: np.ndarray, order: np.ndarray) -> str:
        chosen = ids[nodes[np.argsort(order, kind="stable")[:_NAMED]]].tolist()
        return json.dumps(chosen, ensure_ascii=False) if chosen else ""

    shared, through = np.full((2, len(counts)), "", object)
    for row, (source, target) in enumerate(pairs.T):
        if counts[row]:
            both = np.intersect1d(neighbours(source), neighbours(target), assume_unique=True)
            shared[row] = named(both, degrees[both])
        else:
            own = (own := neighbours(source)[:_LOOKED_AT])[own != target]
            paths = row_products(adjacency, adjacency, np.stack([own, np.full_like(own, target)]))
            paths -= adjacency[source, target]  # the source itself, if the edge is known
            through[row] = named(own[paths > 0], -paths[paths > 0])
    reasons = {"shared": counts, "shared_neighbours": shared, "linked_through": through}
    return {"source": ids[pairs[0]], "target": ids[pairs[1]]} | figures | reasons


def _plain_ids(model: LinkModel) -> np.ndarray:
    """Each node's id as its file has it, without the name of its side."""
    names = model.names
    if not names.sides:
        return names.nodes
    sides = np.array(names.sides)[model.known.kinds.of_nodes]
    return np.array(
        [own.removeprefix(side) for own, side in zip(names.nodes, sides, strict=True)], object
    )
