"""The layers that architectures are made of. Each holds its finite form and its limit rule."""

from gnn_limits.layers.activation import Activation, SkipConcat
from gnn_limits.layers.attention import Attention, SoftmaxAttention
from gnn_limits.layers.base import Layer
from gnn_limits.layers.linear import Aggregate, Dense

__all__ = [
    "Activation",
    "Aggregate",
    "Attention",
    "Dense",
    "Layer",
    "SkipConcat",
    "SoftmaxAttention",
]
