"""Maximising the marginal likelihood of a GPyTorch ``ExactGP`` over a ``NodeKernel``."""

import contextlib
import copy
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import gpytorch
import numpy as np
import torch
from gpytorch.kernels import Kernel
from linear_operator import to_linear_operator
from linear_operator.utils.errors import NanError, NotPSDError
from torch import Tensor

from gnn_limits.adapters.entries import difference_step
from gnn_limits.adapters.gpytorch_kernels import learnable
from gnn_limits.data.dataset import Dataset
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp.tuning import newton, selection
from gnn_limits.gp.tuning.selection import Hyperparameters
from gnn_limits.graph.field import positions
from gnn_limits.layers.sums import summands
from gnn_limits.primitives.covariance import cholesky, inverse_root
from gnn_limits.primitives.dispatch import empty

# The targets have variance 1, and the kernel is divided by its mean variance.
_SCALE_RANGE, _NOISE_RANGE = (selection.LEAST_SCALE, 1e6), (1e-6, 10)
# Factors on each start. Far above a variance's, activations saturate and quadrature is slow.
_FACTORS = {
    "weight_var": (1 / 30, 30),
    "bias_var": (1e-4, 100),
    "attention_var": (1 / 30, 30),
}
_WEIGHT_FACTORS = 1e-4, 1e4
_START_SAMPLE = 1500
_NEAR_BOUND = 2.0  # times its least value, up to which a bias counts as none
_LEAD = 1000  # times the share of each other summand, for one that starts in the lead
_SMALL_START = 0.1  # of a variance that is 0; for a bias, times the mean squared feature
_USUAL_STEPS, _STEPS_FOR_NOISE = 6, 2  # the second, if only the scale and the noise are learnt


def _logarithmic() -> gpytorch.constraints.Positive:
    return gpytorch.constraints.Positive(transform=torch.exp, inv_transform=torch.log)


class NormalisedGP(gpytorch.models.ExactGP):
    """Independent outputs with the covariance ``scale · K / mean(diag K) + noise · I``.

    ``K = Σ weights[k] · kernels[k]`` has a ``NodeKernel`` for each summand of the architecture. The
    division keeps the scale apart from the variances, and makes GPyTorch's absolute jitter
    negligible. Each raw parameter is a logarithm.
    """

    def __init__(self, kernels: list[Kernel], dataset: Dataset) -> None:
        noise = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=_logarithmic())
        super().__init__(torch.from_numpy(dataset.roles.train), dataset.targets.T, noise)
        self.kernels: Any = torch.nn.ModuleList(kernels)
        self.raw_scale, self.unit_diagonal = torch.nn.Parameter(torch.zeros(1)), False
        self.raw_weights = torch.nn.Parameter(torch.zeros(len(kernels)))
        self.double()

    def blocks(self) -> list[Tensor]:
        """Each summand's kernel on the training nodes."""
        return [kernel(*self.train_inputs).to_dense() for kernel in self.kernels]

    def covariance(self, blocks: Sequence[Tensor]) -> Tensor:
        """``K``, from the blocks of its summands."""
        kernel = empty(blocks[0].shape, blocks[0]).zero_()
        for weight, block in zip(self.raw_weights.softmax(0).tolist(), blocks, strict=True):
            kernel.add_(block, alpha=weight)
        if self.unit_diagonal:
            gains = inverse_root(kernel.diag())
            kernel.mul_(gains[:, None]).mul_(gains)
        return kernel

    def _scaled(self, blocks: Sequence[Tensor]) -> Tensor:
        kernel = self.covariance(blocks)
        return kernel.mul_(self.raw_scale.exp() / kernel.diagonal().mean())

    def noisy(self, blocks: Sequence[Tensor]) -> Tensor:
        """The covariance of the targets."""
        (kernel := self._scaled(blocks)).diagonal().add_(self.likelihood.noise)
        return kernel

    def forward(self, ids: Tensor) -> gpytorch.distributions.MultivariateNormal:
        kernel = self._scaled([part(ids).to_dense() for part in self.kernels])
        mean = kernel.new_zeros(len(ids))
        return gpytorch.distributions.MultivariateNormal(mean, to_linear_operator(kernel))

    def start(self, dataset: Dataset, unit: bool | None) -> None:
        """Choose all but the variances, with equal shares for the summands or one in the lead.

        A sample of the labels decides, since each candidate costs an eigendecomposition.
        """
        some = dataset.sampled(_START_SAMPLE, 0)
        places, count = positions(some.roles.train, dataset.roles.train), len(self.kernels)
        blocks = [block[places][:, places] for block in self.blocks()]
        sizes = torch.stack([block.trace() for block in blocks])

        def candidates(lead: Tensor) -> Iterator[selection.Candidate]:
            self.raw_weights.copy_(logs := lead * math.log(_LEAD) - sizes.where(sizes > 0, 1).log())
            block = self.covariance(blocks)
            return selection.kernel_candidates(block, block.diag(), unit, logs)

        leads = torch.eye(count + (count > 1), count)  # the last row gives none the lead
        every = itertools.chain.from_iterable(map(candidates, leads))
        best = selection.choose(every, some, selection.LIKELIHOOD)
        self.unit_diagonal = best.candidate.unit_diagonal
        self.raw_weights.copy_(best.candidate.label)
        self.raw_scale.fill_(math.log(best.scale * best.candidate.gram.diagonal().mean()))
        self.likelihood.raw_noise.fill_(math.log(best.noise))


