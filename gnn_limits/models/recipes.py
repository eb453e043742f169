"""The named architectures. ``depth`` counts the layers with weights, and an MLP as one."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from gnn_limits.layers import (
    Activation,
    Aggregate,
    Attention,
    Dense,
    Layer,
    Parallel,
    Polynomial,
    Readout,
    Sage,
    SkipConcat,
    SoftmaxAttention,
)
from gnn_limits.layers.activation import ActivationLike
from gnn_limits.models.architecture import Architecture
from gnn_limits.runtime.checks import check_choice, check_depth


def from_options(recipe: type[Any], options: dict[str, Any]) -> Architecture:
    """The recipe with those of ``options`` that it has."""
    known = {option.name for option in fields(recipe)}
    return recipe(**{name: value for name, value in options.items() if name in known})


def _stack(
    depth: int, block: Sequence[Layer], between: Layer, first: Sequence[Layer] | None = None
) -> list[Layer]:
    check_depth("depth", depth)
    return [*(first or block), *[between, *block] * (depth - 1)]


@dataclass(frozen=True)
class FCN(Architecture):
    """A fully connected network, which reads each node's features and ignores the edges.

    Args:
        depth: Number of layers with weights.
        activation: A name, a ``layers.Activation`` or an elementwise function.
        weight_var: Variance of the weights.
        bias_var: Variance of the biases.

    Example:
        >>> gl.FCN(depth=3, activation="erf").kernels(data).nngp.shape
        torch.Size([34, 34])
    """

    depth: int = 2
    activation: ActivationLike = "relu"
    weight_var: float = 1.0
    bias_var: float = 0.0

    def __post_init__(self) -> None:
        dense = Dense(self.weight_var, self.bias_var)
        self._freeze(_stack(self.depth, [dense], Activation.of(self.activation)))


@dataclass(frozen=True)
class GCN(Architecture):
    """A graph convolutional network (Kipf and Welling 2017): ``A σ(H) W + β`` in each layer.

    Args:
        depth: Number of layers with weights.
        activation: A name, a ``layers.Activation`` or an elementwise function.
        weight_var: Variance of the weights.
        bias_var: Variance of the biases.
        adjacency: sym, row, col, mean, self_loops, raw, laplacian, normalized_laplacian, identity.
        bias_position: ``"after"`` the aggregation as in PyG, ``A H W + b``, or ``"before"`` it.

    Example:
        >>> gl.GCN(adjacency="row", bias_var=0.1).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    depth: int = 2
    activation: ActivationLike = "relu"
    weight_var: float = 1.0
    bias_var: float = 0.0
    adjacency: str = "sym"
    bias_position: str = "after"

    def __post_init__(self) -> None:
        check_choice("bias_position", self.bias_position, ("after", "before"))
        block = [Aggregate(self.adjacency), Dense(self.weight_var, self.bias_var)]
        if self.bias_position == "before":
            block.reverse()
        self._freeze(self._stacked(block))

    def _stacked(self, convolution: list[Layer]) -> list[Layer]:
        return _stack(self.depth, convolution, Activation.of(self.activation))


