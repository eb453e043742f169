"""How well a kernel predicts labels that it has not seen, as a loss that can be minimised."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.folds import without_labels
from gnn_limits.data.gaps import noises, patterns
from gnn_limits.data.holding_out import Scheme
from gnn_limits.data.splits import sample
from gnn_limits.data.times import too_early
from gnn_limits.gp.tuning.outliers import Precision, amended_targets
from gnn_limits.likelihoods import Likelihood
from gnn_limits.likelihoods.minimize import minimize
from gnn_limits.primitives.covariance import cholesky

# The ridge is relative to the kernel's variance between nodes. Below its range, rounding decides.
_FIRST_RIDGE, _MOST_RIDGE = 0.1, 100.0
_LEAST_RIDGE = {torch.float32: 1e-3, torch.float64: 1e-5}
_FIRST_SHARPNESS, _SHARPNESS_RANGE = 4.0, (0.1, 150.0)  # an inverse temperature, for classes
_LOG_SHARE_RANGE = -12.0, 12.0
_PULL = 0.1  # nats for each squared unit by which a logarithm leaves its start
_CAUTION_IN_TIME = 20  # times that pull on the shares, since the future is not like the sample
_FEW = 30  # labels, at which that pull is twice as strong
_RIDGE_STEPS = {4.0: 0.0, 0.25: 2.0}  # factors on the ridge, and the nats that each has to gain
_MOST_HIDDEN, _MOST_VALIDATION = 128, 300  # where more than single labels are held out
_ENTRIES = 2**21  # of all the hidden labels' blocks together, which decides how many are scored
_NEGLIGIBLE_NATS = 0.02  # a step that gains less is the last


class Optimum(NamedTuple):
    """Where the loss is least: ``shares`` that add up to 1, a ridge and an inverse temperature."""

    shares: Tensor
    ridge: float
    sharpness: float


class HeldOutLoss:
    """The likelihood's loss on training and validation labels, each held out under a scheme.

    Args:
        dataset: A sample of the scheme's. If many of its examples are cut off, the kernel has to be
            that of the cut graph.

    Attributes:
        train: The ids of the training examples.
        rows: Those, and then the examples that are scored from their own row of the kernel.
    """

    def __init__(self, dataset: Dataset, scheme: Scheme, dtype: torch.dtype) -> None:
        self.dataset, self.train = dataset, dataset.roles.train
        self._least_ridge = _LEAST_RIDGE[dtype]
        self.rows = self._scored = np.concatenate([self.train, dataset.validation])
        self._scheme, self._places, self._is_earlier = scheme, None, None
        if dataset.times is not None:  # the sample is in their order
            times = torch.from_numpy(dataset.times[self.train])
            self._is_earlier = (times < times[:, None])[too_early(len(times)) :]
            self._scored = self.train[-len(self._is_earlier) :]
        if scheme.is_plain:
            return
        offered = np.concatenate([self.train, sample(dataset.validation, _MOST_VALIDATION)])
        folds = scheme.folds(scheme.scorable(offered, _MOST_HIDDEN), _MOST_HIDDEN)
        if scheme.are_many_cut_off:  # one side trains, and the other is cut off
            sides = scheme.cut.sides
            others = np.append(dataset.validation, self.train[sides[self.train]])
            self.train = self.train[~sides[self.train]]
            self.dataset = dataset.with_roles(train=self.train, val=others).for_fitting()
            folds = folds[folds.is_cut_off == sides[folds.ids]]
        else:
            folds = folds[~folds.is_cut_off]
        entries = int((folds.places(self.train) >= 0).sum(1).square().sum())
        affordable = len(folds.ids) * _ENTRIES // max(entries, 1)
        folds = folds[sample(np.arange(len(folds.ids)), affordable)]
        is_outside = ~np.isin(folds.ids, self.train)
        folds, outside = folds[np.argsort(is_outside, kind="stable")], folds[is_outside]
        self._scored, self._places = folds.ids, folds.places(self.train)
        self.rows = np.concatenate([self.train, outside.ids])

    @property
    def labels(self) -> Tensor:
        """Those of the scored examples, with any outliers amended."""
        return self.dataset.trusted[self._scored]

    def __call__(self, block: Tensor, ridge: Any, sharpness: Any) -> Tensor:
        """The loss in nats, for the kernel ``block`` between ``rows`` and ``train``."""
        return self.dataset.likelihood.loss(self.means(block, ridge), self.labels, sharpness)

    def means(self, block: Tensor, ridge: Any) -> Tensor:
        """The prediction for each scored example, from the training labels that it may see."""
        targets = self.dataset.targets
        means = targets.new_empty(len(self._scored), targets.shape[1])
        for outputs, is_known in patterns(targets):
            noise = noises(ridge, is_known)
            means[:, outputs] = self._regressed(block, noise, targets[:, outputs].nan_to_num(0))
        return self.dataset.likelihood.restored(means)

    def _regressed(self, block: Tensor, noise: Tensor, targets: Tensor) -> Tensor:
        """The standardised ``means`` of these targets, under each training label's ``noise``."""
        count = len(self.train)
        gram = block[:count] + noise.diag()
        if self._is_earlier is not None:
            lower, _ = cholesky(gram, 0.0)
            surprises = torch.linalg.solve_triangular(lower, targets, upper=False)
            return (lower[-len(self._is_earlier) :] * self._is_earlier) @ surprises
        if (places := self._places) is None:
            weights, precisions = _Solve.apply(gram, targets)
            return torch.cat([targets - weights / precisions[:, None], block[count:] @ weights])
        inverse, inside = gram.inverse(), len(places) - len(block[count:])
        pulls, outside = inverse @ targets, block[count:] @ inverse
        means = torch.cat([targets[places[:inside, 0]], block[count:] @ pulls])
        own = torch.eye(1, places.shape[1]).expand(inside, -1)  # a label reads itself
        weights = torch.cat([own, outside.gather(1, places[inside:].clamp_min(0))])
        lost, _ = without_labels(Precision.of(inverse).blocks, places, weights, pulls)
        return means - lost

    def adopt(self, likelihood: Likelihood, block: Tensor) -> None:
        """From now on, score under ``likelihood``, with the outliers under ``block`` amended.

        A validation label may then be as far off as the worst training label, and no further.
        """
        self.dataset = dataset = replace(self.dataset, likelihood=likelihood).for_fitting()
        if not (may_be_off := dataset.likelihood.may_be_off).any():
            return
        count, table = len(self.train), likelihood.table(dataset.y[self.rows])
        inverse = (block[:count] + _FIRST_RIDGE * torch.eye(count)).inverse()
        copies = self._scheme.copies_among(self.train)
        own = amended_targets(Precision.of(inverse), table[:count], may_be_off, copies)
        pulls = inverse @ (own - own.nanmean(0)).nan_to_num(0)
        reach = (pulls / inverse.diagonal()[:, None]).abs().amax(0).where(may_be_off, torch.inf)
        predicted = block[count:] @ pulls + own.nanmean(0).nan_to_num(0)
        table = torch.cat([own, table[count:].clamp(predicted - reach, predicted + reach)])
        self.dataset = dataset.with_table(self.rows, table)

    def minimise(
        self, block: Callable[[Tensor], Tensor], count: int, steps: int, caution: float = 1.0
    ) -> Optimum:
        """The best ``count`` shares for the kernel ``block(shares)``, with a ridge.

        A weak pull towards equal shares keeps a few labels from deciding too much. ``caution``
        multiplies it.
        """
        start = np.log([*[1.0] * count, _FIRST_RIDGE, _FIRST_SHARPNESS])
        ridges = math.log(self._least_ridge), math.log(_MOST_RIDGE)
        bounds = [*[_LOG_SHARE_RANGE] * count, ridges, np.log(_SHARPNESS_RANGE)]
        strength = caution * _PULL * (1 + _FEW / len(self._scored))
        factors = torch.tensor(
            [1 if self.dataset.times is None else _CAUTION_IN_TIME] * count + [1]
        )

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            with torch.enable_grad():
                logs = torch.tensor(point, requires_grad=True)
                pull = strength * (factors * (logs - torch.from_numpy(start))[:-1].square()).sum()
                loss = self(block(logs[:count].softmax(0)), *logs[count:].exp()) + pull
                (gradient,) = torch.autograd.grad(loss / len(self._scored), logs)
            return loss.item() / len(self._scored), gradient.numpy()

        options = {"maxfun": steps, "ftol": _NEGLIGIBLE_NATS / len(self._scored)}
        point = minimize(objective, start, jac=True, bounds=bounds, options=options).x
        shares = torch.from_numpy(point[:count]).softmax(0)
        return Optimum(shares, *np.exp(point[count:]).tolist())

    def settled_ridge(self, block: Tensor, ridge: float) -> float:
        """``ridge``, moved in coarse steps for as long as the calibrated loss falls.

        ``minimise`` stops short where the labels are exact or pure noise, and its loss cannot tell
        a rare class's rate. A smaller ridge has to gain more, since it promises more.
        """
        nats = self._calibrated(block, ridge)
        for factor, least_gain in _RIDGE_STEPS.items():
            while True:
                moved = min(max(factor * ridge, self._least_ridge), _MOST_RIDGE)
                if not (moved_nats := self._calibrated(block, moved)) < nats - least_gain:
                    break
                ridge, nats = moved, moved_nats
        return ridge

    def _calibrated(self, block: Tensor, ridge: float) -> float:
        return self.dataset.likelihood.calibrated_loss(self.means(block, ridge), self.labels)

    def bound(self, ridge: float) -> str | None:
        """Whether ``ridge`` is at, or beyond, the "lower" or the "upper" end of its range."""
        if ridge < 1.001 * self._least_ridge:
            return "lower"
        return "upper" if 1.001 * ridge > _MOST_RIDGE else None


class _Solve(torch.autograd.Function):
    """``G⁻¹ y`` and the diagonal of ``G⁻¹``. Its gradient takes a single product of matrices."""

    @staticmethod
    def forward(ctx: Any, gram: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        inverse = torch.cholesky_inverse(cholesky(gram, 0.0)[0])
        ctx.save_for_backward(inverse, weights := inverse @ y)
        return weights, inverse.diagonal().clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (inverse, weights), (of_weights, of_diagonal) = ctx.saved_tensors, gradients
        through_weights = (inverse @ of_weights) @ weights.T
        return through_weights.addmm_(inverse * of_diagonal, inverse, beta=-1, alpha=-1), None
