"""A GP that predicts each example from strictly earlier labels.

In the order of time, ``K + ridge · I = L Lᵀ`` and ``e = L⁻¹ y``. An example whose row of the kernel
is ``k`` has the mean ``Σ v_j e_j`` over the earlier labels, where ``v = L⁻¹ k``. So one factor
serves all times.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.folds import Folds
from gnn_limits.data.gaps import noises, patterns
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.solvers.base import Inducing, Joint, Solver
from gnn_limits.gp.solvers.cholesky import Cholesky
from gnn_limits.gp.tuning import selection
from gnn_limits.gp.tuning.selection import Hyperparameters
from gnn_limits.primitives.covariance import cholesky, inverse_root
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.runtime import progress
from gnn_limits.schema.columns import places_of

WINDOW, STRIDE = 4000, 2000  # the fewest earlier labels that are read, and how many more may be
_TUNED, _JUDGING = 1500, 500  # labels for a named architecture
_LATEST = 2000  # labels, by whose errors the scale is set
# A surprise counts up to a factor times a quantile of all. A typo makes later labels surprising
# too, so tight fences come first, under which only the labels that are far off stand out.
_FENCES = (0.5, 10.0), (0.5, 10.0), (0.98, 3.0)
_ENTRIES = 2**24  # of a block of the kernel


class _Factor(NamedTuple):
    """``L`` and ``e`` on a window of labels, for the outputs that have the same gaps."""

    columns: Tensor
    lower: Tensor
    surprises: Tensor

    def whitened(self, cross: Tensor) -> Tensor:
        """``v`` for each row of the kernel."""
        return torch.linalg.solve_triangular(self.lower.mT, cross, upper=True, left=False)

    def moments(self, whitened: Tensor, prior: Tensor, counts: np.ndarray) -> Tensor:
        """Means and variances, stacked, from each one's first so many labels. It changes ``v``."""
        whitened.mul_(torch.arange(len(self.lower)) < torch.from_numpy(counts)[:, None])
        mean, left = whitened @ self.surprises, prior - whitened.square_().sum(1)
        return torch.stack([mean, left.clamp_min(0)[:, None].expand_as(mean)])


