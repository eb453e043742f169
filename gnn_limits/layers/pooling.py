"""Global pooling inside a network, as a traced PyG model may have it."""

from dataclasses import dataclass, replace

from torch import nn

from gnn_limits.graph.graph_set import POOLINGS
from gnn_limits.graph.operators import AdjacencyPolynomial
from gnn_limits.layers.base import Build, Layer
from gnn_limits.layers.linear import Propagate
from gnn_limits.layers.signal import Signal
from gnn_limits.runtime.checks import check_choice


@dataclass(frozen=True)
class GlobalPool(Layer):
    """The sum or the mean over each graph's nodes.

    Each graph is given a readout node, to which all its nodes send. Pooling is then one more
    aggregation, and the network's outputs are those at the readout nodes.
    """

    pooling: str = "sum"

    def __post_init__(self) -> None:
        check_choice("pooling", self.pooling, POOLINGS)

    @property
    def operator(self) -> str:
        return "unweighted_mean" if self.pooling == "mean" else "unweighted_raw"

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return Propagate(), in_channels

    def lower(self, signal: Signal) -> Signal:
        pooled = signal.aggregated(AdjacencyPolynomial.adjacency(self.operator))
        return replace(pooled, is_pooled=True)
