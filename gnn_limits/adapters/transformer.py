"""Graph kernels for scikit-learn."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from gnn_limits.graph.joining import Graphs, listed
from gnn_limits.models.architecture import Architecture
from gnn_limits.primitives.covariance import unit_diagonal

_CORRELATED = 0.4


class GraphKernelTransformer(TransformerMixin, BaseEstimator):
    """Turns a list of graphs into their kernel with the fitted ones, for ``kernel="precomputed"``.

    Args:
        architecture: An architecture that has a limit.
        kind: ``"nngp"`` or ``"ntk"``.
        pooling: ``"sum"`` or ``"mean"``.
        normalize: Scale the kernel to 1 between each graph and itself, which suits an SVM's ``C``.
            It hides a graph's size, so ``fit`` warns if a real target follows that.
        featureless: As for ``Architecture.graph_kernels``.

    Example:
        >>> graphs = [data.subgraph(torch.arange(size)) for size in (5, 10, 20)]
        >>> gl.GraphKernelTransformer(gl.GIN()).fit(graphs).transform(graphs[:2]).shape
        (2, 3)
    """

    def __init__(
        self,
        architecture: Architecture,
        kind: str = "ntk",
        pooling: str = "sum",
        normalize: bool = True,
        featureless: str = "degree",
    ) -> None:
        self.architecture, self.kind, self.pooling = architecture, kind, pooling
        self.normalize, self.featureless = normalize, featureless

    def _kernel(self, graphs: Graphs, others: Graphs | None = None, diag: bool = False) -> Tensor:
        options: dict[str, Any] = {"kind": self.kind, "featureless": self.featureless, "diag": diag}
        kernels = self.architecture.graph_kernels(graphs, others, self.pooling, **options)
        return getattr(kernels, self.kind).cpu()

    def fit(self, X: Graphs, y: object = None) -> "GraphKernelTransformer":
        """Keep the graphs ``X``, which become the columns."""
        self.graphs_ = [graph.clone() for graph in listed(X, "X")]
        self.variances_ = self._kernel(self.graphs_, diag=True)
        if self.normalize and _follows_size(y, [graph.num_nodes for graph in self.graphs_]):
            warnings.warn(
                "The target follows the size of the graphs, which normalize=True hides. Try "
                "normalize=False, or GraphGP, which learns whether to normalise.",
                stacklevel=2,
            )
        return self

    def transform(self, X: Graphs) -> np.ndarray:
        """The kernel of shape ``(graphs in X, fitted graphs)``."""
        check_is_fitted(self)
        kernel = self._kernel(graphs := listed(X, "X"), self.graphs_)
        if self.normalize:
            kernel = unit_diagonal(kernel, self._kernel(graphs, diag=True), self.variances_)
        return kernel.numpy()

    def fit_transform(self, X: Graphs, y: object = None) -> np.ndarray:
        """Half the work of ``fit`` and ``transform``, because the matrix is symmetric."""
        kernel = self._kernel(self.fit(X, y).graphs_)
        return (unit_diagonal(kernel) if self.normalize else kernel).numpy()


def _follows_size(y: object, sizes: list[int]) -> bool:
    """Whether ``y`` is a real target that is correlated with these sizes."""
    values = np.asarray(y).ravel()
    if values.dtype.kind != "f" or len(values) != len(sizes) or len(set(values)) < 3:
        return False
    return len(set(sizes)) > 1 and bool(abs(np.corrcoef(values, sizes)[0, 1]) > _CORRELATED)
