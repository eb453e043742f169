"""The ways in which a graph relates its nodes: by each common type of edge, in each direction."""

from collections.abc import Sequence
from typing import NamedTuple

from gnn_limits.graph.adjacency import Topology
from gnn_limits.layers.inputs import Along, Input

_MOST_TYPES, _LEAST_SHARE = 6, 0.01  # of the edges. Rarer types count only among all edges.


class Relation(NamedTuple):
    """``edge_type`` and ``outgoing`` are as in ``Along``. ``words`` is such as "cites edges"."""

    edge_type: int | None
    outgoing: bool
    words: str

    def of(self, source: Input) -> Along:
        """The features that ``source`` derives along the edges of this relation."""
        return Along(source, self.edge_type, self.outgoing)


def relations(topology: Topology, type_names: Sequence[str]) -> list[Relation]:
    """The graph's relations beyond its plain edges: outgoing edges, and the common types."""
    found = [Relation(None, True, "outgoing edges")] if topology.is_directed else []
    typed = topology.typed
    if not typed or len(typed.types.unique()) < 2:
        return found
    for edge_type in typed.common_types(_MOST_TYPES, _LEAST_SHARE):
        name = type_names[edge_type] if edge_type < len(type_names) else f"type {edge_type}"
        if topology.of_type(edge_type).is_directed:
            found.append(Relation(edge_type, False, f"incoming {name} edges"))
            found.append(Relation(edge_type, True, f"outgoing {name} edges"))
        else:
            found.append(Relation(edge_type, False, f"{name} edges"))
    return found
