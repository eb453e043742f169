"""The layers that a traced PyG model needs: its dense maps, and any wiring between them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from gnn_limits.graph.field import ReceptiveField
from gnn_limits.layers.base import Build, Hidden, Layer, as_tensor
from gnn_limits.layers.linear import Dense, Linear
from gnn_limits.layers.sequence import LayerSequence
from gnn_limits.layers.signal import NoLimit, Signal
from gnn_limits.layers.stack import FieldModule, Stack
from gnn_limits.runtime.checks import check_number


@dataclass(frozen=True)
class StandardDense(Dense):
    """A dense map as torch has it: ``K' = w K + b`` and ``Θ' = r K + c + w Θ``.

    With ``n`` inputs and weights of variance ``s``, ``w = n s`` and ``r = n``. ``c`` is 1 for a
    bias. Either rate is 0 for what is frozen. The rule is that of Sohl-Dickstein et al. 2020.

    Attributes:
        weight_rate: ``r``. The finite form keeps it at any width, and is torch's at width ``n``.
        bias_rate: ``c``.
        input_features: For a first layer, the number of features that its model was built for.
        is_uniform: Whether it is a first layer whose model draws its weights uniformly.
    """

    weight_rate: float = 1.0
    bias_rate: float = 1.0
    input_features: int | None = None
    is_uniform: bool = field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("weight_rate", self.weight_rate)
        check_number("bias_rate", self.bias_rate)

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        if build.parameterization == "standard":
            return super().module(in_channels, width, build)
        return _RatedLinear(self, in_channels, width, build), width

    def lower(self, signal: Signal) -> Signal:
        return signal.dense(self.weight_var, self.bias_var, (self.weight_rate, self.bias_rate))


class _RatedLinear(Linear):
    """A linear layer whose multipliers give its rates, and whose start gives its variances."""

    def __init__(self, layer: StandardDense, fan_in: int, fan_out: int, build: Build) -> None:
        weight_gain, bias_gain = layer.weight_rate or 1.0, layer.bias_rate or 1.0
        self.stds = math.sqrt(layer.weight_var / weight_gain), math.sqrt(layer.bias_var / bias_gain)
        has_bias = layer.bias_rate or layer.bias_var
        super().__init__(fan_in, fan_out, build, weight_gain, bias_gain if has_bias else None)
        self.weight.requires_grad_(bool(layer.weight_rate))
        if self.bias is not None:
            self.bias.requires_grad_(bool(layer.bias_rate))

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for parameter, std in zip((self.weight, self.bias), self.stds, strict=True):
            if parameter is not None:
                parameter.normal_().mul_(std / self.richness)


@dataclass(frozen=True)
class Shift(Layer):
    """A bias that is added on its own: ``K' = K + b`` and ``Θ' = Θ + c``.

    Attributes:
        bias_var: ``b``, or ``None`` for a normalisation's shift, which always starts at 0.
        bias_rate: ``c``, which is 0 if it is frozen.
    """

    bias_var: float | None = None
    bias_rate: float = 1.0

    def __post_init__(self) -> None:
        check_number("bias_var", 0 if self.bias_var is None else self.bias_var)
        check_number("bias_rate", self.bias_rate)

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return _AddBias(self, in_channels, build.richness), in_channels

    def lower(self, signal: Signal) -> Signal:
        return signal.shifted(0.0 if self.bias_var is None else self.bias_var, self.bias_rate)


class _AddBias(nn.Module):
    def __init__(self, layer: Shift, channels: int, scale: float) -> None:
        super().__init__()
        std = math.sqrt(layer.bias_var or 0) / scale
        start = std * torch.randn(channels) if std else torch.zeros(channels)
        self.bias, self.scale = nn.Parameter(start, requires_grad=bool(layer.bias_rate)), scale

    def forward(self, hidden: Hidden) -> Tensor:
        return as_tensor(hidden) + self.scale * self.bias


@dataclass(frozen=True)
class IfWeighted(Layer):
    """It runs ``then`` on a graph with ``edge_weight``, and ``otherwise`` on any other."""

    then: Sequence[Layer]
    otherwise: Sequence[Layer]

    def __post_init__(self) -> None:
        object.__setattr__(self, "then", LayerSequence(self.then))
        object.__setattr__(self, "otherwise", LayerSequence(self.otherwise))

    @property
    def has_weights(self) -> bool:
        return LayerSequence(self.then).has_weights

    def lower(self, signal: Signal) -> Signal:
        if signal.program.has_edge_weight is None:
            raise NoLimit("Only some of the edges come with edge_weight. Give it to all or none.")
        taken = self.then if signal.program.has_edge_weight else self.otherwise
        return LayerSequence(taken).lower(signal)

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        stacks = [Stack(way, in_channels, width, build) for way in (self.then, self.otherwise)]
        return _Either(*stacks), stacks[0].channels


class _Either(FieldModule):
    """The finite form of ``IfWeighted``."""

    def __init__(self, then: Stack, otherwise: Stack) -> None:
        super().__init__()
        self.then, self.otherwise, self.hops = then, otherwise, max(then.hops, otherwise.hops)

    def run(self, hidden: Hidden, field: ReceptiveField, hops: int) -> Hidden:
        taken = self.then if field.graph.topology.listing.has_edge_weight else self.otherwise
        return as_tensor(taken(hidden, field, hops))[: len(field.nodes(hops - self.hops))]


@dataclass(frozen=True)
class Wiring(Layer):
    """Blocks of layers, each of which reads the sum of some earlier ones. The last is the output.

    Unlike nested ``Parallel`` layers, it can feed one block to any number of later ones.

    Attributes:
        inputs: For each block, the numbers of those that it reads. They count from 1, and 0 is
            this layer's own input.
    """

    blocks: Sequence[Sequence[Layer]]
    inputs: Sequence[Sequence[int]]

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", tuple(map(LayerSequence, self.blocks)))
        object.__setattr__(self, "inputs", tuple(map(tuple, self.inputs)))
        reads_back = (own and set(own) <= set(range(k + 1)) for k, own in enumerate(self.inputs))
        if not self.blocks or len(self.blocks) != len(self.inputs) or not all(reads_back):
            raise ValueError("Each block of a Wiring must read one or more earlier ones.")

    @property
    def has_weights(self) -> bool:
        return any(LayerSequence(block).has_weights for block in self.blocks)

    def lower(self, signal: Signal) -> Signal:
        signals = [signal]
        for block, inputs in zip(self.blocks, self.inputs, strict=True):
            signals.append(LayerSequence(block).lower(Signal.sum([signals[i] for i in inputs])))
        return signals[-1]

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        stacks, channels, follows = [], [in_channels], [build.follows_weights]
        at_output = self._at_output()
        for number, (block, inputs) in enumerate(zip(self.blocks, self.inputs, strict=True), 1):
            is_last = number in at_output
            after_weights = any(follows[i] for i in inputs)
            precedes = build.precedes_weights or not is_last
            here = replace(build, follows_weights=after_weights, precedes_weights=precedes)
            stacks.append(
                Stack(block, channels[inputs[0]], width if is_last else build.width, here)
            )
            channels.append(stacks[-1].channels)
            follows.append(after_weights or LayerSequence(block).has_weights)
        return _Wired(stacks, self.inputs), channels[-1]

    def _at_output(self) -> set[int]:
        """The numbers of the blocks from which no weights need lie on the way to the output."""
        found = {len(self.blocks)}
        for number in range(len(self.blocks), 0, -1):
            if number in found and not LayerSequence(self.blocks[number - 1]).has_weights:
                found.update(self.inputs[number - 1])
        return found

    def simplest(self) -> list[Layer]:
        """The same network without unused blocks, with chains joined: perhaps a plain sequence."""
        used = {len(self.blocks)}
        for number in range(len(self.blocks), 0, -1):
            used.update(self.inputs[number - 1] if number in used else ())
        numbers = sorted(used - {0})
        readers = Counter(i for number in numbers for i in self.inputs[number - 1])
        blocks: list[list[Layer]] = []
        inputs, renumbered = [], {0: 0}
        for number in numbers:
            block, (first, *others) = self.blocks[number - 1], self.inputs[number - 1]
            if first and not others and readers[first] == 1:
                renumbered[number] = renumbered[first]
                blocks[renumbered[first] - 1] += block
            else:
                blocks.append(list(block))
                inputs.append([renumbered[i] for i in (first, *others)])
                renumbered[number] = len(blocks)
        return blocks[0] if inputs == [[0]] else [Wiring(blocks, inputs)]


class _Wired(FieldModule):
    """The finite form of ``Wiring``."""

    def __init__(self, stacks: Sequence[Stack], inputs: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.blocks, self.inputs, self.depths = nn.ModuleList(stacks), inputs, [0]
        for stack, own in zip(stacks, inputs, strict=True):  # the hops used up after each block
            self.depths.append(max(self.depths[i] for i in own) + stack.hops)
        self.hops = self.depths[-1]

    def run(self, hidden: Hidden, field: ReceptiveField, hops: int) -> Hidden:
        outputs = [hidden]
        for block, inputs in zip(self.blocks, self.inputs, strict=True):
            left = hops - max(self.depths[i] for i in inputs)
            total = outputs[inputs[0]]
            if len(inputs) > 1:  # an input of fewer hops is on more nodes
                parts: list[Tensor] = [
                    as_tensor(outputs[i])[: len(field.nodes(left))] for i in inputs
                ]
                total = sum(parts[1:], parts[0])
            outputs.append(block(total, field, left))
        return outputs[-1]
