"""Lowering: a network's hidden features as a symbol, whose operations write a ``Program``.

A layer states its limit by what it does to a ``Signal``. Besides the step that gives its kernels,
a signal knows what decides whether a rule holds: whether it is Gaussian, its mean, and on which
weights it depends.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from gnn_limits.engine.program import FEATURES, ONES, Program
from gnn_limits.engine.steps import (
    EdgePairs,
    EdgeRule,
    Factor,
    Mean,
    Pointwise,
    PointwiseRule,
    Term,
    Vector,
)
from gnn_limits.graph.graph import Source
from gnn_limits.graph.operators import AdjacencyPolynomial, count_hops
from gnn_limits.primitives.kernel_pair import KernelPair, Scalar

_IDENTITY = AdjacencyPolynomial.constant(1.0)
_INPUT = frozenset({"the node features"})
_serials = itertools.count()


class NoLimit(ValueError):
    """No rule gives the limit. Each layer around the one that raises it adds to ``place``."""

    place = ""

    def __str__(self) -> str:
        return (
            f"{self.place} has no closed-form limit. {self.args[0]} Or estimate the kernels from "
            "finite networks with monte_carlo_kernels."
        )


@dataclass(frozen=True, eq=False)
class _Channels:
    """As many channels as the network is wide, or the input features, all distributed alike.

    Attributes:
        step: The ``Mix`` that gives their kernels.
        origins: The layers with weights from which they come with no later weights between.
            Channels with no origin in common are independent.
        is_gaussian: Whether they are a centred Gaussian process in the limit.
        means: The summands of each node's mean over the channels.
        summands: If they are ``Σ P H`` for earlier channels ``H``, the ``P`` of each.
    """

    step: int
    origins: frozenset[object]
    is_gaussian: bool
    means: tuple[Mean, ...] = ()
    summands: Mapping[_Channels, AdjacencyPolynomial] = field(default_factory=dict)
    serial: int = field(default_factory=_serials.__next__, init=False)


@dataclass(frozen=True)
class Signal:
    """The hidden features ``H``: one or more groups of channels of equal width, side by side.

    Attributes:
        is_pooled: Whether they have a row for each graph, and no longer for each node.
    """

    program: Program
    groups: tuple[_Channels, ...]
    is_pooled: bool = False

    @classmethod
    def input(cls, program: Program, features: int, source: Source | None = None) -> Signal:
        """The node features ``X``, or those of ``source``: ``K = X Xᵀ / features``, ``Θ = 0``."""
        factor = FEATURES if source is None else program.add(Factor(source))
        step = program.add_mix([Term(factor, scale=1 / features)])
        return cls(program, (_Channels(step, _INPUT, is_gaussian=False),))

    @property
    def is_gaussian(self) -> bool:
        return all(group.is_gaussian for group in self.groups)

    @property
    def is_hidden(self) -> bool:
        """Whether it has as many channels as the network is wide."""
        return self.groups[0].origins != _INPUT

    @property
    def has_mean(self) -> bool:
        return any(group.means for group in self.groups)

    def kernels(self) -> int:
        """The step that gives the kernels of ``H``: the average of those of its groups."""
        return self.program.add_mix(Term(g.step, scale=1 / len(self.groups)) for g in self.groups)

    def dense(
        self, weight_var: Scalar, bias_var: Scalar, rates: tuple[float, float] | None = None
    ) -> Signal:
        """A dense map with new weights: ``K' = w K + b`` and ``Θ' = r K + c + w Θ``.

        The ``rates`` ``r`` and ``c`` are ``w`` and ``b`` under the NTK parameterisation.
        """
        weight_rate, bias_rate = rates or (weight_var, bias_var)
        terms = [Term(self.kernels(), (), weight_var, weight_rate)]
        if isinstance(bias_var, Tensor) or bias_var or bias_rate:
            terms.append(Term(ONES, (), bias_var, bias_rate))
        return self._independent(terms)

    def shifted(self, variance: Scalar, rate: float) -> Signal:
        """The signal plus a bias: ``K' = K + variance`` and ``Θ' = Θ + rate``."""
        bias = Term(ONES, (), variance, rate)
        steps = (self.program.add_mix([Term(g.step), bias]) for g in self.groups)
        pairs = zip(steps, self.groups, strict=True)
        groups = (_Channels(step, g.origins, g.is_gaussian, g.means) for step, g in pairs)
        return replace(self, groups=tuple(groups))

    def centred(self) -> Signal:
        """The signal less each node's mean ``m`` over the channels: ``K' = K - m mᵀ``."""
        (group,) = self.groups
        if not group.means:
            return self
        terms = Term(group.step), Term(self.program.add(Vector(group.means)), scale=-1.0)
        centred = _Channels(self.program.add_mix(terms), group.origins, is_gaussian=False)
        return replace(self, groups=(centred,))

    def edge_pairs(self, rule: EdgeRule, adjacency: str) -> Signal:
        """A layer with new weights, whose kernels ``rule`` sums over pairs of edges."""
        self._check_has_nodes()
        step = self.program.add(EdgePairs(self.kernels(), rule, adjacency))
        return self._independent([Term(step)])

    def _independent(self, terms: list[Term]) -> Signal:
        channels = _Channels(self.program.add_mix(terms), frozenset({object()}), is_gaussian=True)
        return replace(self, groups=(channels,))

    def pointwise(self, rule: PointwiseRule, mean: Callable[[Tensor], Tensor] | None) -> Signal:
        """``rule`` on each group of a centred signal.

        ``mean`` gives the mean over channels from a node's variance. ``None`` says that the rule
        only scales each node, so that a Gaussian stays one.
        """
        groups = []
        for group in self.groups:
            step = self.program.add_mix([Term(self.program.add(Pointwise(group.step, rule)))])
            means = () if mean is None else (Mean(group.step, mean),)
            groups.append(_Channels(step, group.origins, group.is_gaussian and not mean, means))
        return replace(self, groups=tuple(groups))

    def aggregated(self, operator: AdjacencyPolynomial) -> Signal:
        """``P H``, so that ``K' = P K Pᵀ`` and ``Θ' = P Θ Pᵀ``."""
        if count_hops(operator):
            self._check_has_nodes()
        return replace(self, groups=tuple(self._sum([(g, operator)]) for g in self.groups))

    def _check_has_nodes(self) -> None:
        if self.is_pooled:
            raise NoLimit("It mixes nodes that have been pooled. Put it before the pooling.")

    @staticmethod
    def sum(signals: Sequence[Signal]) -> Signal:
        """The sum of signals of equal width."""
        first, *others = signals
        if not others:
            return first
        _check_joinable(signals)
        if any(len(signal.groups) != len(first.groups) for signal in others):
            raise NoLimit("It adds branches of different widths. End each with a Dense layer.")
        aligned = zip(*(signal.groups for signal in signals), strict=True)
        groups = tuple(first._sum((group, _IDENTITY) for group in some) for some in aligned)
        return replace(first, groups=groups)

    @staticmethod
    def concat(signals: Sequence[Signal]) -> Signal:
        """The signals side by side."""
        _check_joinable(signals)
        groups = tuple(group for signal in signals for group in signal.groups)
        joined = replace(signals[0], groups=groups)
        return joined._with_fused_skip() if len(groups) == 2 else joined

    def _with_fused_skip(self) -> Signal:
        """For ``[σ(H), H]``, give both groups the average of their kernels, in one pointwise step.

        That halves the work. It changes no result: no activation may follow, and every other
        operation treats both groups alike and is linear in their kernels.
        """
        for activated, plain in itertools.permutations(self.groups):
            step = self.program[self.program.terms(activated.step)[0].input]
            is_activation = activated.means and not activated.summands
            if is_activation and isinstance(step, Pointwise) and step.input == plain.step:
                both = self.program.add(Pointwise(step.input, _AveragedWithInput(step.rule)))
                average = self.program.add_mix([Term(both)])
                groups = (_Channels(average, g.origins, False, g.means) for g in self.groups)
                return replace(self, groups=tuple(groups))
        return self

    def _sum(self, summands: Iterable[tuple[_Channels, AdjacencyPolynomial]]) -> _Channels:
        """``Σ P H``. With ``m`` the mean of a summand, and all of them independent,

        K' = Σ (P K Pᵀ - m mᵀ) + (Σ m) (Σ m)ᵀ        Θ' = Σ P Θ Pᵀ
        """
        independent, terms, means = _independent_summands(summands), [], []
        for channels, polynomial in independent.items():
            gain, operators = polynomial.factored()
            terms.append(Term(channels.step, operators, gain**2))
            if channels.means:
                means.append(
                    tuple(
                        Mean(m.input, m.function, m.operators + operators, m.gain * gain)
                        for m in channels.means
                    )
                )
        total = sum(means, ())
        if len(means) > 1:
            terms += [Term(self.program.add(Vector(mean)), scale=-1.0) for mean in means]
            terms.append(Term(self.program.add(Vector(total))))
        origins = frozenset().union(*(channels.origins for channels in independent))
        is_gaussian = all(channels.is_gaussian for channels in independent)
        return _Channels(self.program.add_mix(terms), origins, is_gaussian, total, independent)


def _independent_summands(
    summands: Iterable[tuple[_Channels, AdjacencyPolynomial]],
) -> dict[_Channels, AdjacencyPolynomial]:
    """The same sum over channels that are independent of each other.

    Correlated summands are written out, the latest first, until they are polynomials of the same
    channels: ``H + A H`` becomes ``(I + A) H``.
    """
    totals: dict[_Channels, AdjacencyPolynomial] = {}
    for channels, operator in summands:
        totals[channels] = totals[channels] + operator if channels in totals else operator
    correlated = {a for a, b in itertools.permutations(totals, 2) if a.origins & b.origins}
    if not correlated:
        return totals
    if not (sums := [channels for channels in correlated if channels.summands]):
        raise NoLimit(
            "It adds branches that are correlated, and do more than scale and aggregate. Give all "
            "but one of them a layer with weights."
        )
    latest = max(sums, key=lambda channels: channels.serial)
    outer = totals.pop(latest)
    written_out = ((channels, outer @ inner) for channels, inner in latest.summands.items())
    return _independent_summands([*totals.items(), *written_out])


def _check_joinable(signals: Sequence[Signal]) -> None:
    if len({signal.is_pooled for signal in signals}) > 1:
        raise NoLimit("It joins pooled features with those of single nodes. Pool each branch.")
    if len({signal.is_hidden for signal in signals}) > 1:
        raise NoLimit(
            "It joins the input features, whose number is fixed, with channels that grow with the "
            "width. Put a Dense layer before it, or in each branch."
        )


@dataclass(frozen=True)
class _AveragedWithInput:
    """The average of ``rule`` and the identity."""

    rule: PointwiseRule

    @property
    def rectifier(self) -> tuple[float, float] | None:
        own = self.rule.rectifier
        return own and ((own[0] + 1) / 2, own[1] / 2)

    def __call__(self, kernels: KernelPair, row_var: Tensor, col_var: Tensor) -> KernelPair:
        pairs = zip(self.rule(kernels, row_var, col_var).present, kernels.present, strict=True)
        return KernelPair(*(new.lerp(old, 0.5) for new, old in pairs))
