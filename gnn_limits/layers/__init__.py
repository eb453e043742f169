"""The layers that architectures are made of. Each has a finite form, and lowers its limit."""

from gnn_limits.layers.activation import Activation
from gnn_limits.layers.attention import Attention, SoftmaxAttention
from gnn_limits.layers.base import Layer
from gnn_limits.layers.branches import Composite, Parallel
from gnn_limits.layers.linear import Aggregate, Dense, Polynomial, Scale
from gnn_limits.layers.normalization import LayerNorm
from gnn_limits.layers.shorthands import Readout, Sage, SkipConcat

__all__ = [
    "Activation",
    "Aggregate",
    "Attention",
    "Composite",
    "Dense",
    "Layer",
    "LayerNorm",
    "Parallel",
    "Polynomial",
    "Readout",
    "Sage",
    "Scale",
    "SkipConcat",
    "SoftmaxAttention",
]
