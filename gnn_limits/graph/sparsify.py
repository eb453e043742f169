"""Graph transforms that keep a sample of the edges."""

import math

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from gnn_limits.graph.edge_lists import edge_matrix
from gnn_limits.graph.laplacian import Laplacian
from gnn_limits.graph.pyg import with_edge_index
from gnn_limits.runtime.checks import check_count

_KEPT = "edge_attr", "edge_type", "node_type", "pos"  # they go on with the nodes and edges
_EXACT_UP_TO = 3500  # nodes


class EffectiveResistance(BaseTransform):
    """Spielman and Srivastava's sparsifier of an undirected graph.

    It keeps ``keep`` of the edges, drawn without replacement with chances in proportion to weight
    times effective resistance, as far as a chance can grow. Self-loops stay. The result has
    ``spectral_error``: the largest relative change of ``xᵀ L x`` over all ``x``, as measured. It is
    at least 1 if a component fell apart.

    Args:
        keep: The share of the edges to keep, above 0 and at most 1.
        seed: For the sample, and for the projection on large graphs.
        reweight: Divide each kept weight by its chance, so that the Laplacian is right on average.
            Otherwise every weight becomes 1.
        connected: Always keep a spanning tree of each component.
        exact: Whether resistances are exact, or from a random projection. By default they are
            exact up to 3,500 nodes.

    Example:
        >>> data.num_edges, gl.EffectiveResistance(keep=0.5)(data).num_edges
        (156, 78)
    """

    def __init__(
        self,
        keep: float = 0.1,
        seed: int = 0,
        *,
        reweight: bool = True,
        connected: bool = False,
        exact: bool | None = None,
    ) -> None:
        if isinstance(keep, bool) or not isinstance(keep, int | float) or not 0 < keep <= 1:
            raise ValueError(
                f"keep is the share of edges to keep: above 0 and at most 1, such as 0.1, not "
                f"{keep!r}."
            )
        check_count("seed", seed, minimum=0)
        self.keep, self.seed, self.reweight = keep, seed, reweight
        self.connected, self.exact = connected, exact

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({arguments})"

    def resistances(self, data: Data) -> Tensor:
        """The effective resistance across each column of ``data.edge_index``.

        It is 0 for a self-loop, and for an edge of weight 0, which counts as absent.
        """
        data = with_edge_index(data, _KEPT)
        laplacian = Laplacian(_undirected(data))
        values = self._resistances(laplacian) if laplacian.edges.nnz else np.empty(0)
        return _by_column(data, laplacian.edges, values)

    def _resistances(self, laplacian: Laplacian) -> np.ndarray:
        if self.exact or (self.exact is None and laplacian.edges.shape[0] <= _EXACT_UP_TO):
            return laplacian.exact_resistances()
        return laplacian.projected_resistances(np.random.default_rng([self.seed, 0]))

    def _importance(self, laplacian: Laplacian) -> np.ndarray:
        return (laplacian.weights * self._resistances(laplacian)).clip(1e-12, 1)

    def forward(self, data: Data) -> Data:
        data = with_edge_index(data, _KEPT)
        laplacian = Laplacian(edges := _undirected(data))
        count = min(max(round(self.keep * edges.nnz), 1), edges.nnz)
        if self.connected and count < (least := edges.shape[0] - laplacian.components):
            raise ValueError(
                f"keep={self.keep} leaves {count:,} edges, but keeping the graph connected takes "
                f"{least:,}. Raise keep to {math.ceil(1000 * least / edges.nnz) / 1000}, or let "
                "the graph fall apart."
            )
        weights = edges.data
        if count < edges.nnz:
            rng = np.random.default_rng([self.seed, 1])
            importance = self._importance(laplacian)
            certain = _forest(edges, importance, rng) if self.connected else edges.data < 0
            chances = np.ones(edges.nnz)
            chances[~certain] = _chances(importance[~certain], count - certain.sum())
            weights = np.divide(weights, chances, np.zeros(edges.nnz), where=_drawn(chances, rng))
        weights = weights if self.reweight else (weights > 0).astype(float)

        source, target = data.edge_index
        given = torch.ones_like(source) if data.edge_weight is None else data.edge_weight
        given = given if given.is_floating_point() else given.float()
        loops = given if self.reweight else given.sign()
        new = torch.where(source == target, loops, _by_column(data, edges, weights).to(loops))
        data = data.edge_subgraph(new > 0)
        data.edge_weight = new[new > 0]
        data.spectral_error = laplacian.spectral_error(weights)
        return data


