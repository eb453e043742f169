"""Maximising the marginal likelihood of a GPyTorch ``ExactGP`` over a ``NodeKernel``."""

import contextlib
import functools
import itertools
import math
import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch.kernels import Kernel
from linear_operator import to_linear_operator
from linear_operator.utils.errors import NanError, NotPSDError
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp import selection
from gnn_limits.gp.correlation import unit_diagonal
from gnn_limits.gp.fitted import Hyperparameters
from gnn_limits.gp.kernel import learnable
from gnn_limits.gp.minimize import minimize
from gnn_limits.gp.targets import Labels
from gnn_limits.layers.sums import summands

# The targets have variance 1, and the kernel is divided by its mean variance.
_SCALE_RANGE, _NOISE_RANGE = (selection.LEAST_SCALE, 1e6), (1e-6, 10)
# Factors on each start. Far above a variance's, activations saturate and quadrature is slow.
_FACTORS = {
    "weight_var": (1 / 30, 30),
    "bias_var": (1e-4, 100),
    "attention_var": (1 / 30, 30),
}
_WEIGHT_FACTORS = 1e-4, 1e4
_LEAD = 1000  # times the share of each other summand, for one that starts in the lead
_SMALL_START = 0.1  # of a variance that is 0; for a bias, times the mean squared feature
_USUAL_EVALUATIONS, _MOST_EVALUATIONS = 12, 100
_MOST_STARTS, _FLAT_NATS = 3, 2.0  # a steeper slope at the end calls for another start
_NEGLIGIBLE_NATS = 0.003  # a step that gains less log likelihood is the last
_EVALUATION_OPERATIONS = 8  # times the cube of the nodes: a Cholesky factor and its gradient


def _logarithmic() -> gpytorch.constraints.Positive:
    return gpytorch.constraints.Positive(transform=torch.exp, inv_transform=torch.log)


class NormalisedGP(gpytorch.models.ExactGP):
    """Independent outputs with the covariance ``scale · K / mean(diag K) + noise · I``.

    ``K = Σ weights[k] · kernels[k]`` has a ``NodeKernel`` for each summand of the architecture. The
    division keeps the scale apart from the variances, and makes GPyTorch's absolute jitter
    negligible. Each raw parameter is a logarithm.
    """

    def __init__(self, kernels: list[Kernel], labels: Labels) -> None:
        noise = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=_logarithmic())
        super().__init__(torch.from_numpy(labels.task.train), labels.standard.T, noise)
        self.kernels: Any = torch.nn.ModuleList(kernels)
        self.raw_scale, self.unit_diagonal = torch.nn.Parameter(torch.zeros(1)), False
        self.raw_weights = torch.nn.Parameter(torch.zeros(len(kernels)))
        self.double()

    def covariance(self, ids: Tensor) -> Tensor:
        """``K``."""
        parts = zip(self.raw_weights.softmax(0), self.kernels, strict=True)
        kernel = functools.reduce(
            torch.add, (weight * part(ids).to_dense() for weight, part in parts)
        )
        return unit_diagonal(kernel) if self.unit_diagonal else kernel

    def forward(self, ids: Tensor) -> gpytorch.distributions.MultivariateNormal:
        kernel = self.covariance(ids)
        scaled = to_linear_operator(kernel * (self.raw_scale.exp() / kernel.diagonal().mean()))
        return gpytorch.distributions.MultivariateNormal(kernel.new_zeros(len(ids)), scaled)

    def start(self, labels: Labels, unit: bool | None) -> None:
        """Choose all but the variances, with equal shares for the summands or one in the lead."""
        (ids,), count = self.train_inputs, len(self.kernels)
        sizes = torch.stack([kernel(ids).to_dense().trace() for kernel in self.kernels])

        def candidates(lead: Tensor) -> Iterator[selection.Candidate]:
            self.raw_weights.copy_(logs := lead * math.log(_LEAD) - sizes.where(sizes > 0, 1).log())
            return selection.kernel_candidates(
                block := self.covariance(ids), block.diag(), unit, logs
            )

        leads = torch.eye(count + (count > 1), count)  # the last row gives none the lead
        every = itertools.chain.from_iterable(map(candidates, leads))
        best = selection.choose(every, labels, selection.LIKELIHOOD)
        self.unit_diagonal = best.candidate.unit_diagonal
        self.raw_weights.copy_(best.candidate.label)
        self.raw_scale.fill_(math.log(best.scale * best.candidate.gram.diagonal().mean()))
        self.likelihood.raw_noise.fill_(math.log(best.noise))

    def optimise(self, learn: Collection[str], ticks: Iterator[int]) -> None:
        """L-BFGS-B on the scale, the noise, the weights and the variances in ``learn``."""
        parameters = [self.raw_scale, self.likelihood.raw_noise, self.raw_weights]
        ranges = [_SCALE_RANGE, _NOISE_RANGE, *np.outer(self.raw_weights.exp(), _WEIGHT_FACTORS)]
        for kernel in self.kernels:
            parameters += [
                p for name, p in kernel.named_parameters() if name.removeprefix("raw_") in learn
            ]
            ranges += [
                s.value * np.array(_FACTORS[s.name])
                for s in kernel._entries.shared
                if s.name in learn
            ]
        likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            """The negative log likelihood per target, and its gradient."""
            next(ticks)
            vector_to_parameters(torch.tensor(point), parameters)
            # Left alone, GPyTorch turns from Cholesky to conjugate gradients above 800 rows.
            with torch.enable_grad(), gpytorch.settings.fast_computations(False, False, False):
                loss = -likelihood(self(*self.train_inputs), self.train_targets).mean()
                gradients = torch.autograd.grad(loss, parameters)
            return loss.item(), parameters_to_vector(gradients).numpy()

        bounds, count = np.log(ranges), self.train_targets.numel()
        point, negligible = parameters_to_vector(parameters).numpy(), _NEGLIGIBLE_NATS / count
        options = {"maxfun": _MOST_EVALUATIONS, "ftol": negligible, "gtol": negligible}
        for _ in range(_MOST_STARTS):  # in a curved valley, one short step can end a run too early
            result = minimize(
                objective, point.clip(*bounds.T), jac=True, bounds=bounds, options=options
            )
            point, is_out_of_steps = result.x, result.status == 1
            slope = np.clip(point - result.jac, *bounds.T) - point
            if is_out_of_steps or abs(slope).max() * count < _FLAT_NATS:
                break
        if is_out_of_steps:
            warnings.warn(
                f"The marginal likelihood was still rising after {result.nfev} evaluations.",
                stacklevel=5,
            )
        vector_to_parameters(torch.tensor(point), parameters)


