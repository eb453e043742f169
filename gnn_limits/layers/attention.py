"""Graph attention: GAT* with an elementwise score, and GAT with a softmax."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gnn_limits.graph.adjacency import ADJACENCIES
from gnn_limits.layers.activation import Activation, ActivationLike
from gnn_limits.layers.attention_limit import AttentionRule
from gnn_limits.layers.base import Build, Hidden, Layer
from gnn_limits.layers.dropout import Dropout
from gnn_limits.layers.linear import Linear
from gnn_limits.layers.signal import NoLimit, Signal
from gnn_limits.primitives.edges import edge_sum
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.runtime.checks import check_choice, check_number


@dataclass(frozen=True)
class _Heads(Layer):
    """What the two kinds of attention have in common."""

    weight_var: float = 1.0
    bias_var: float = 0.0
    attention_var: float = 1.0
    adjacency: str = "self_loops"
    activation: ActivationLike = "identity"

    def __post_init__(self) -> None:
        for name in ("weight_var", "bias_var", "attention_var"):
            check_number(name, getattr(self, name))
        check_choice("adjacency", self.adjacency, ADJACENCIES)
        object.__setattr__(self, "activation", self.score)

    @property
    def has_weights(self) -> bool:
        return True

    @property
    def operator(self) -> str:
        return self.adjacency

    @property
    def score(self) -> Activation:
        return Activation.of(self.activation)


@dataclass(frozen=True)
class Attention(_Heads):
    """The attention layer of GAT*.

    Each head scores the edge ``(i, s)`` by ``A_is σ(√(c / 2d) (c₁ᵀ H_i + c₂ᵀ H_s))`` and sums its
    own dense map of ``H_s`` with these scores. The limit needs both width and heads to grow.
    The layer is Definition 3.3 of Cobanoglu 2023, and ``docs/formulas.md`` has its rule.

    Args:
        weight_var: Variance ``w`` of the dense maps' weights.
        bias_var: Variance ``b`` of their biases.
        attention_var: Variance ``c`` of the scoring vectors.
        adjacency: The name of ``A``.
        activation: σ. The identity costs a few aggregations, any other a visit to each edge pair.
        tied: Score by ``σ(√(c / d) c₁ᵀ (H_i + H_s))`` instead.

    Example:
        >>> gl.Architecture([Dense(), Activation(), Attention(tied=True)]).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    tied: bool = False

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        heads = ElementwiseHeads(self, in_channels, width, build)
        return heads, heads.out_channels

    def lower(self, signal: Signal) -> Signal:
        score = None if self.score.is_identity else self.score.nonlinearity
        rule = AttentionRule(self.weight_var, self.bias_var, self.attention_var, self.tied, score)
        return signal.edge_pairs(rule, self.adjacency)


@dataclass(frozen=True)
class SoftmaxAttention(_Heads):
    """The attention layer of GAT, which has a finite form only.

    The arguments are those of ``Attention``. Scores pass through a softmax over each node's
    neighbours and are then multiplied by ``A_is``. The bias comes last, as in PyG's ``GATConv``.

    Args:
        untied_weights: Score the layer's input, where GAT scores each head's dense map of it.

    Example:
        >>> net = gl.Architecture([SoftmaxAttention()]).network(34, 4)
        >>> net(data.x, data.edge_index).shape
        torch.Size([34, 4])
    """

    activation: ActivationLike = "leaky_relu"
    untied_weights: bool = False

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        heads = SoftmaxHeads(self, in_channels, width, build)
        return heads, heads.out_channels

    def lower(self, signal: Signal) -> Signal:
        raise NoLimit("A softmax couples all of a node's scores. Use GATStar for an exact kernel.")


class _HeadsModule(nn.Module):
    def __init__(self, layer: _Heads, width: int, build: Build) -> None:
        super().__init__()
        self.score = layer.score.nonlinearity
        self.dropout = Dropout(build.dropout)
        self.heads, self.concat = build.heads_here, build.concat
        self.out_channels = width * self.heads if build.concat else width
        self.divisor = math.sqrt(self.heads)

    def gather(self, scores: Tensor, values: Tensor, edges: tuple[Tensor, ...], n: int) -> Tensor:
        """Sum ``values`` (nodes, heads, width) along edges with ``scores`` (edges, heads)."""
        target, source, weight = edges
        scores = self.dropout(scores * weight[:, None])
        heads = edge_sum(scores, values, target, source, n)
        return heads.flatten(1) if self.concat else heads.sum(1) / self.divisor


class ElementwiseHeads(_HeadsModule):
    def __init__(self, layer: Attention, in_channels: int, width: int, build: Build) -> None:
        super().__init__(layer, width, build)
        vectors = 1 if layer.tied else 2
        heads = self.heads
        self.values = Linear(in_channels, heads * width, build, layer.weight_var, layer.bias_var)
        self.ends = Linear(in_channels, vectors * heads, build, layer.attention_var / vectors, None)

    def forward(self, hidden: Hidden, adjacency: Sparse) -> Tensor:
        values = self.values(hidden).unflatten(1, (self.heads, -1))
        ends = self.ends(hidden).unflatten(1, (-1, self.heads))
        target, source, _ = edges = adjacency.entries(values)
        scores = self.score(
            ends[:, 0].index_select(0, target) + ends[:, -1].index_select(0, source)
        )
        return self.gather(scores, values, edges, adjacency.shape[0])


class SoftmaxHeads(_HeadsModule):
    def __init__(self, layer: SoftmaxAttention, in_channels: int, width: int, build: Build) -> None:
        super().__init__(layer, width, build)
        heads, score_var = self.heads, layer.attention_var / 2
        self.untied = layer.untied_weights
        if build.parameterization == "standard":
            self.divisor = heads  # the mean, as in PyG
        self.values = Linear(in_channels, heads * width, build, layer.weight_var, None)
        self.ends = Linear(in_channels if self.untied else width, 2 * heads, build, score_var, None)
        self.bias_scale = 1.0 if self.values.standard else build.richness * layer.bias_var**0.5
        start = torch.zeros if self.values.standard else torch.randn
        biased = build.bias and self.bias_scale > 0
        self.bias = nn.Parameter(start(self.out_channels) / build.richness) if biased else None

    def forward(self, hidden: Hidden, adjacency: Sparse) -> Tensor:
        from torch_geometric.utils import softmax

        values = self.values(hidden).unflatten(1, (self.heads, -1))
        if self.untied:
            ends = self.ends(hidden).unflatten(1, (2, self.heads))
        else:
            vectors = self.ends.weight.unflatten(0, (2, self.heads)) * self.ends.weight_scale
            ends = torch.einsum("nhw,ehw->neh", values, vectors)
        target, source, weight = edges = adjacency.entries(values)
        scores = self.score(ends[:, 0].index_select(0, target) + ends[:, 1].index_select(0, source))
        if adjacency.is_learnt:  # it has kept its zeros, which are no edges
            scores = scores.masked_fill(weight[:, None] == 0, torch.finfo(scores.dtype).min)
        n = adjacency.shape[0]
        out = self.gather(softmax(scores, target, num_nodes=n), values, edges, n)
        return out if self.bias is None else out + self.bias_scale * self.bias
