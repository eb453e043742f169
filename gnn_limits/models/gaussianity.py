"""Where the exact rules, which take weights as Gaussian, are far from a traced model's limit."""

import warnings
from dataclasses import replace

import numpy as np

from gnn_limits.graph.features import Features
from gnn_limits.layers.activation import Activation
from gnn_limits.layers.sequence import LayerSequence, walk
from gnn_limits.layers.wiring import StandardDense
from gnn_limits.primitives.sparse import Sparse

_FEWEST_TERMS = 2.0  # of a sum of uniform weights, from which on it is near enough to a Gaussian
_ROWS = 1000  # that are looked at


def warn_unless_gaussian(layers: LayerSequence, features: Features) -> None:
    """A first layer sums over the features, so no width makes its outputs more Gaussian."""
    parts = [part for _, part in walk(layers.for_features(features.width))]
    is_uniform = any(isinstance(part, StandardDense) and part.is_uniform for part in parts)
    if not (is_uniform and any(isinstance(part, Activation) for part in parts)):
        return
    x, some = features.x, slice(None, None, 1 + features.x.shape[0] // _ROWS)
    rows = x.csr[some] if isinstance(x, Sparse) else replace(features, x=x[some]).stored_sparse()
    squares = rows.power(2)
    terms = squares.sum(1) ** 2 / squares.power(2).sum(1).clip(np.finfo(float).tiny)
    if 0 < np.median(terms) < _FEWEST_TERMS:
        warnings.warn(
            "Most nodes have about one feature that counts, and the model's first weights are "
            "uniform. These kernels take them as Gaussian, and may be 10% from the model's own. "
            "from_pyg(model, sample=True) gives those.",
            stacklevel=3,
        )
