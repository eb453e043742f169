"""Several targets side by side, any of which an example may lack."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gnn_limits.likelihoods.base import Columns, Moments, Scores
from gnn_limits.likelihoods.flag import Flag
from gnn_limits.likelihoods.reals import Intervals, Reals
from gnn_limits.likelihoods.tails import Tails

_LEAST_GAIN = 1e-6


class _Known(NamedTuple):
    """A target's column, its likelihood, a mask of the examples that have it, and their labels."""

    column: int
    member: Reals
    rows: Tensor
    y: Tensor

    def of(self, moments: Moments) -> Moments:
        return moments[self.rows, self.column]


@dataclass(frozen=True, eq=False)
class Several(Reals):
    """Labels of shape ``(examples, targets)``, with NaN for a gap.

    The targets share a regression's kernel. All else is each one's own. A score is the mean over
    the targets that have it, on the examples that have them.

    Attributes:
        members: Each target's likelihood. By default they are all ``Reals``.
        gains: The factor on each target's variances. Their mean is 1.
        names: What the user calls the targets. By default they are numbered.
        tails: Those of all real targets together.
    """

    members: tuple[Reals, ...] = ()
    gains: tuple[float, ...] = ()
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        defaults = {
            "members": (Reals(()),) * self.outputs,
            "gains": (1.0,) * self.outputs,
            "names": tuple(map(str, range(self.outputs))),
        }
        for name, default in defaults.items():
            if len(getattr(self, name)) != self.outputs:
                object.__setattr__(self, name, default)

    @property
    def metric(self) -> str:  # type: ignore[override]
        """The one that all targets share, or else that of the real ones."""
        metrics = {member.metric for member in self.members}
        return metrics.pop() if len(metrics) == 1 else Reals.metric

    @property
    def skill_name(self) -> str:  # type: ignore[override]
        return Flag.skill_name if self.metric == Flag.metric else Reals.skill_name

    @property
    def mean_needs_variance(self) -> bool:  # type: ignore[override]
        return any(member.mean_needs_variance for member in self.members)

    @property
    def scale_words(self) -> str:  # type: ignore[override]
        pairs = zip(self.members, self.names, strict=True)
        return ", ".join(f"{m.scale_words} in {name}" for m, name in pairs if m.scale_words)

    # Labels

    @staticmethod
    def accepts(y: Tensor) -> bool:
        return y.ndim == 2 and y.shape[1] > 1

    @classmethod
    def read(cls, y: Tensor) -> tuple[Self, Tensor]:
        if not y.is_floating_point():
            if y.long().max() > 1:
                raise ValueError(
                    "data.y has several integer columns. Give one class id in each row, or 0 and 1 "
                    "for several labels, or floats for several real targets."
                )
            y = y.double().masked_fill(y.long() < 0, torch.nan)
        flag, values = Flag(()), (column[~column.isnan()] for column in y.T)
        members = tuple(flag if flag.can_model(each) else Reals(()) for each in values)
        return cls(tuple(y.shape[1:]), members=members), y

    @staticmethod
    def has_label(y: Tensor) -> Tensor:
        return y.isfinite().any(1) & ~y.isinf().any(1)

    def named(self, classes: Sequence[str]) -> Self:
        return replace(self, names=tuple(classes))

    def _known(self, y: Tensor) -> Iterator[_Known]:
        for column, member in enumerate(self.members):
            yield _Known(column, member, rows := ~y[:, column].isnan(), y[rows, column])

    def _with_gaps(self, y: Tensor, values: Callable[[_Known], Tensor]) -> Tensor:
        """A table of each target's ``values`` at its labels, and of NaN elsewhere."""
        table = torch.full(y.shape, torch.nan, dtype=torch.float64)
        for known in self._known(y):
            if len(known.y):
                table[known.rows, known.column] = values(known).double()
        return table

    def can_model(self, y: Tensor) -> bool:
        return all(known.member.can_model(known.y) for known in self._known(y))

    def apart(self) -> dict[str, Reals]:
        return {name: self._sized(column) for column, name in enumerate(self.names)}

    def joined(self, members: Sequence[Any]) -> Self:
        return replace(self, members=tuple(members))

    def _sized(self, column: int) -> Reals:
        """A member, with the held-out errors that size its conformal sets."""
        if self.conformity is None:
            return self.members[column]
        rows, strata = ~self.conformity[:, column].isnan(), self.conformity_strata
        return replace(
            self.members[column],
            conformity=self.conformity[rows, column],
            conformity_strata=None if strata is None else strata[rows, column],
        )

    def of_outputs(self, index: Any) -> Reals:
        columns = torch.arange(self.outputs)[index]
        if not columns.ndim:
            return self._sized(int(columns))
        lists: dict[str, Any] = {
            name: tuple(getattr(self, name)[column] for column in columns)
            for name in ("members", "gains", "names")
        }
        for name in ("conformity", "conformity_strata"):
            lists[name] = None if (own := getattr(self, name)) is None else own[:, columns]
        return replace(self, shape=tuple(columns.shape), **lists)

    # The regression

    def table(self, y: Tensor) -> Tensor:
        return torch.cat([member.table(y[:, k]) for k, member in enumerate(self.members)], 1)

    def standardised_on(self, y: Tensor) -> Self:
        members = tuple(
            known.member.standardised_on(known.y if len(known.y) else y.new_zeros(1))
            for known in self._known(y)
        )
        centre, spread = (torch.cat([getattr(m, n) for m in members]) for n in ("centre", "spread"))
        return replace(self, members=members, centre=centre, spread=spread)

    @property
    def variance_units(self) -> Tensor:
        return self.spread.square() * torch.tensor(self.gains, dtype=torch.float64)

    @property
    def may_be_off(self) -> Tensor:
        return torch.cat([member.may_be_off for member in self.members])

    def back(self, outputs: Tensor) -> Tensor:
        return torch.stack([m.back(outputs[..., k]) for k, m in enumerate(self.members)], -1)

    # Losses and scores

    def _scorable(self, y: Tensor) -> list[_Known]:
        return [known for known in self._known(y) if known.member.can_score(known.y)]

    def can_score(self, y: Tensor) -> bool:
        has_metric = any(self._has_the_metric(known.member) for known in self._scorable(y))
        return has_metric and bool(self.has_label(y).all())

    def _has_the_metric(self, member: Reals) -> bool:
        return isinstance(member, Flag) == (self.metric == Flag.metric)

    def _to_score(self, y: Tensor) -> list[_Known]:
        if not (found := self._scorable(y)):
            raise ValueError(f"No target differs among the {len(y)} scored labels. Label more.")
        return found

    def _mean_of(self, method: str, outputs: Tensor, y: Tensor) -> Tensor:
        """The mean of a member's score, over the targets that have the ``metric``."""
        scores = [
            getattr(k.member, method)(outputs[..., [k.column]][..., k.rows, :], k.y)
            for k in self._to_score(y)
            if self._has_the_metric(k.member)
        ]
        return torch.stack(scores).mean(0)

    def score(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self._mean_of("score", outputs, y)

    def skill(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self._mean_of("skill", outputs, y)

    def point_scores(self, outputs: Tensor, y: Tensor) -> Scores:
        found = self._to_score(y)
        return _means([k.member.point_scores(outputs[k.rows, k.column], k.y) for k in found])

    def loss(self, outputs: Tensor, y: Tensor, sharpness: Any = None) -> Tensor:
        """The errors are pooled, so that no target which is easy to hit sets the kernel for all."""
        table = self.table(y)
        errors = ((outputs - table.nan_to_num(0)) / self.spread * table.isfinite()).square()
        mean = errors.sum((-2, -1)) / (count := table.isfinite().sum())
        return count / 2 * (mean + torch.finfo(mean.dtype).eps).log()

    # Predictions

    def rescaled(self, held_out: Moments, y: Tensor) -> tuple[Self, Moments]:
        if held_out.variance is None or held_out.latent_variance is None:
            return self, held_out
        factors = self.errors(held_out, y).square().nanmean(0).nan_to_num(1).clamp_min(_LEAST_GAIN)
        factors /= (factors * (earlier := factors.new_tensor(self.gains))).mean()
        gains = tuple((factors * earlier).tolist())
        variances = factors * held_out.variance, factors * held_out.latent_variance
        return replace(self, gains=gains), Moments(held_out.mean, *variances)

    def calibrated(self, held_out: Moments, y: Tensor, left_out: int, tuned: int) -> Self:
        members = list(self.members)
        for known in self._known(y):
            own = int(known.rows[:left_out].sum()) or len(known.y)
            if own:
                members[known.column] = known.member.calibrated(
                    known.of(held_out), known.y, own, tuned
                )
        calibrated = self.joined(members)
        errors = self.errors(held_out, y)[:, [not isinstance(member, Flag) for member in members]]
        if errors.isnan().all():
            return calibrated
        return replace(calibrated, tails=Tails.fit(errors[~errors.isnan()], tuned))

    def fitted_values(self) -> dict[str, Any]:
        each = [member.fitted_values() for member in self.members]
        found = {name: [own.get(name) for own in each] for values in each for name in values}
        return {name: own[0] if len(set(own)) == 1 else own for name, own in found.items()}

    def _stacked(self, moments: Moments, method: str, *arguments: Any) -> Any:
        """What a method of each member makes of its own moments, side by side."""
        found = [
            getattr(member, method)(moments[:, column], *arguments)
            for column, member in enumerate(self.apart().values())
        ]
        if isinstance(found[0], Moments):
            return Moments.side_by_side(found)
        if isinstance(found[0], tuple):
            return tuple(map(torch.column_stack, zip(*found, strict=True)))
        return torch.column_stack(found)

    def widened(self, moments: Moments, doubts: Tensor, is_reached: Tensor) -> Moments:
        return self._stacked(moments, "widened", doubts, is_reached)

    def target_moments(self, moments: Moments) -> Moments:
        return self._stacked(moments, "target_moments")

    def best_guess(self, moments: Moments) -> Tensor:
        return self._stacked(moments, "best_guess")

    def expected(self, moments: Moments) -> Tensor:
        return self._stacked(moments, "expected")

    def interval(self, moments: Moments, level: float) -> Intervals:
        return self._stacked(moments, "interval", level)

    def conformal_sets(self, moments: Moments, level: float) -> Intervals:
        return self._stacked(moments, "conformal_sets", level)

    def log_losses(self, moments: Moments, y: Tensor) -> Tensor:
        return self._with_gaps(y, lambda k: k.member.log_losses(k.of(moments), k.y)).nanmean(1)

    def scores_by_target(self, moments: Moments, y: Tensor) -> dict[str, Scores]:
        return {
            self.names[k.column]: k.member.scores(k.of(moments), k.y) for k in self._to_score(y)
        }

    def scores(self, moments: Moments, y: Tensor) -> Scores:
        return _means(list(self.scores_by_target(moments, y).values()))

    def doubts(self, moments: Moments, y: Tensor) -> Tensor:
        return self._with_gaps(y, lambda k: k.member.doubts(k.of(moments), k.y))

    def disagrees(self, moments: Moments, y: Tensor) -> Tensor:
        return (self._with_gaps(y, lambda k: k.member.disagrees(k.of(moments), k.y)) > 0).any(1)

    def suspicions(self, moments: Moments, y: Tensor) -> Tensor:
        each = self._with_gaps(y, lambda k: k.member.suspicions(k.of(moments), k.y))
        return each.nan_to_num(0).amax(1)

    def sized_on(self, moments: Moments, y: Tensor) -> Self:
        return replace(super().sized_on(moments, y), conformity_strata=y)

    def coverage_and_size(self, sets: Intervals, y: Tensor) -> tuple[float, float]:
        is_known = ~y.isnan()
        return super().coverage_and_size((sets[0][is_known], sets[1][is_known]), y[is_known])

    # Words and columns

    def outputs_in_words(self, mean: Tensor, names: Sequence[str]) -> dict[int, str]:
        return {k: f"{m.modelled} of target {self.names[k]}" for k, m in enumerate(self.members)}

    def _by_target(self, columns: Callable[[int, Reals], Columns]) -> Columns:
        """Each member's columns, with the target's name at the end of theirs."""
        return {
            f"{what}_{self.names[k]}": cells
            for k, member in enumerate(self.members)
            for what, cells in columns(k, member).items()
        }

    def prediction_columns(self, moments: Moments, names: Sequence[str]) -> Columns:
        return self._by_target(lambda k, member: member.prediction_columns(moments[:, k], ()))

    def label_columns(self, y: Tensor, names: Sequence[str]) -> Columns:
        return self._by_target(lambda k, member: member.label_columns(y[:, k], ()))

    def conformal_columns(self, sets: Intervals, names: Sequence[str]) -> Columns:
        low, high = sets
        return self._by_target(lambda k, m: m.conformal_columns((low[:, k], high[:, k]), ()))

    def network_moments(self, outputs: Tensor, y: Tensor) -> tuple[Self, Moments]:
        each = (m.network_moments(outputs[:, [k]], y[:, k]) for k, m in enumerate(self.members))
        members, moments = zip(*each, strict=True)
        return self.joined(members), Moments.side_by_side(moments)


def _means(each: list[Scores]) -> Scores:
    names = dict.fromkeys(name for scores in each for name in scores)
    return {name: float(np.mean([own[name] for own in each if name in own])) for name in names}
