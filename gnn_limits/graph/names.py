"""What a user calls the nodes and the classes of a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gnn_limits.graph.task import labels_graphs


@dataclass(frozen=True, repr=False, eq=False)
class Names:
    """One object, so that PyG takes none of its lists for an attribute of the edges.

    Attributes:
        nodes: The id of each node.
        classes: The name of each class. Empty for regression.
        features: The names of the first columns of ``x``, which came from the node table.
    """

    nodes: np.ndarray
    classes: Sequence[str] = ()
    features: Sequence[str] = ()

    def __repr__(self) -> str:
        return f"Names(nodes={len(self.nodes)}, classes={len(self.classes)})"

    @classmethod
    def of(cls, data: Any) -> "Names":
        """Those of a graph from ``read_graph``. Any other has numbers."""
        count = data.num_graphs if labels_graphs(data) else data.num_nodes
        names = getattr(data, "names", None)
        return names if isinstance(names, Names) else cls(np.arange(count))

    def class_names(self, count: int) -> list[str]:
        return list(self.classes[:count]) or list(map(str, range(count)))
