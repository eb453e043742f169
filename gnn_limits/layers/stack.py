"""The finite form of a sequence of layers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch import Tensor, nn

from gnn_limits.graph.field import ReceptiveField
from gnn_limits.graph.operators import Operator, count_hops
from gnn_limits.layers.base import Build, Hidden, Layer, as_tensor
from gnn_limits.layers.dropout import Dropout


class FieldModule(nn.Module, ABC):
    """A module that holds further layers, and so needs the graph and not just one adjacency.

    Attributes:
        hops: How many edges away it reads.
    """

    hops: int

    @abstractmethod
    def run(self, hidden: Hidden, field: ReceptiveField, hops: int) -> Hidden:
        """The output, given the input on ``field.nodes(hops)``. It is ``self.hops`` further in."""

    def forward(self, hidden: Hidden, field: ReceptiveField, hops: int) -> Hidden:
        return self.run(hidden, field, hops)


class _Divided(nn.Module):
    """An output layer under muP."""

    def __init__(self, layer: nn.Module, divisor: float) -> None:
        super().__init__()
        self.layer, self.divisor = layer, divisor

    def forward(self, *inputs: object) -> Tensor:
        return self.layer(*inputs) / self.divisor


class Stack(FieldModule):
    """The modules of ``layers``, with batch normalisation and dropout around hidden activations.

    Args:
        layers: The layers.
        in_channels: The channels that they are given.
        out_channels: The channels that the last layer with weights makes.
        build: The options, and whether there are weights before and after these layers.

    Attributes:
        steps: The modules, in order.
        channels: The channels that come out.
    """

    def __init__(
        self, layers: Sequence[Layer], in_channels: int, out_channels: int, build: Build
    ) -> None:
        super().__init__()
        self.steps, self.channels, self.hops = nn.ModuleList(), in_channels, 0
        self._roles: list[tuple[Operator | None, bool]] = []  # its adjacency; is it a side output
        self._kinds: dict[int, str] = {}  # of the steps that stand for a layer, by their places
        if build.input_dropout:
            self._add(Dropout(build.input_dropout))
        side_channels = set()
        for i, layer in enumerate(layers):
            follows = build.follows_weights or any(other.has_weights for other in layers[:i])
            is_last = not any(other.has_weights for other in layers[i + 1 :])
            precedes = build.precedes_weights or not is_last
            is_hidden_activation = layer.activates and follows and precedes
            if is_hidden_activation and build.batch_norm:
                # Running statistics would lag behind full-batch steps, and ruin scores.
                self._kinds[len(self.steps)] = "batch_norm"
                self._add(nn.BatchNorm1d(self.channels, track_running_stats=False))
            here = replace(
                build,
                concat=build.concat and precedes,
                input_dropout=0.0,
                follows_weights=follows,
                precedes_weights=precedes,
            )
            width = out_channels if is_last or layer.is_side_output else build.width
            module, channels = layer.module(self.channels, width, here)
            is_last_map = is_last and layer.has_weights and not isinstance(module, FieldModule)
            makes_outputs = (is_last_map or layer.is_side_output) and not build.precedes_weights
            if makes_outputs and build.richness != 1:
                module = _Divided(module, build.richness)
            self._kinds[len(self.steps)] = type(layer).__name__.removeprefix("Standard").lower()
            self._add(module, layer.operator, layer.is_side_output)
            if layer.is_side_output:
                side_channels.add(channels)
            else:
                self.channels = channels
            if is_hidden_activation and build.dropout:
                self._add(Dropout(build.dropout))
        if side_channels - {self.channels}:
            raise ValueError(
                f"A Readout of {out_channels} channels cannot be added to the {self.channels} that "
                "its layers end with. End them with a Dense layer."
            )

    def _add(
        self, module: nn.Module, operator: Operator | None = None, is_side_output: bool = False
    ) -> None:
        self.steps.append(module)
        self._roles.append((operator, is_side_output))
        self.hops += module.hops if isinstance(module, FieldModule) else 0
        self.hops += count_hops(operator) if operator else 0

    def weighted_layers(self) -> Iterator[tuple[str, nn.Module]]:
        """The kind and the module of each innermost layer that has parameters, in order."""
        for place, kind in self._kinds.items():
            inner = [each for each in self.steps[place].modules() if isinstance(each, Stack)]
            nested = {deeper for each in inner for step in each.steps for deeper in step.modules()}
            for stack in (each for each in inner if each not in nested):
                yield from stack.weighted_layers()
            if not inner and list(self.steps[place].parameters()):
                yield kind, self.steps[place]

    def run(self, hidden: Hidden, field: ReceptiveField, hops: int) -> Hidden:
        side_outputs: list[Tensor] = []
        for module, (operator, is_side_output) in zip(self.steps, self._roles, strict=True):
            if is_side_output:
                side_outputs.append(module(hidden))
            elif isinstance(module, FieldModule):
                hidden, hops = module(hidden, field, hops), hops - module.hops
            elif operator:
                hops -= count_hops(operator)
                hidden = module(hidden, field.matrix(operator, hops))
            else:
                hidden = module(hidden)
        if not side_outputs:
            return hidden
        return sum((side[: len(hidden)] for side in side_outputs), as_tensor(hidden))
