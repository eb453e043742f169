"""Maximising the marginal likelihood of a GPyTorch ``ExactGP`` over a ``NodeKernel``."""

from __future__ import annotations

import contextlib
import itertools
import math
import warnings
from collections.abc import Collection, Iterator

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import Positive
from linear_operator import to_linear_operator
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from gnn_limits import progress
from gnn_limits.architecture import Architecture
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.gp import selection
from gnn_limits.gp.correlation import unit_diagonal
from gnn_limits.gp.hyperparameters import Hyperparameters, summands
from gnn_limits.gp.kernel import NodeKernel
from gnn_limits.gp.minimize import minimize
from gnn_limits.gp.targets import Targets
from gnn_limits.graph.task import Task
from gnn_limits.layers.sequence import LayerSequence

# The targets have variance 1, and the kernel is divided by its mean variance.
_SCALE_RANGE, _NOISE_RANGE = (selection.LEAST_SCALE, 1e6), (1e-6, 10)
# Factors on each start. Far above a variance's, activations saturate and quadrature is slow.
_FACTORS = {
    "weight_var": (1 / 30, 30),
    "bias_var": (1e-4, 100),
    "attention_var": (1 / 30, 30),
    "weights": (1e-4, 100),
}
_SMALL_START = 0.1  # of a variance that is 0; for a bias, times the mean squared feature
_USUAL_EVALUATIONS, _MOST_EVALUATIONS = 12, 100
_MOST_STARTS, _FLAT_NATS = 3, 2.0  # a steeper slope at the end calls for another start
_NEGLIGIBLE_NATS = 0.003  # a step that gains less log likelihood is the last
_EVALUATION_OPERATIONS = 8  # times the cube of the nodes: a Cholesky factor and its gradient


def _logarithmic() -> Positive:
    return Positive(transform=torch.exp, inv_transform=torch.log)


class NormalisedGP(gpytorch.models.ExactGP):
    """Independent outputs with the covariance ``scale · K / mean(diag K) + noise · I``.

    Each raw parameter is a logarithm. The division keeps the scale apart from the variances, and
    makes GPyTorch's absolute jitter negligible.
    """

    def __init__(self, ids: Tensor, targets: Tensor, kernel: NodeKernel) -> None:
        noise = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=_logarithmic())
        super().__init__(ids, targets.T, noise.double())
        self.kernel, self.unit_diagonal = kernel, False
        self.raw_scale = torch.nn.Parameter(torch.zeros(1, dtype=torch.float64))

    def covariance(self, ids: Tensor) -> Tensor:
        """``K``."""
        kernel = self.kernel(ids).to_dense()
        return unit_diagonal(kernel) if self.unit_diagonal else kernel

    def forward(self, ids: Tensor) -> gpytorch.distributions.MultivariateNormal:
        kernel = self.covariance(ids)
        scaled = to_linear_operator(kernel * (self.raw_scale.exp() / kernel.diagonal().mean()))
        return gpytorch.distributions.MultivariateNormal(kernel.new_zeros(len(ids)), scaled)


def maximise_likelihood(
    layers: LayerSequence,
    limit: LimitKernel,
    task: Task,
    targets: Targets,
    unit: bool | None,
    learn: Collection[str],
) -> Hyperparameters:
    """The most likely scale, noise, weights of the summands, and variances named in ``learn``.

    ``selection.choose`` settles the normalisation and the start, and L-BFGS-B does the rest.
    """
    layers = _with_small_starts(layers, limit, learn)
    kernel = _node_kernel(layers, limit, learn)
    model = NormalisedGP(ids := torch.from_numpy(task.train), targets.standard, kernel)
    count, variances = len(ids), sum(p.name in learn for e in kernel.entries for p in e.parameters)
    blocks = (1 + variances) * limit.cost(task.train, task.train) if variances else 0
    operations = _USUAL_EVALUATIONS * (_EVALUATION_OPERATIONS * count**3 + blocks)
    with (
        progress.job(
            f"an exact GP on {count:,} training nodes", operations, 80 * count**2
        ) as track,
        contextlib.closing(tick for tick in track(itertools.count(), 0)) as ticks,
        torch.no_grad(),
    ):
        if is_sum := len(kernel.entries) > 1:  # each summand starts with an equal share
            sizes = torch.stack([part.diagonal().mean() for part in kernel.summands(ids, ids)])
            kernel.weights = 1 / sizes.where(sizes > 0, 1)
        block = model.covariance(ids)
        candidates = selection.kernel_candidates(block, block.diagonal(), unit)
        start = selection.choose(candidates, targets, task, selection.LIKELIHOOD)
        model.unit_diagonal = start.candidate.unit_diagonal
        model.raw_scale.fill_(math.log(start.scale * start.candidate.gram.diagonal().mean()))
        model.likelihood.raw_noise.fill_(math.log(start.noise))
        del block, start
        _optimise(model, [*learn, "weights"], ticks)
        if is_sum:
            kernel.weights = kernel.weights / kernel.weights.sum()
        scale = model.raw_scale.exp() / model.covariance(ids).diagonal().mean()

    learnt = {path: value for path, value in kernel.variances().items() if path[-1] in learn}
    weights, noise = kernel.weights.tolist() if is_sum else [], model.likelihood.noise.item()
    return Hyperparameters(
        layers.variances() | learnt, weights, model.unit_diagonal, scale.item(), noise
    )