def maximise_likelihood(
    limit: LimitKernel, labels: Labels, unit: bool | None, learn: Collection[str]
) -> Hyperparameters:
    """The most likely scale, noise, weights of the summands, and variances named in ``learn``."""
    limit, train = _with_small_starts(limit, learn), labels.task.train
    learnt = [path for path in limit.layers.variances() if path[-1] in learn]
    blocks = (1 + len({path[-1] for path in learnt})) * limit.cost(train, train) if learnt else 0
    operations = _USUAL_EVALUATIONS * (_EVALUATION_OPERATIONS * len(train) ** 3 + blocks)
    kernels = {
        path: _summand_kernel(limit, part, learn) for path, part in summands(limit.layers).items()
    }
    # A sum goes on from each summand's own fit. From the start, it often ends below one of them.
    alone = [[kernel] for kernel in kernels.values()] if learnt and len(kernels) > 1 else []
    with (
        selection.exact_job(len(train), operations * (1 + bool(alone))) as track,
        contextlib.closing(tick for tick in track(itertools.count(), 0)) as ticks,
        torch.no_grad(),
        _plain_failure(limit.like.dtype),
    ):
        for some in [*alone, list(kernels.values())]:
            (model := NormalisedGP(some, labels)).start(labels, unit)
            model.optimise(learn, ticks)
        scale = model.raw_scale.exp() / model.covariance(*model.train_inputs).diagonal().mean()

    variances: dict[Any, float] = {}
    for prefix, kernel in kernels.items():
        own = kernel._entries.at(kernel._values().tolist()).layers.variances()
        variances |= {prefix + path: value for path, value in own.items()}
        del kernel._entries  # GPyTorch's reference cycles would keep its graph and blocks alive
    return Hyperparameters(
        limit.layers.with_values({path: variances[path] for path in learnt}),
        model.raw_weights.softmax(0).tolist() if len(kernels) > 1 else [],
        model.unit_diagonal,
        scale.item(),
        model.likelihood.noise.item(),
    )


@contextlib.contextmanager
def _plain_failure(dtype: torch.dtype) -> Iterator[None]:
    """Rounding can make a kernel indefinite where nodes are alike and the noise tends to 0."""
    remedy = "dtype float64" if dtype == torch.float32 else "the method 'validation'"
    try:
        yield
    except (NotPSDError, NanError) as error:
        raise FloatingPointError(
            f"The kernel cannot be factorised in {dtype}: some training nodes are too much alike. "
            f"Use {remedy}."
        ) from error


def _summand_kernel(limit: LimitKernel, layers: Any, learn: Collection[str]) -> Kernel:
    """That of one summand, whose gradient in the variances of ``learn`` is by differences."""
    options = {f"{p[-1]}_constraint": _logarithmic() for p, v in layers.variances().items() if v}
    kernel = learnable(replace(limit, layers=layers), **options)
    kernel._entries.by_differences = learn
    return kernel


def _with_small_starts(limit: LimitKernel, learn: Collection[str]) -> LimitKernel:
    """The kernel with a small value for each variance of 0 that is to be learnt."""
    zeros = [p for p, value in limit.layers.variances().items() if p[-1] in learn and not value]
    features = limit.node_graph.features
    power = (features.squared_norms().mean().item() / features.width if zeros else 0) or 1
    return limit.with_values(
        {p: _SMALL_START * (power if p[-1] == "bias_var" else 1) for p in zeros}
    )
