"""What a solver has to define."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.folds import Folds, without_labels
from gnn_limits.data.splits import sample
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.tuning.outliers import Precision
from gnn_limits.gp.tuning.selection import LEAST_SCALE, Gram, Hyperparameters
from gnn_limits.layers.sums import summands, weighted
from gnn_limits.likelihoods.reals import rows
from gnn_limits.primitives.covariance import unit_diagonal

Inducing = int | str  # a number of inducing examples, "auto", "iterative" or "exact"

_COST_SAMPLE = 4000  # examples
_PER_LABEL, _PER_PREDICTION = 6, 3  # operations, for each pair of an example's partners


class Joint(NamedTuple):
    """The posterior means of some examples, and their covariance after and before the labels.

    ``posteriors`` has an index of the outputs that have the same gaps, with their covariance.
    """

    mean: Tensor
    posteriors: Sequence[tuple[Tensor | slice, Tensor]]
    prior: Tensor


class Reading(NamedTuple):
    """Some examples' posterior means and variances, and the weights of some labels in each mean."""

    mean: Tensor
    variance: Tensor
    weights: Tensor


@dataclass(eq=False)
class Solver(ABC):
    """The posterior of standardised targets, without the noise, on the CPU in float64.

    After ``start``, one of ``tune``, ``rescale`` and ``condition`` sets its values for good. A
    method that takes a ``kernel`` gets ``self.kernel``, or the same with further examples after
    its own. A subclass's further fields are stored in a model's file.

    Attributes:
        title: What a command calls it.
        most_hidden: The most labels that it can afford to hide for each of many predictions.
        refines_means: Whether ``mean`` is more exact than ``reading`` and ``regressed``.
        kernel: ``K``, at ``values``.
        train: The ids of the training examples.
        targets: Their standardised labels, of shape ``(examples, outputs)``.
    """

    title: ClassVar[str]
    most_hidden: ClassVar[int] = 200
    refines_means: ClassVar[bool] = False

    kernel: LimitKernel
    values: Hyperparameters
    train: np.ndarray
    targets: Tensor

    def __post_init__(self) -> None:
        self._set(self.values)

    def _set(self, values: Hyperparameters) -> None:
        self.values = values
        self.kernel = replace(self.kernel, layers=weighted(values.layers, values.weights))

    @staticmethod
    @abstractmethod
    def serves(dataset: Dataset) -> bool:
        """Whether it can solve for labels like these."""

    @staticmethod
    @abstractmethod
    def suits(inducing: Inducing, labels: int, kernel: LimitKernel) -> bool:
        """Whether it is the solver for so many training labels under this setting and kernel."""

    @staticmethod  # noqa: B027
    def require(labels: int) -> None:
        """Refuse so many labels if their solution cannot fit into memory."""

    @classmethod
    def start(cls, kernel: LimitKernel, dataset: Dataset, inducing: Inducing) -> Self:
        """The solver of the data set's training examples, at the kernel's own variances."""
        return cls(kernel, Hyperparameters(kernel.layers), dataset.roles.train, dataset.targets)

    @property
    def rank(self) -> int | None:
        """The rank of the kernel's approximation, or ``None`` if the kernel is exact."""
        return None

    @abstractmethod
    def tune(
        self, dataset: Dataset, criterion: str, unit: bool | None, learn: Collection[str]
    ) -> None:
        """Fit the values of an architecture's kernel by one of ``selection``'s criteria.

        Args:
            unit: Whether to scale the kernel to a unit diagonal, or ``None`` to choose.
            learn: The names of the variances that may change.
        """

    def rescale(self, dataset: Dataset, values: Hyperparameters) -> None:
        """Take on values that fix the noise only relative to the scale, as a learnt prior's do.

        The scale is the one at which left-out labels are as far off as their variances say.
        """
        self.condition(dataset, values)
        self.scale_to_errors(self.targets, *self.leave_one_out(slice(None)))

    @abstractmethod
    def condition(self, dataset: Dataset, values: Hyperparameters) -> None:
        """Take on values that were fitted to earlier labels."""

    def partners(self, labels: int) -> int:
        """With how many of so many labels the kernel compares each example."""
        return labels

    def cost(self, labels: int, predicted: int) -> float:
        """The operations to take in so many labels, and to predict so many other examples."""
        partners = self.partners(labels)
        pairs = (labels + predicted - partners / 2) * partners
        solving = (_PER_LABEL * labels + _PER_PREDICTION * predicted) * partners**2
        return pairs * self._pair_cost + solving

    @cached_property
    def _pair_cost(self) -> float:
        """The operations of one entry of the kernel, within the block of a sample."""
        rows = sample(np.arange(len(self.kernel.graph)), _COST_SAMPLE, seed=1)
        cols = sample(self.train, min(self.partners(len(self.train)), _COST_SAMPLE))
        return self.kernel.cost(rows, cols) / (len(rows) * len(cols))

    def tuning_cost(
        self, dataset: Dataset, criterion: str, unit: bool | None, learn: Collection[str]
    ) -> float:
        """The operations of ``tune``, if they grow with the labels."""
        return 0.0

    def reuse(self, known: Gram) -> None:  # noqa: B027
        """Take note of entries that its kernel will have, which it then need not compute."""

    def gram(self, places: np.ndarray) -> Tensor:
        """``K`` between the examples ``train[places]``, with any unit diagonal."""
        entries = self.kernel.block(self.train[places], self.train[places]).double().cpu()
        return unit_diagonal(entries) if self.values.unit_diagonal else entries

    def retarget(self, targets: Tensor) -> None:
        """Take on other labels for the same examples, before its values are set for good."""
        self.targets = targets

    def scale_to_errors(self, targets: Tensor, mean: Tensor, variance: Tensor) -> None:
        """Scale all variances so that these held-out labels are as far off as theirs say."""
        squares = (targets - mean).square() / rows(variance + self.noise)
        factor = max(float(squares.nanmean()), LEAST_SCALE)
        values = self.values
        self.values = replace(values, scale=factor * values.scale, noise=factor * values.noise)

    def moved(self, kernel: LimitKernel, places: np.ndarray) -> Self:
        """The solver on the graph of ``kernel``, where its example ``i`` is ``places[i]``."""
        return replace(self, kernel=kernel, train=places[self.train])

    def at_times(self, times: np.ndarray | None) -> Self:
        """The solver for examples that have these times, if it reads any."""
        return self

    @classmethod
    def own_fields(cls) -> list[str]:
        """The names of the fields that a subclass adds."""
        return [field.name for field in fields(cls)[len(fields(Solver)) :] if field.init]

    def fitted_values(self) -> dict[str, Any]:
        """The solver's own figures by name, such as the error of an approximation."""
        return {}

    @property
    def jitter(self) -> float:
        """What had to be added to the noise."""
        return 0.0

    @property
    def noise(self) -> float:
        return self.values.noise + self.jitter

    @abstractmethod
    def log_likelihood(self) -> float:
        """The log density of the standardised targets."""

    @abstractmethod
    def mean(self, kernel: LimitKernel, ids: np.ndarray) -> Tensor:
        """The posterior means, of shape ``(ids, outputs)``."""

    @abstractmethod
    def latent(self, kernel: LimitKernel, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        """The posterior means, and variances of shape ``(ids,)`` or, if they differ, likewise."""

    @abstractmethod
    def leave_one_out(self, which: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        """``latent`` for each of ``train[which]``, without its own label."""

    @abstractmethod
    def held_out(self, folds: Folds) -> tuple[Tensor, Tensor]:
        """``latent`` for the examples of ``folds``, each without its hidden labels.

        None of them may be cut off.
        """

    @abstractmethod
    def joint(self, ids: np.ndarray) -> Joint:
        """The joint distribution of these examples."""

    @abstractmethod
    def weights_without(self, example: int, hidden: Sequence[Tensor]) -> list[Tensor]:
        """For each mask of hidden labels, the weight of every label in one example's mean.

        There is a column for the whole kernel, and then one for each of ``part_kernels``.
        """

    def part_kernels(self) -> list[LimitKernel]:
        """A kernel for each summand of the prior."""
        return [replace(self.kernel, layers=part) for part in summands(self.kernel.layers).values()]


class Timeless(Solver):
    """A solver in which every label bears on every example, so that they have one ``precision``."""

    @staticmethod
    def serves(dataset: Dataset) -> bool:
        return dataset.times is None and not dataset.has_gaps

    @abstractmethod
    def regressed(self, ids: np.ndarray, targets: Tensor) -> Tensor:
        """The means that ``reading`` would give if the labels were ``targets``, of any width."""

    def leave_one_out(self, which: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        variance = 1 / self.precision.diagonal()
        mean = self.targets - self.precision.times(self.targets) * variance[:, None]
        return mean[which], (self.values.scale * variance[which] - self.noise).clamp_min(0)

    @property
    @abstractmethod
    def precision(self) -> Precision:
        """``(K + ridge · I)⁻¹`` on the training examples."""

    @abstractmethod
    def reading(self, ids: np.ndarray, places: Tensor, part: LimitKernel | None = None) -> Reading:
        """The posterior at ``ids``, with the weights of the labels at each one's row of ``places``.

        Given a ``part`` of the kernel's sum, only that ties these examples to the labels.
        """

    def held_out(self, folds: Folds) -> tuple[Tensor, Tensor]:
        places = folds.places(self.train)
        is_label = np.isin(folds.ids, self.train)
        mean = self.targets[places[:, 0]]  # a label reads itself, and is its first hidden one
        variance = torch.full_like(mean[:, 0], -self.noise)
        weights = torch.eye(1, places.shape[1], dtype=mean.dtype).repeat(len(places), 1)
        if (others := torch.from_numpy(~is_label)).any():
            found = self.reading(folds.ids[~is_label], places[others].clamp_min(0))
            mean[others], variance[others], weights[others] = found
        pulls = self.precision.times(self.targets)
        lost, gained = without_labels(self.precision.blocks, places, weights, pulls)
        return mean - lost, (variance + self.values.scale * gained).clamp_min(0)

    def weights_without(self, example: int, hidden: Sequence[Tensor]) -> list[Tensor]:
        ids, every = np.array([example]), torch.arange(len(self.train))[None]
        readings = [self.reading(ids, every, part) for part in [None, *self.part_kernels()]]
        weights, found = torch.cat([reading.weights for reading in readings]).T, []
        for places in (mask.nonzero()[:, 0] for mask in hidden):
            shifts = torch.zeros_like(weights)
            if len(places):
                shifts[places] = torch.linalg.solve(
                    self.precision.blocks(places[None])[0], weights[places]
                )
                shifts = self.precision.times(shifts)
            found.append((weights - shifts).index_fill(0, places, 0))
        return found