@dataclass(eq=False)
class Chronological(Solver):
    """Variances have a column for each output.

    Attributes:
        times: Each example's time.
        window: An example reads at least so many of the latest labels before it, or with 0 all.
            Where its labels begin depends on earlier labels alone.
        lots: A hash of each training example, which orders those of equal times.
    """

    title = "Chronological"

    times: np.ndarray
    window: int
    lots: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        if (
            len(self.times) <= self.train.max()
            or not np.isfinite(self.times).all()
            or self.window < 0
        ):
            raise ValueError("its times are not those of its examples")

    @staticmethod
    def serves(dataset: Dataset) -> bool:
        return dataset.times is not None

    @staticmethod
    def suits(inducing: Inducing, labels: int, kernel: LimitKernel) -> bool:
        if inducing not in ("auto", "exact"):
            raise ValueError(
                "Under --time, each prediction is exact on the latest labels. Leave out --inducing "
                "and --iterative, or inducing= in Python."
            )
        if inducing == "exact":
            selection.require_exact(labels)
        return True

    @classmethod
    def start(cls, kernel: LimitKernel, dataset: Dataset, inducing: Inducing) -> Self:
        assert dataset.times is not None
        lots = dataset.examples.hashes_of(dataset.roles.train)
        own = dataset.times, 0 if inducing == "exact" else WINDOW, lots
        return cls(
            kernel, Hyperparameters(kernel.layers), dataset.roles.train, dataset.targets, *own
        )

    def tune(
        self, dataset: Dataset, criterion: str, unit: bool | None, learn: Collection[str]
    ) -> None:
        """Fit the values to the latest labels."""
        some = dataset.without_gaps().sampled(
            _TUNED, 0 if criterion == selection.LIKELIHOOD else _JUDGING
        )
        exact = Cholesky.start(self.kernel, some, "exact")
        exact.tune(some, criterion, unit, learn)
        self.condition(dataset, exact.values)

    def condition(self, dataset: Dataset, values: Hyperparameters) -> None:
        self._set(values)
        vars(self).pop("_of_labels", None)

    def rescale(self, dataset: Dataset, values: Hyperparameters) -> None:
        """It also sets how far a label may surprise, so that no typo spoils all later means."""
        self.condition(dataset, values)
        latest = self._order[-_LATEST:]
        for level, fence in _FENCES if (may_be_off := dataset.likelihood.may_be_off).any() else ():
            surprises, before = self._surprises(latest).abs(), self._limits
            reach = fence * surprises.nanquantile(level, 0).nan_to_num(0) * may_be_off
            self.values = replace(values, reach=reach.tolist())
            if (surprises > before.minimum(self._limits)).any():
                self.condition(dataset, self.values)
        mean, variance = self.leave_one_out(latest)
        most = self._limits * self._unscaled_std(variance)
        self.scale_to_errors(self.targets[latest].clamp(mean - most, mean + most), mean, variance)

    def _surprises(self, which: np.ndarray) -> Tensor:
        mean, variance = self.leave_one_out(which)
        return (self.targets[which] - mean) / self._unscaled_std(variance)

    def _unscaled_std(self, variance: Tensor) -> Tensor:
        """The deviation of a label with this latent variance, in the units of ``L``."""
        return ((variance + self.noise) / self.values.scale).sqrt()

    @property
    def _limits(self) -> Tensor:
        reach = self.targets.new_tensor(self.values.reach or [0.0] * self.targets.shape[1])
        return reach.where(reach > 0, torch.inf)

    def at_times(self, times: np.ndarray | None) -> Self:
        assert times is not None
        return self if np.array_equal(times, self.times) else replace(self, times=times)

    def moved(self, kernel: LimitKernel, places: np.ndarray) -> Self:
        """It knows only its labels' times, until ``at_times`` gives all."""
        times = np.zeros(len(kernel.graph))
        times[places[self.train]] = self.times[self.train]
        return replace(self, kernel=kernel, train=places[self.train], times=times)

    def fitted_values(self) -> dict[str, Any]:
        return {"window": int(self.window)} if self._start(len(self.train)) else {}

    @cached_property
    def _order(self) -> np.ndarray:
        """The places of the labels in the order of time."""
        return np.lexsort([self.lots, self.times[self.train]])

    def _earlier(self, ids: np.ndarray) -> np.ndarray:
        """How many labels are strictly earlier than each example."""
        return np.searchsorted(self.times[self.train[self._order]], self.times[ids])

    def _start(self, earlier: Any) -> Any:
        """Where in ``_order`` the window begins for an example with so many earlier labels."""
        return np.maximum(earlier - self.window, 0) // STRIDE * STRIDE * (self.window > 0)

    def partners(self, labels: int) -> int:
        return min(labels, self.window + STRIDE) if self.window else labels

    def _places(self, start: int) -> np.ndarray:
        return self._order[start : start + self.partners(len(self.train))]

    def _gains(self, diagonal: Tensor) -> Tensor:
        return inverse_root(diagonal) if self.values.unit_diagonal else torch.ones_like(diagonal)

    def _factored(self, start: int) -> tuple[Tensor, Tensor, Iterator[_Factor]]:
        """The normalised kernel's diagonal on a window, the gains that gave it, and its factors."""
        labels, targets = self.train[places := self._places(start)], self.targets[places]
        gram = self.kernel.block(labels, labels).double().cpu()
        gram.mul_(gains := self._gains(gram.diag())).mul_(gains[:, None])

        def factors() -> Iterator[_Factor]:
            for outputs, is_known in patterns(targets):
                lower, _ = cholesky(gram, noises(self.values.ridge, is_known))
                own = targets[:, outputs].nan_to_num(0)
                surprises = _bounded_solve(lower, own, self._limits[outputs])
                yield _Factor(outputs.nonzero()[:, 0], lower, surprises)

        return gram.diag(), gains, factors()

    def _cross(
        self, kernel: LimitKernel, ids: np.ndarray, start: int, gains: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The normalised kernel of some examples with a window's labels, and with themselves."""
        block = kernel.block(ids, self.train[self._places(start)]).double().cpu()
        own = self._gains(diagonal := kernel.diag(ids).double().cpu())
        return block.mul_(gains).mul_(own[:, None]), diagonal * own.square()

    @cached_property
    def _of_labels(self) -> Tensor:
        """Each label's mean and unscaled variance, stacked, or NaN until they are known."""
        return self.targets.new_full((2, *self.targets.shape), torch.nan)

    def _in_window(self, kernel: LimitKernel, start: int, ids: np.ndarray) -> Tensor:
        """The means and the unscaled variances, stacked, of examples that read one window.

        Those of the window's own labels come from rows of its factor, and are kept.
        """
        diagonal, gains, factors = self._factored(start)
        earlier = self._earlier(self.train[places := self._places(start)])
        own, size = np.flatnonzero(self._start(earlier) == start), max(_ENTRIES // len(places), 1)
        found = self.targets.new_empty(2, len(ids), self.targets.shape[1])
        for factor in factors:
            for rows in (own[each] for each in even_slices(len(own), size)):
                moments = factor.moments(factor.lower[rows], diagonal[rows], earlier[rows] - start)
                self._of_labels[:, torch.from_numpy(places[rows, None]), factor.columns] = moments
            for batch in even_slices(len(ids), size):
                cross, prior = self._cross(kernel, ids[batch], start, gains)
                counts = self._earlier(ids[batch]) - start
                found[:, batch, factor.columns] = factor.moments(
                    factor.whitened(cross), prior, counts
                )
        return found

    def _each_window(self, ids: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each window that these examples read, with their places in ``ids``."""
        starts = self._start(self._earlier(ids))
        distinct, size = np.unique(starts).tolist(), len(self._places(0))
        labels = self.train[self._places(0)]
        each = self.kernel.cost(labels, labels) + selection.CHOLESKY_OPERATIONS * size**3
        what = f"predicting {len(ids):,} {self.kernel.unit}s in the order of time"
        with progress.job(what, len(distinct) * each, 32 * size**2) as track:
            for start in track(distinct, len(distinct)):
                yield start, np.flatnonzero(starts == start)

    def latent(self, kernel: LimitKernel, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        found = self.targets.new_full((2, len(ids), self.targets.shape[1]), torch.nan)
        is_label = (places := places_of(ids, self.train)) >= 0
        labels = torch.from_numpy(np.flatnonzero(is_label))
        found[:, labels] = self._of_labels[:, places[is_label]]
        wanted = np.flatnonzero(found[0, :, 0].isnan())
        for start, rows in self._each_window(ids[wanted]) if len(wanted) else ():
            rows = wanted[rows][~np.isin(places[wanted[rows]], self._places(start))]
            found[:, rows] = self._in_window(kernel, start, ids[rows])
            self._of_labels[:, places[rows[is_label[rows]]]] = found[:, rows[is_label[rows]]]
        found[:, labels] = self._of_labels[:, places[is_label]]
        return found[0], self.values.scale * found[1]

    def mean(self, kernel: LimitKernel, ids: np.ndarray) -> Tensor:
        return self.latent(kernel, ids)[0]

    def leave_one_out(self, which: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        return self.latent(self.kernel, self.train[which])

    def held_out(self, folds: Folds) -> tuple[Tensor, Tensor]:
        return self.latent(self.kernel, folds.ids)

    def log_likelihood(self) -> float:
        """The sum of each label's log density, given the earlier ones."""
        mean, variance = self.leave_one_out(slice(None))
        variance = variance + self.noise
        return (
            -float(
                ((self.targets - mean).square() / variance + (math.tau * variance).log()).nansum()
            )
            / 2
        )

    def joint(self, ids: np.ndarray) -> Joint:
        """It looks back from the end: all of the last window's labels count for every example."""
        _, gains, factors = self._factored(start := int(self._start(len(self.train))))
        square = self.kernel.block(ids, ids).double().cpu()
        cross, _ = self._cross(self.kernel, ids, start, gains)
        own, scale = self._gains(square.diag()), self.values.scale
        prior, mean = (
            scale * square * own * own[:, None],
            square.new_empty(len(ids), self.targets.shape[1]),
        )
        posteriors = []
        for factor in factors:
            mean[:, factor.columns] = (whitened := factor.whitened(cross)) @ factor.surprises
            posteriors.append((factor.columns, prior - scale * whitened @ whitened.T))
        return Joint(mean, posteriors, prior)

    def weights_without(self, example: int, hidden: Sequence[Tensor]) -> list[Tensor]:
        """``hidden`` has to be the gaps of each pattern. No later label has any weight."""
        ids = np.array([example])
        start = int(self._start(earlier := int(self._earlier(ids)[0])))
        places, kernels = (
            self._places(start)[: earlier - start],
            [self.kernel, *self.part_kernels()],
        )
        gram = self.kernel.block(self.train[places], self.train[places]).double().cpu()
        gains, own = self._gains(gram.diag()), self._gains(self.kernel.diag(ids).double().cpu())
        crosses = torch.cat(
            [each.block(ids, self.train[places]).double().cpu() for each in kernels]
        )
        found = []
        for is_hidden in hidden:
            noisy = (
                gram * gains * gains[:, None] + noises(self.values.ridge, ~is_hidden[places]).diag()
            )
            found.append(weights := gram.new_zeros(len(self.train), len(kernels)))
            weights[places] = torch.linalg.solve(noisy, (own * crosses * gains).T)
        return found


def _bounded_solve(lower: Tensor, targets: Tensor, limits: Tensor) -> Tensor:
    """``L⁻¹ y``, where a label beyond its limit counts for later ones as if it lay just there."""
    surprises = torch.linalg.solve_triangular(lower, targets, upper=False)
    if (surprises.abs() <= limits).all():
        return surprises
    left, columns, bounds = targets.numpy().copy(), lower.mT.numpy(), limits.numpy()
    for i, column in enumerate(columns):
        left[i] = (left[i] / column[i]).clip(-bounds, bounds)
        left[i + 1 :] -= column[i + 1 :, None] * left[i]
    return torch.from_numpy(left)