def _with_small_starts(
    layers: LayerSequence, limit: LimitKernel, learn: Collection[str]
) -> LayerSequence:
    """The layers with a small value for each variance of 0 that is to be learnt."""
    zeros = [path for path, value in layers.variances().items() if path[-1] in learn and not value]
    features = limit.node_graph.features
    power = (features.squared_norms().mean().item() / features.width if zeros else 0) or 1
    return layers.with_values(
        {p: _SMALL_START * (power if p[-1] == "bias_var" else 1) for p in zeros}
    )


def _node_kernel(layers: LayerSequence, limit: LimitKernel, learn: Collection[str]) -> NodeKernel:
    names = {path[-1] for path, value in layers.variances().items() if value}
    names |= {"weights"} if len(summands(layers)) > 1 else set()
    options: dict = {f"{name}_constraint": _logarithmic() for name in names}
    kernel = NodeKernel(
        Architecture(layers), limit.graph, str(limit.kind), max_memory=limit.max_memory, **options
    ).double()
    kernel.reset_parameters()  # now in float64
    for entries in kernel.entries:
        entries.by_differences = learn
    return kernel


def _optimise(model: NormalisedGP, names: list[str], ticks: Iterator[int]) -> None:
    """Move the scale, the noise and the kernel's parameters of these names to a maximum."""
    parameters = [model.raw_scale, model.likelihood.raw_noise]
    ranges = [np.log(_SCALE_RANGE), np.log(_NOISE_RANGE)]
    for name, raw in model.kernel.named_parameters():
        if raw.requires_grad_(name.removeprefix("raw_") in names).requires_grad:
            parameters.append(raw)
            ranges += [log + np.log(_FACTORS[name.removeprefix("raw_")]) for log in raw.tolist()]
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log likelihood of one target, and its gradient."""
        next(ticks)
        vector_to_parameters(torch.tensor(point), parameters)
        # Left alone, GPyTorch turns from Cholesky to conjugate gradients above 800 rows.
        with torch.enable_grad(), gpytorch.settings.fast_computations(False, False, False):
            loss = -likelihood(model(*model.train_inputs), model.train_targets).mean()
            return loss.item(), parameters_to_vector(torch.autograd.grad(loss, parameters)).numpy()

    bounds, count = np.array(ranges), model.train_targets.numel()
    point, negligible = (
        parameters_to_vector(parameters).numpy().clip(*bounds.T),
        _NEGLIGIBLE_NATS / count,
    )
    options = {"maxfun": _MOST_EVALUATIONS, "ftol": negligible, "gtol": negligible}
    for _ in range(_MOST_STARTS):  # in a curved valley, one short step can end a run too early
        result = minimize(objective, point, jac=True, bounds=bounds, options=options)
        point, is_out_of_steps = result.x, result.status == 1
        slope = np.clip(point - result.jac, *bounds.T) - point
        if is_out_of_steps or abs(slope).max() * count < _FLAT_NATS:
            break
    if is_out_of_steps:
        message = f"The marginal likelihood was still rising after {result.nfev} evaluations."
        warnings.warn(message, stacklevel=5)
    vector_to_parameters(torch.tensor(point), parameters)