@dataclass(frozen=True)
class SkipGNN(GCN):
    """A GCN whose hidden layers pass on ``[σ(H), H]`` (Cobanoglu 2023).

    It takes the arguments of ``GCN``.

    Example:
        >>> gl.SkipGNN(depth=4).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    depth: int = 3

    def _stacked(self, convolution: list[Layer]) -> list[Layer]:
        return _stack(self.depth, convolution, SkipConcat(self.activation))


@dataclass(frozen=True)
class ResGCN(GCN):
    """A GCN with a residual connection around each layer but the first and the last.

    Args:
        depth: Number of layers with weights. Up to 2, it is a ``GCN``.
        activation: A name, a ``layers.Activation`` or an elementwise function.
        weight_var: Variance of the weights.
        bias_var: Variance of the biases.
        adjacency: The name of ``A``, as for ``GCN``.
        bias_position: ``"after"`` the aggregation as in PyG, ``A H W + b``, or ``"before"`` it.
        residual: Add ``"before"`` the activation, ``H + A σ(H) W``, or ``"after"`` it,
            ``H + σ(A H W)``.

    Example:
        >>> gl.ResGCN(depth=6, residual="after").kernels(data, diag=True).ntk.shape
        torch.Size([34])
    """

    depth: int = 4
    residual: str = "before"

    def _stacked(self, convolution: list[Layer]) -> list[Layer]:
        check_choice("residual", self.residual, ("before", "after"))
        check_depth("depth", self.depth)
        activation, blocks = Activation.of(self.activation), self.depth - 2
        if self.residual == "before":
            hidden = [*[Parallel([[], [activation, *convolution]])] * blocks, activation]
        else:
            hidden = [activation, *[Parallel([[], [*convolution, activation]])] * blocks]
        return [*convolution, *hidden, *convolution] if self.depth > 1 else convolution


@dataclass(frozen=True)
class GATStar(Architecture):
    """Graph attention with an elementwise function in place of the softmax, so that it has a limit.

    It is Definition 3.3 of Cobanoglu 2023.

    Args:
        depth: Number of layers with weights.
        activation: The activation between layers.
        weight_var: Variance of the weights.
        bias_var: Variance of the biases, which are added before the attention.
        attention_activation: The function applied to attention scores.
        attention_var: Variance of the scoring vectors.
        tied_attention: Score both ends of an edge with the same vector.
        first_layer: ``"dense"`` or ``"attention"``. All later layers are attention.
        adjacency: The adjacency that multiplies the scores.

    Example:
        >>> gl.GATStar(attention_activation="erf").kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    depth: int = 2
    activation: ActivationLike = "leaky_relu"
    weight_var: float = 1.0
    bias_var: float = 0.0
    attention_activation: ActivationLike = "identity"
    attention_var: float = 1.0
    tied_attention: bool = False
    first_layer: str = "dense"
    adjacency: str = "self_loops"

    def __post_init__(self) -> None:
        check_choice("first_layer", self.first_layer, ("dense", "attention"))
        variances = self.weight_var, self.bias_var, self.attention_var
        layer = Attention(
            *variances, self.adjacency, self.attention_activation, self.tied_attention
        )
        first = Dense(self.weight_var, self.bias_var) if self.first_layer == "dense" else layer
        self._freeze(_stack(self.depth, [layer], Activation.of(self.activation), [first]))


@dataclass(frozen=True)
class GAT(Architecture):
    """Graph attention with a softmax (Veličković et al. 2018). It has no closed-form kernels.

    Args:
        depth: Number of attention layers.
        activation: The activation between layers.
        weight_var: Variance of the weights.
        bias_var: Variance of the biases, which are added after the attention.
        attention_activation: The function applied to scores before the softmax.
        attention_var: Variance of the scoring vectors.
        untied_weights: Score each layer's input, not each head's dense map of it.
        adjacency: The adjacency that multiplies the softmax.

    Example:
        >>> gl.GAT().network(34, 4, width=8, heads=2)(data.x, data.edge_index).shape
        torch.Size([34, 4])
    """

    depth: int = 2
    activation: ActivationLike = "leaky_relu"
    weight_var: float = 1.0
    bias_var: float = 0.0
    attention_activation: ActivationLike = "leaky_relu"
    attention_var: float = 1.0
    untied_weights: bool = False
    adjacency: str = "self_loops"

    def __post_init__(self) -> None:
        variances = self.weight_var, self.bias_var, self.attention_var
        layer = SoftmaxAttention(
            *variances, self.adjacency, self.attention_activation, self.untied_weights
        )
        self._freeze(_stack(self.depth, [layer], Activation.of(self.activation)))


