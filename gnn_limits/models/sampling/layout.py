"""What is known of a tensor before it is computed: where its channels lie, and how they arise."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from gnn_limits.models.initialisation import Law
from gnn_limits.models.refusals import Unsupported
from gnn_limits.models.sampling.tape import Step


@dataclass(frozen=True)
class Layout:
    """How a tensor grows with the width.

    Attributes:
        axis: That of its channels, counted from the end of the model's own shape, if it has one.
        replicas: The length of the added axis. With 1, all channels share the tensor.
        is_centred: Whether each entry is known to be as likely as its negative.
        sources: The draws on which a channel depends other than through sums over all channels.
            Channels with none in common are independent.
    """

    axis: int | None
    replicas: int
    is_centred: bool = False
    sources: frozenset[Hashable] = frozenset()


Planned = tuple[Layout, Callable[..., Tensor]]  # with the function of the step's inputs


def replicas_for(width: int, channels: int) -> int:
    """The even number of replicas that gives a layer of this width at least so many channels."""
    return 2 * math.ceil(channels / (2 * width))


class Weights(NamedTuple):
    """``gain`` times a rearranged parameter. ``entries`` has each one's place in the flat one."""

    name: str
    law: Law
    entries: Tensor
    gain: float = 1.0

    def varies_along(self, axis: int) -> bool:
        entries = self.entries
        if entries.ndim < -axis or entries.shape[axis] < 2:
            return False
        return not entries.select(axis, 0).equal(entries.select(axis, 1)) or not entries.numel()


@dataclass(frozen=True)
class Site:
    """A step, the layouts of its inputs, and whether a dense map reads its result."""

    step: Step
    layouts: Mapping[Step, Layout]
    is_hidden: bool

    @property
    def wide(self) -> list[Layout]:
        """The layout of each input that has replicas, once for each time that it is read."""
        layouts = (self.layouts[each] for each in self.step.inputs if each in self.layouts)
        return [layout for layout in layouts if layout.replicas > 1]

    @property
    def replicas(self) -> int:
        """As many as every input has, unless it is shared."""
        return min((layout.replicas for layout in self.wide), default=1)

    def result(self, axis: int | None, is_centred: bool) -> Layout:
        """The layout of a result that each replica computes alone."""
        if self.is_hidden and self.wide and axis is None:
            raise Unsupported("It mixes or picks single channels, other than by a dense map.")
        sources = frozenset().union(*(layout.sources for layout in self.wide))
        return Layout(axis, self.replicas, is_centred, sources)

    def is_centred(self, argument: object) -> bool:
        """Whether an argument is centred channels, or a constant 0."""
        if isinstance(argument, Step):
            layout = self.layouts[argument]
            return layout.is_centred and (layout.replicas > 1 or not self.wide)
        return not (argument.any() if isinstance(argument, Tensor) else argument)

    @property
    def is_centred_product(self) -> bool:
        """Whether a product of the inputs has a centred factor that is independent of the rest."""
        factors = self.wide
        return any(
            factor.is_centred
            and not any(factor.sources & other.sources for other in factors[:i] + factors[i + 1 :])
            for i, factor in enumerate(factors)
        )
