"""Architectures as sums of plain chains of layers, and which chains can share their work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gnn_limits.engine.evaluator import Evaluator
from gnn_limits.engine.field import Field
from gnn_limits.engine.linear_map import LinearMap
from gnn_limits.layers.base import Layer, State
from gnn_limits.layers.branches import Readout
from gnn_limits.layers.linear import Dense

Chain = tuple[Layer, ...]


def chains(layers: Sequence[Layer]) -> list[Chain]:
    """One for each readout and one for the end. Their kernels add up to the architecture's."""
    found: list[Chain] = []
    trunk: list[Layer] = []
    for layer in layers:
        if isinstance(layer, Readout):
            found.append((*trunk, Dense(layer.weight_var, layer.bias_var)))
        else:
            trunk.append(layer)
    return [*found, tuple(trunk)]


class Member(NamedTuple):
    """A chain of architecture ``owner``: the trunk up to ``length``, and then dense layers."""

    owner: int
    chain: Chain
    length: int


@dataclass
class Family:
    """Chains that leave one trunk at different depths."""

    trunk: Chain
    members: list[Member] = field(default_factory=list)

    def states(
        self, evaluator: Evaluator, rows: Field, cols: Field
    ) -> Iterator[tuple[State, list[tuple[int, LinearMap]]]]:
        """In one pass, each block at which chains leave, with their owners and their last maps."""
        lengths = sorted({member.length for member in self.members})
        depths = [length - len(evaluator.leading) for length in lengths]
        for length, state in zip(lengths, evaluator.states(rows, cols, depths), strict=True):
            start = LinearMap.identity(len(state.present))
            here = (member for member in self.members if member.length == length)
            yield state, [(member.owner, start.then(member.chain[length:])) for member in here]


def families(architectures: Sequence[Sequence[Layer]]) -> list[Family]:
    members = [
        Member(owner, chain, _trunk_length(chain))
        for owner, layers in enumerate(architectures)
        for chain in chains(layers)
    ]
    found: list[Family] = []
    for member in sorted(members, key=lambda member: -member.length):
        body = member.chain[: member.length]
        factored = all(layer.linear for layer in body)  # no trunk holds such a block on its way
        kin = (f for f in found if (f.trunk if factored else f.trunk[: len(body)]) == body)
        if (family := next(kin, None)) is None:
            found.append(family := Family(body))
        family.members.append(member)
    return found


def _trunk_length(chain: Chain) -> int:
    return max(
        (i + 1 for i, layer in enumerate(chain) if layer.operator or not layer.linear), default=0
    )