class UniformSample(EffectiveResistance):
    """The control: the same transform with an equal chance for every edge."""

    def _importance(self, laplacian: Laplacian) -> np.ndarray:
        return np.ones(laplacian.edges.nnz)


SPARSIFIERS = {"resistance": EffectiveResistance, "uniform": UniformSample}


def sparsified(data: Data, transform: EffectiveResistance) -> Data:
    """The graph, or each graph of a ``Batch``, transformed. Its ``summary`` says what was kept."""
    before = data.num_edges
    if isinstance(data, Batch):
        data = Batch.from_data_list(list(map(transform, data.to_data_list())))
    else:
        data = transform(data)
    data.summary = (
        f"{data.get('summary', '')}\nSparsified: {data.num_edges // 2:,} of {before // 2:,} edges "
        f"kept, with a spectral error of {torch.as_tensor(data.spectral_error).max():.2f}"
    ).lstrip()
    return data


def _undirected(data: Data) -> sp.coo_array:
    """Each edge once, without self-loops."""
    if data.edge_index is None:
        raise ValueError("There is no edge_index to sparsify. Pass a PyG Data that has one.")
    matrix = edge_matrix(data.edge_index, data.edge_weight, data.num_nodes)
    if data.edge_weight is not None and len(negative := (data.edge_weight < 0).nonzero()):
        raise ValueError(
            f"Edge {int(negative[0])} has weight {float(data.edge_weight[negative[0]]):g}, but a "
            "resistance needs weights of at least 0. Remove the negative weights."
        )
    target, source = (abs(matrix - matrix.T) > 1e-6 * abs(matrix)).nonzero()
    if len(source):
        raise ValueError(
            f"The graph is directed: nodes {source[0]} and {target[0]} are not joined alike in "
            "both directions. Effective resistance needs an undirected graph: apply PyG's "
            "ToUndirected first, or leave out --directed."
        )
    upper = sp.triu(matrix, 1, format="csr")
    upper.eliminate_zeros()
    return upper.tocoo()


def _by_column(data: Data, edges: sp.coo_array, values: np.ndarray) -> Tensor:
    """One value per undirected edge, looked up for each column of ``edge_index``."""
    low, high = np.sort(data.edge_index.cpu().numpy(), axis=0)
    found = sp.csr_array((values, edges.coords), edges.shape)[low, high] if len(low) else values
    return torch.from_numpy(found).to(data.edge_index.device)


def _forest(edges: sp.coo_array, importance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which edges form a random spanning forest that favours the important ones."""
    order = np.argsort(rng.exponential(size=edges.nnz) / importance)
    ranks = sp.csr_array((np.argsort(order) + 1.0, edges.coords), edges.shape)
    return np.isin(np.arange(edges.nnz), order[minimum_spanning_tree(ranks).data.astype(int) - 1])


def _chances(importance: np.ndarray, count: int) -> np.ndarray:
    """``min(1, c · importance)``, with the ``c`` that makes them sum to ``count``."""
    falling = np.sort(importance)[::-1]
    # Entry k is c if the k most important edges are certain.
    scales = (count - np.arange(len(falling))) / np.cumsum(falling[::-1])[::-1]
    return np.minimum(scales[np.argmax(scales * falling <= 1)] * importance, 1)


def _drawn(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematic sampling in a random order: each edge has its chance, and the count is fixed."""
    order, drawn = rng.permutation(len(chances)), np.empty(len(chances), bool)
    drawn[order] = np.diff(np.floor(rng.random() + np.cumsum(chances[order])), prepend=0) > 0
    return drawn | (chances == 1)
