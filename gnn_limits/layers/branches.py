"""Layers that are made of other layers: parallel branches, and a user's own."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gnn_limits.graph.field import ReceptiveField
from gnn_limits.layers.base import Build, Hidden, Layer, as_tensor
from gnn_limits.layers.sequence import LayerSequence
from gnn_limits.layers.signal import Signal
from gnn_limits.layers.stack import FieldModule, Stack
from gnn_limits.runtime.checks import check_choice


@dataclass(frozen=True)
class Parallel(Layer):
    """Feeds ``H`` to each branch, and adds the results or puts them side by side.

    Side by side, the branches' kernels are averaged in proportion to their widths. A sum has a
    limit if its branches are independent, which all but one become by weights of their own, or if
    they only scale and aggregate. ``docs/formulas.md`` has the rules.

    Args:
        branches: Sequences of layers, which may hold further ``Parallel`` layers. The empty one
            passes ``H`` on.
        merge: ``"sum"`` or ``"concat"``.

    Example:
        >>> residual = Parallel([[], [Activation(), Aggregate(), Dense()]])  # H + A σ(H) W
        >>> gl.Architecture([Dense(), residual, Dense()]).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    branches: Sequence[Sequence[Layer]]
    merge: str = "sum"

    def __post_init__(self) -> None:
        check_choice("merge", self.merge, ("sum", "concat"))
        given = self.branches
        if not (
            given and isinstance(given, Sequence) and all(isinstance(b, Sequence) for b in given)
        ):
            raise TypeError(
                f"branches must be one or more lists of layers, such as [[], [Dense()]], not "
                f"{given!r}. For an architecture, pass its .layers."
            )
        object.__setattr__(self, "branches", tuple(map(LayerSequence, given)))

    @property
    def has_weights(self) -> bool:
        return any(LayerSequence(branch).has_weights for branch in self.branches)

    @property
    def added_branches(self) -> Sequence[Sequence[Layer]]:
        return self.branches if self.merge == "sum" else ()

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        stacks = [Stack(branch, in_channels, width, build) for branch in self.branches]
        channels = [stack.channels for stack in stacks]
        if self.merge == "sum" and len(set(channels)) > 1:
            raise ValueError(
                f"Parallel cannot add branches of {' and '.join(map(str, channels))} channels. Put "
                "a Dense layer before and after a residual connection, and leave out concat=True."
            )
        return Branches(stacks, self.merge), sum(channels) if self.merge == "concat" else channels[
            0
        ]

    def lower(self, signal: Signal) -> Signal:
        outputs = [LayerSequence(branch).lower(signal) for branch in self.branches]
        return Signal.sum(outputs) if self.merge == "sum" else Signal.concat(outputs)


class Branches(FieldModule):
    """The finite form of ``Parallel``."""

    def __init__(self, stacks: Sequence[Stack], merge: str) -> None:
        super().__init__()
        self.branches, self.merge = nn.ModuleList(stacks), merge
        self.hops = max(stack.hops for stack in stacks)

    def run(self, hidden: Hidden, field: ReceptiveField, hops: int) -> Tensor:
        count = len(field.nodes(hops - self.hops))  # a branch of fewer hops ends on more nodes
        outputs = [as_tensor(branch(hidden, field, hops))[:count] for branch in self.branches]
        return torch.cat(outputs, dim=1) if self.merge == "concat" else sum(outputs[1:], outputs[0])

    def extra_repr(self) -> str:
        return f"merge={self.merge}"


class Composite(Layer):
    """The base of a layer of your own, which ``expand`` states in terms of other layers.

    Its finite form and its limit both follow from that, so they agree, and hold under every plan.
    Make it a frozen dataclass. A number in a field called ``weight_var``, ``bias_var`` or
    ``attention_var`` is learnt by a GP, whose gradients are then finite differences.

    Example:
        >>> @dataclass(frozen=True)
        ... class Smooth(Composite):
        ...     share: float = 0.5
        ...
        ...     def expand(self):
        ...         return [Parallel([[Scale(1 - self.share)], [Aggregate(), Scale(self.share)]])]
        >>> gl.Architecture([Dense(), Activation(), Smooth(), Dense()]).kernels(data).ntk.shape
        torch.Size([34, 34])
    """

    @abstractmethod
    def expand(self) -> Sequence[Layer]:
        """The layers that it is made of, the input's first."""

    @property
    def has_weights(self) -> bool:
        return LayerSequence(self.expand()).has_weights

    @property
    def reads(self) -> frozenset[str]:
        return LayerSequence(self.expand()).reads

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        stack = Stack(LayerSequence(self.expand()), in_channels, width, build)
        return stack, stack.channels

    def lower(self, signal: Signal) -> Signal:
        return LayerSequence(self.expand()).lower(signal)
