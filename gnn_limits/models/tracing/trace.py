"""What a model has computed so far, as blocks of layers."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor, nn

from gnn_limits.engine.program import Program
from gnn_limits.layers.base import Layer
from gnn_limits.layers.inputs import Categories
from gnn_limits.layers.sequence import LayerSequence
from gnn_limits.layers.signal import NoLimit, Signal
from gnn_limits.layers.wiring import Shift, StandardDense, Wiring
from gnn_limits.models.initialisation import NARROW, Law, Laws
from gnn_limits.models.refusals import Unsupported


class Channels(NamedTuple):
    """So many columns of a tensor, which are the output of this block. Block 0 is ``x``."""

    block: int
    width: int


Value = tuple[Channels, ...]  # a tensor with a row for each node: several, if it is a concatenation


class Column(NamedTuple):
    """One column of ``x`` or, with ``None``, all as integers. Only an embedding reads it."""

    number: int | None


@dataclass
class Trace:
    """The blocks of a ``Wiring``. Each is lowered at once, so that a refusal names its own step.

    A concatenation makes no block. The next dense map is a sum of one for each of its parts.
    """

    model: nn.Module
    laws: Laws
    blocks: list[Sequence[Layer]] = field(default_factory=list)
    inputs: list[Sequence[int]] = field(default_factory=list)
    _signals: list[Signal] = field(default_factory=lambda: [Signal.input(Program(), 1)])
    _used: set[str] = field(default_factory=set)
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
        return self._mapped(value, weight, bias, len(weight))

    def relational(self, values: Sequence[Value], weight: Tensor, bias: Tensor | None) -> Value:
        """``Σ values[k] @ weight[k] + bias``. For one value, ``weight`` may be a plain matrix."""
        return self._mapped(sum(values, ()), weight, bias, weight.shape[-1])

    def embedded(self, column: int, weight: Tensor) -> Value:
        """The rows of ``weight`` whose numbers are in a column of ``x``."""
        law, (count, width) = self._law(weight), weight.shape
        layers = Categories(column, count), StandardDense(law.variance, 0, float(law.is_learnt), 0)
        return (Channels(self._block([0], layers), width),)

    def shifted(self, value: Value, bias: Tensor) -> Value:
        """``value + bias``."""
        is_hidden = self._hidden.issuperset(part.block for part in value)
        if not is_hidden or bias.shape != (sum(part.width for part in value),):
            raise Unsupported("It adds a parameter that is no bias of hidden channels.")
        law = self._law(bias)
        return self.apply(value, Shift(law.variance, float(law.is_learnt)))

    def _mapped(self, value: Value, weight: Tensor, bias: Tensor | None, fan_out: int) -> Value:
        """A dense map of all the parts of ``value``."""
        law = self._law(weight)
        bias_var = 0.0 if bias is None else self._law(bias).variance
        bias_rate = float(bias is not None and bias.requires_grad)
        parts = []
        for part in value:
            if part.width < NARROW and part.block in self._hidden:
                warnings.warn(
                    f"{self._name(weight)} reads a hidden layer of width {part.width}, which is "
                    "far from the limit.",
                    stacklevel=1,
                )
            rate = float(part.width * weight.requires_grad)
            features = None if part.block in self._hidden else part.width
            is_uniform = law.is_uniform and features is not None
            layer = StandardDense(
                part.width * law.variance, bias_var, rate, bias_rate, features, is_uniform
            )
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

    def _name(self, parameter: Tensor) -> str:
        for name, own in self.model.named_parameters():
            if own is parameter:
                return name
        raise Unsupported("Its weights are computed, or are no parameter of the model.")

    def _law(self, parameter: Tensor) -> Law:
        if (name := self._name(parameter)) in self._used:
            raise Unsupported(f"It uses {name} a second time.")
        self._used.add(name)
        if (law := self.laws[name]).mean:
            raise Unsupported(f"{name} does not have mean 0.")
        return law