@dataclass(frozen=True)
class GIN(Architecture):
    """A graph isomorphism network: blocks of an aggregation and an MLP, then a dense readout.

    Its pooled NTK is Du et al.'s GNTK up to a constant factor, with ``depth`` for their number of
    layers. Their degree scaling is ``adjacency="row"``.

    Args:
        depth: Number of blocks, plus one for the readout.
        activation: A name, a ``layers.Activation`` or an elementwise function.
        weight_var: Variance of the weights.
        bias_var: Variance of the biases.
        mlp_depth: Dense layers in each block, each followed by the activation.
        jumping_knowledge: Add a readout of the input and of every block, not only of the last.
        adjacency: By default the sum over a node and its neighbours.

    Example:
        >>> gl.GIN(depth=3).graph_kernels([data, data]).ntk.shape
        torch.Size([2, 2])
    """

    depth: int = 2
    activation: ActivationLike = "relu"
    weight_var: float = 2.0
    bias_var: float = 0.0
    mlp_depth: int = 2
    jumping_knowledge: bool = True
    adjacency: str = "self_loops"

    def __post_init__(self) -> None:
        check_depth("depth", self.depth)
        check_depth("mlp_depth", self.mlp_depth)
        check_depth("The number of dense layers", (self.depth - 1) * self.mlp_depth + 1)
        dense = Dense(self.weight_var, self.bias_var)
        jump = [Readout(self.weight_var, self.bias_var)] if self.jumping_knowledge else []
        mlp = [dense, Activation.of(self.activation)] * self.mlp_depth
        self._freeze([*[*jump, Aggregate(self.adjacency), *mlp] * (self.depth - 1), dense])


@dataclass(frozen=True)
class GraphSAGE(Architecture):
    """Layers that add a dense map of each node to another of its neighbours' mean.

    This is the network of Hamilton et al. 2017, without its sampling.

    Args:
        depth: Number of such layers.
        activation: A name, a ``layers.Activation`` or an elementwise function.
        weight_var: Variance of the weights.
        bias_var: Variance of the biases.
        adjacency: How the neighbours are aggregated.

    Example:
        >>> gl.GraphSAGE(depth=3).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    depth: int = 2
    activation: ActivationLike = "relu"
    weight_var: float = 1.0
    bias_var: float = 0.0
    adjacency: str = "mean"

    def __post_init__(self) -> None:
        layer = Sage(self.weight_var, self.bias_var, self.adjacency)
        self._freeze(_stack(self.depth, [layer], Activation.of(self.activation)))


@dataclass(frozen=True)
class APPNP(Architecture):
    """An FCN whose outputs ``H`` spread by personalised PageRank: ``Z ← (1 - α) A Z + α H``.

    This is the network of Gasteiger et al. 2019.

    Args:
        depth: Number of dense layers.
        activation: A name, a ``layers.Activation`` or an elementwise function.
        weight_var: Variance of the weights.
        bias_var: Variance of the biases.
        hops: Number of steps of the spreading.
        alpha: The teleport probability α.
        adjacency: ``A``.

    Example:
        >>> gl.APPNP(hops=5, alpha=0.2).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    depth: int = 2
    activation: ActivationLike = "relu"
    weight_var: float = 1.0
    bias_var: float = 0.0
    hops: int = 10
    alpha: float = 0.1
    adjacency: str = "sym"

    def __post_init__(self) -> None:
        check_depth("hops", self.hops)
        if not 0 <= self.alpha <= 1:
            raise ValueError(f"alpha must lie between 0 and 1, not {self.alpha!r}.")
        stay = [(1 - self.alpha) ** hop for hop in range(self.hops + 1)]
        spread = Polynomial([*(self.alpha * s for s in stay[:-1]), stay[-1]], self.adjacency)
        mlp = FCN(self.depth, self.activation, self.weight_var, self.bias_var)
        self._freeze([*mlp.layers, spread])


RECIPES = FCN, GCN, SkipGNN, ResGCN, GATStar, GAT, GIN, GraphSAGE, APPNP