class _Parameter(NamedTuple):
    """A view of one raw parameter, its bounds, and for a variance the summand that has it."""

    raw: Tensor
    bounds: Sequence[float]
    summand: int | None = None
    is_bias: bool = False


class _MarginalLikelihood:
    """A model's marginal likelihood, in its scale, noise, weights and learnt variances.

    Args:
        step: The step of the forward differences, in the logarithms.
    """

    def __init__(self, model: NormalisedGP, learn: Collection[str], step: float) -> None:
        self.model, self.step = model, step
        self.parameters = [
            _Parameter(model.raw_scale, _SCALE_RANGE),
            _Parameter(model.likelihood.raw_noise, _NOISE_RANGE),
        ]
        for raw in model.raw_weights if len(model.kernels) > 1 else []:
            self.parameters.append(_Parameter(raw, math.exp(raw) * np.array(_WEIGHT_FACTORS)))
        for index, kernel in enumerate(model.kernels):
            raws = (raw for vector in kernel.parameters() for raw in vector)
            self.parameters += [
                _Parameter(raw, value * np.array(_FACTORS[name]), index, name == "bias_var")
                for raw, (name, value, _) in zip(raws, kernel.entries.shared, strict=True)
                if name in learn
            ]

    def ascend(self) -> Iterator[None]:
        """Move the model to a local maximum, and yield after each step."""
        start = np.array([parameter.raw.item() for parameter in self.parameters])
        return newton.ascend(self, start, np.log([p.bounds for p in self.parameters]))

    def biases_in_use(self) -> list[_Parameter]:
        """The learnt bias variances that are not at their least value."""
        return [p for p in self.parameters if p.is_bias and p.raw.exp() > _NEAR_BOUND * p.bounds[0]]

    def move_to(self, point: np.ndarray) -> None:
        for parameter, value in zip(self.parameters, point, strict=True):
            parameter.raw.fill_(value)

    def value(self) -> float:
        model = self.model
        per_label = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        # Left alone, GPyTorch turns from Cholesky to conjugate gradients above 800 rows.
        with gpytorch.settings.fast_computations(False, False, False):
            values = per_label(model(*model.train_inputs), model.train_targets)
        return float(values.sum()) * model.train_targets.shape[1]

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and the average information, which lies between observed and expected.

        With ``C`` the covariance, ``Cᵢ`` its derivatives and ``a = C⁻¹ y``, each output adds
        ``(aᵀ Cᵢ a - tr C⁻¹ Cᵢ) / 2`` to the first and ``(Cᵢ a)ᵀ C⁻¹ (Cⱼ a) / 2`` to the second.
        """
        blocks, y = self.model.blocks(), self.model.train_targets.T
        covariance = self.model.noisy(blocks)
        precision = torch.cholesky_inverse(cholesky(covariance, 0.0)[0])
        weights = precision @ y
        gradient, pushes = [], []
        for parameter in self.parameters:
            change = self._moved(parameter, blocks).sub_(covariance).div_(self.step)
            pushes.append(change @ weights)
            trace = torch.tensordot(precision.mT, change)
            gradient.append(float((weights * pushes[-1]).sum() - y.shape[1] * trace) / 2)
        pushed = torch.stack(pushes)
        information = pushed.flatten(1) @ (precision @ pushed).flatten(1).T / 2
        return np.array(gradient), information.numpy()

    def _moved(self, parameter: _Parameter, blocks: list[Tensor]) -> Tensor:
        """The covariance a step further in ``parameter``. At most one block is computed anew."""
        model, before, blocks = self.model, parameter.raw.item(), list(blocks)
        parameter.raw.add_(self.step)
        if (index := parameter.summand) is not None:
            blocks[index] = model.kernels[index](*model.train_inputs).to_dense()
        covariance = model.noisy(blocks)
        parameter.raw.fill_(before)
        return covariance


def maximise_likelihood(
    limit: LimitKernel, dataset: Dataset, unit: bool | None, learn: Collection[str]
) -> Hyperparameters:
    """The most likely scale, noise, weights of the summands, and variances named in ``learn``."""
    limit, train = _with_small_starts(limit, learn), dataset.roles.train
    learnt = [path for path in limit.layers.variances() if path[-1] in learn]
    kernels = {path: _summand_kernel(limit, part) for path, part in summands(limit.layers).items()}
    # A sum goes on from each summand's own fit. From the start, it often ends below one of them.
    alone = [[kernel] for kernel in kernels.values()] if learnt and len(kernels) > 1 else []
    models = [NormalisedGP(some, dataset) for some in [*alone, list(kernels.values())]]

    likelihood = partial(_MarginalLikelihood, learn=learn, step=difference_step(limit.like.dtype))
    steps = itertools.chain.from_iterable(_fit(each, likelihood, dataset, unit) for each in models)
    with (
        selection.exact_job(len(train), usual_operations(limit, train, learn)) as track,
        torch.no_grad(),
        _plain_failure(limit.like.dtype),
    ):
        for _ in track(steps, len(models) * (1 + _usual_steps(limit, learn))):
            pass
        model = models[-1]
        scale = model.raw_scale.exp() / model.covariance(model.blocks()).diagonal().mean()

    variances: dict[Any, float] = {}
    for prefix, kernel in kernels.items():
        own = kernel.entries.at(kernel.shared_values().tolist()).layers.variances()
        variances |= {prefix + path: value for path, value in own.items()}
        del kernel.entries  # GPyTorch's reference cycles would keep its graph and blocks alive
    return Hyperparameters(
        limit.layers.with_values({path: variances[path] for path in learnt}),
        model.raw_weights.softmax(0).tolist() if len(kernels) > 1 else [],
        model.unit_diagonal,
        scale.item(),
        model.likelihood.noise.item(),
    )


def _fit(
    model: NormalisedGP,
    likelihood: Callable[[NormalisedGP], _MarginalLikelihood],
    dataset: Dataset,
    unit: bool | None,
) -> Iterator[None]:
    """Start ``model`` and move it to a maximum, and yield after each step.

    There is often another maximum without any bias. If a start there is higher, it goes on there.
    """
    model.start(dataset, unit)
    yield
    yield from (first := likelihood(model)).ascend()
    if not (biases := first.biases_in_use()):
        return
    state, is_unit, value = copy.deepcopy(model.state_dict()), model.unit_diagonal, first.value()
    for bias in biases:
        bias.raw.fill_(math.log(bias.bounds[0]))
    model.start(dataset, unit)
    if (second := likelihood(model)).value() > value:
        yield from second.ascend()
    else:
        model.load_state_dict(state)
        model.unit_diagonal = is_unit


def _learnt_names(limit: LimitKernel, learn: Collection[str]) -> set[str]:
    return {path[-1] for path in limit.layers.variances()}.intersection(learn)


def _usual_steps(limit: LimitKernel, learn: Collection[str]) -> int:
    is_sum = len(summands(limit.layers)) > 1
    return _USUAL_STEPS if is_sum or _learnt_names(limit, learn) else _STEPS_FOR_NOISE


def usual_operations(limit: LimitKernel, train: np.ndarray, learn: Collection[str]) -> float:
    """The time of ``maximise_likelihood``, as ``progress.job`` takes it."""
    steps, variances = _usual_steps(limit, learn), len(_learnt_names(limit, learn))
    start = 2 * selection.EIGH_OPERATIONS * min(len(train), _START_SAMPLE) ** 3
    step = (2 * selection.CHOLESKY_OPERATIONS + selection.INVERSE_OPERATIONS) * len(train) ** 3
    blocks = 1 + (steps * (1 + variances) if variances else 0)
    fits = 2 if variances and len(summands(limit.layers)) > 1 else 1  # first each summand alone
    return fits * (start + steps * step + blocks * limit.cost(train, train))


@contextlib.contextmanager
def _plain_failure(dtype: torch.dtype) -> Iterator[None]:
    """Give a remedy if rounding makes the kernel indefinite, as with alike nodes and no noise."""
    remedy = "dtype float64" if dtype == torch.float32 else "the method 'validation'"
    try:
        yield
    except (NotPSDError, NanError, FloatingPointError) as error:
        raise FloatingPointError(
            f"The kernel cannot be factorised in {dtype}: some training nodes are too much alike. "
            f"Use {remedy}."
        ) from error


def _summand_kernel(limit: LimitKernel, layers: Any) -> Kernel:
    """The GPyTorch kernel of one summand. Its raw parameters are log variances."""
    options = {f"{p[-1]}_constraint": _logarithmic() for p, v in layers.variances().items() if v}
    return learnable(replace(limit, layers=layers), **options)


def _with_small_starts(limit: LimitKernel, learn: Collection[str]) -> LimitKernel:
    """The kernel with a small value for each variance of 0 that is to be learnt."""
    zeros = [p for p, value in limit.layers.variances().items() if p[-1] in learn and not value]
    features = limit.node_graph.features
    power = (features.squared_norms().mean().item() / features.width if zeros else 0) or 1
    return limit.with_values(
        {p: _SMALL_START * (power if p[-1] == "bias_var" else 1) for p in zeros}
    )
