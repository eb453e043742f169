"""The layers that architectures are made of. Each holds its finite form and its limit rule."""

from gnn_limits.layers.activation import Activation, SkipConcat
from gnn_limits.layers.attention import Attention, SoftmaxAttention
from gnn_limits.layers.base import Layer
from gnn_limits.layers.branches import Readout, Sage
from gnn_limits.layers.linear import Aggregate, Dense, Polynomial
from gnn_limits.layers.normalization import LayerNorm

__all__ = [
    "Activation",
    "Aggregate",
    "Attention",
    "Dense",
    "Layer",
    "LayerNorm",
    "Polynomial",
    "Readout",
    "Sage",
    "SkipConcat",
    "SoftmaxAttention",
]
