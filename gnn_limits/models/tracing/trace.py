"""What a model has computed so far, as blocks of layers."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor, nn

from gnn_limits.engine.program import Program
from gnn_limits.layers.base import Layer
from gnn_limits.layers.sequence import LayerSequence
from gnn_limits.layers.signal import NoLimit, Signal
from gnn_limits.layers.wiring import StandardDense, Wiring
from gnn_limits.models.tracing.initialisation import drawn_variance, weight_schemes

_NARROW = 8


class Unsupported(Exception):
    """A step of a traced model has no rule here. The message says what that step does."""


class Channels(NamedTuple):
    """So many columns of a tensor, which are the output of this block. Block 0 is ``x``."""

    block: int
    width: int


Value = tuple[Channels, ...]  # a tensor with a row for each node: several, if it is a concatenation


@dataclass
class Trace:
    """The blocks of a ``Wiring``. Each is lowered at once, so that a refusal names its own step.

    A concatenation makes no block. The next dense map is a sum of one for each of its parts.
    """

    model: nn.Module
    blocks: list[Sequence[Layer]] = field(default_factory=list)
    inputs: list[Sequence[int]] = field(default_factory=list)
    _signals: list[Signal] = field(default_factory=lambda: [Signal.input(Program(), 1)])
    _used: dict[str, Tensor] = field(default_factory=dict)
    _hidden: set[int] = field(default_factory=set)  # the blocks that follow weights

    def apply(self, value: Value, *layers: Layer) -> Value:
        """``layers``, which have no weights, on each part of ``value``."""
        return tuple(Channels(self._block([part.block], layers), part.width) for part in value)

    def add(self, first: Value, second: Value) -> Value:
        if [part.width for part in first] != [part.width for part in second]:
            raise Unsupported("It adds tensors that are put together from different widths.")
        pairs = zip(first, second, strict=True)
        return tuple(Channels(self._block([a.block, b.block]), a.width) for a, b in pairs)

    def dense(self, value: Value, weight: Tensor, bias: Tensor | None) -> Value:
        """``value @ weight.T + bias``."""
        fan_out, fan_in = weight.shape
        owner = self._owner(weight)
        is_glorot = getattr(owner, "weight_initializer", None) == "glorot"
        variance = self._variance(weight, weight_schemes(fan_in, fan_out, is_glorot))
        return self._mapped(value, weight, variance, bias, fan_out)

    def relational(self, values: Sequence[Value], weight: Tensor, bias: Tensor | None) -> Value:
        """``Σ values[k] @ weight[k] + bias``. For one value, ``weight`` may be a plain matrix."""
        fan_in, fan_out = weight.shape[-2:]
        variance = self._variance(weight, weight_schemes(fan_in, fan_out, is_glorot=True))
        return self._mapped(sum(values, ()), weight, variance, bias, fan_out)

    def _mapped(
        self, value: Value, weight: Tensor, variance: float, bias: Tensor | None, fan_out: int
    ) -> Value:
        """A dense map of all the parts of ``value``, whose weights have this variance."""
        fan_in = sum(part.width for part in value)
        bias_var = 0.0 if bias is None else self._variance(bias, [1 / (3 * fan_in)])
        bias_rate = float(bias is not None and bias.requires_grad)
        parts = []
        for part in value:
            if part.width < _NARROW and part.block in self._hidden:
                warnings.warn(
                    f"{self._name(weight)} reads a hidden layer of width {part.width}, which is "
                    "far from the limit.",
                    stacklevel=1,
                )
            rate = float(part.width * weight.requires_grad)
            features = None if part.block in self._hidden else part.width
            layer = StandardDense(part.width * variance, bias_var, rate, bias_rate, features)
            parts.append(self._block([part.block], [layer]))
            bias_var = bias_rate = 0.0  # the first part has the bias
        return (Channels(self._block(parts) if parts[1:] else parts[0], fan_out),)

    def layers(self, output: Value) -> list[Layer]:
        """The layers of the architecture that ends in ``output``."""
        if len(output) > 1:
            raise Unsupported("It returns a concatenation. End it with a Linear layer.")
        return Wiring([*self.blocks, []], [*self.inputs, [output[0].block]]).simplest()

    def _block(self, inputs: Sequence[int], layers: Sequence[Layer] = ()) -> int:
        try:
            signal = Signal.sum([self._signals[i] for i in inputs])
            self._signals.append(LayerSequence(layers).lower(signal))
        except NoLimit as error:
            raise Unsupported(error.args[0].split(". ")[0] + ".") from error  # without the remedy
        self.blocks.append(layers)
        self.inputs.append(inputs)
        if LayerSequence(layers).has_weights or self._hidden.intersection(inputs):
            self._hidden.add(len(self.blocks))
        return len(self.blocks)

    def _owner(self, parameter: Tensor) -> Any:
        return self.model.get_submodule(self._name(parameter).rpartition(".")[0])

    def _name(self, parameter: Tensor) -> str:
        for name, own in self.model.named_parameters():
            if own is parameter:
                return name
        raise Unsupported("Its weights are computed, or are no parameter of the model.")

    def _variance(self, parameter: Tensor, schemes: Sequence[float]) -> float:
        name = self._name(parameter)
        for earlier, values in self._used.items():
            if values is parameter:
                raise Unsupported(f"It uses {name} a second time, and shared weights have no rule.")
            if values.numel() > 1 and values.any() and values.equal(parameter):
                raise Unsupported(f"{name} is a copy of {earlier}. Build each layer anew.")
        self._used[name] = parameter
        return drawn_variance(name, parameter, schemes)
