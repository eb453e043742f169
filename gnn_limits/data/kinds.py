"""The kinds of example, by name."""

from torch_geometric.data import Data

from gnn_limits.data.examples import Examples, Graphs, Nodes
from gnn_limits.data.linked import Linked
from gnn_limits.data.pairs import Pairs

# By the name that a model file stores. Of those that accept some data, the last is taken.
EXAMPLES: dict[str, type[Examples]] = {
    "node": Nodes,
    "graph": Graphs,
    "linked": Linked,
    "pair": Pairs,
}


def examples_of(data: Data) -> type[Examples]:
    """The kind of example that the labels of ``data`` belong to."""
    return next(kind for kind in reversed(EXAMPLES.values()) if kind.accepts(data))
