"""Choosing a GP's hyperparameters: by marginal likelihood, or on the validation nodes."""

from __future__ import annotations

import contextlib
import itertools
import math
import warnings
from collections.abc import Collection, Iterator
from typing import cast

import gpytorch
import numpy as np
import torch
from linear_operator import to_linear_operator
from torch import Tensor

from gnn_limits import memory, progress
from gnn_limits.engine.request import estimated_operations
from gnn_limits.gp.fitted import Hyperparameters
from gnn_limits.gp.minimize import minimize
from gnn_limits.gp.ridge import select_ridge, unit_diagonal
from gnn_limits.gp.source import KernelSource, with_variances
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.task import Task
from gnn_limits.layers.base import Layer

ZERO_KERNEL = "The kernel is 0 on every training node. Check that they have features and edges."
NOISE_RATIOS = torch.logspace(-6, 3, 91, dtype=torch.float64)  # to the kernel's mean variance
# Natural logarithms. Targets have variance 1, and the kernel is divided by its mean variance.
_SCALE_RANGE = math.log(1e-6), math.log(1e6)
_NOISE_RANGE = math.log(1e-6), math.log(1e1)
# Factors on a variance's start. Far above it activations saturate, and quadrature is slow.
_FACTORS = {"weight_var": (1 / 30, 30), "bias_var": (1e-4, 100), "attention_var": (1 / 30, 30)}
_USUAL_EVALUATIONS, _MOST_EVALUATIONS = 12, 100
_MOST_STARTS, _FLAT_NATS = 3, 2.0  # a steeper slope at the end calls for another start
_NEGLIGIBLE_NATS = 0.003  # a step that gains less log likelihood is the last


def _variants(kernel: Tensor, unit: bool | None) -> dict[bool, Tensor]:
    if not kernel.diagonal().max() > 0:
        raise ValueError(ZERO_KERNEL)
    units = (False, True) if unit is None else (unit,)
    return {u: unit_diagonal(kernel, kernel.diag(), kernel.diag()) if u else kernel for u in units}


def profile(kernel: Tensor, targets: Tensor, ridges: Tensor) -> tuple[float, float, float]:
    """The best log likelihood, scale and noise among these ratios of noise to scale."""
    spectrum, basis = torch.linalg.eigh(kernel)
    shifted = spectrum.clamp_min(0) + ridges[:, None]
    scales = ((basis.T @ targets).square().mean(1) / shifted).mean(1)
    scales = scales.clamp_min(math.exp(_SCALE_RANGE[0]) / kernel.diagonal().mean())
    likelihoods = -(scales.log() + shifted.log().mean(1))
    best = int(likelihoods.argmax())
    return float(likelihoods[best]), float(scales[best]), float(scales[best] * ridges[best])


def starting_layers(
    layers: tuple[Layer, ...], graph: Graph, learn: Collection[str]
) -> tuple[Layer, ...]:
    """A variance of 0 that is to be learnt starts at a small value."""
    power = graph.features.squared_norms(np.arange(len(graph))).mean().item()
    small = {"bias_var": 0.1 * (power / graph.features.width or 1)}
    return with_variances(layers, {(name, 0.0): small.get(name, 0.1) for name in learn})


def exact_hyperparameters(
    source: KernelSource,
    task: Task,
    targets: Tensor,
    unit: bool | None,
    learn: Collection[str] | None,
) -> Hyperparameters:
    """By marginal likelihood, which may change those in ``learn``. Without it, by validation."""
    count = len(task.train)
    what, size = f"an exact GP on {count:,} training nodes", 80 * count**2
    remedy = "Use fewer of them (--train-size), or approximate the kernel (--inducing)."
    memory.require(size, f"Fitting {what}", remedy)
    if learn is None:
        with progress.job(what, 30 * count**3, size):
            return _by_validation(source, task, targets, unit)
    operations = (30.0 + 8 * _USUAL_EVALUATIONS) * count**3
    if learnt := sum(name in learn for name, _ in source.slots):
        request = source.layers, cast(Graph, source.graph), task.train, task.train, source.kind
        operations += (
            (1 + learnt) * _USUAL_EVALUATIONS * estimated_operations(*request, source.max_memory)
        )
    with (
        progress.job(what, operations, size) as track,
        contextlib.closing(tick for tick in track(itertools.count(), 0)) as ticks,
    ):
        return _by_marginal_likelihood(source, task, targets, unit, learn, ticks)


def _by_validation(
    source: KernelSource, task: Task, targets: Tensor, unit: bool | None
) -> Hyperparameters:
    """The ridge of the best validation score, and the most likely scale at that ridge."""
    values = torch.tensor([value for _, value in source.slots], dtype=torch.float64)
    train = source(values, task.train, task.train)
    val, fits = source(values, task.val, task.train), []
    for is_unit, kernel in _variants(train, unit).items():
        cross = unit_diagonal(val, source(values, task.val, None), train.diag()) if is_unit else val
        fits.append((select_ridge(kernel, cross, task, centre=True), is_unit, kernel))
    fit, is_unit, kernel = max(fits, key=lambda candidate: candidate[0].merit)
    _, scale, noise = profile(kernel, targets, kernel.new_tensor([fit.ridge]))
    return Hyperparameters(source.layers, is_unit, scale, noise)


def _by_marginal_likelihood(
    source: KernelSource,
    task: Task,
    targets: Tensor,
    unit: bool | None,
    learn: Collection[str],
    ticks: Iterator[int],
) -> Hyperparameters:
    """A grid over the noise settles the normalisation and the start. L-BFGS-B does the rest.

    Each evaluation takes one of ``ticks``.
    """
    starts = torch.tensor([value for _, value in source.slots], dtype=torch.float64)
    candidates = []
    for is_unit, kernel in _variants(source(starts, task.train, task.train), unit).items():
        candidates.append(
            (*profile(kernel / kernel.diagonal().mean(), targets, NOISE_RATIOS), is_unit)
        )
    _, scale, noise, is_unit = max(candidates)
    free = torch.tensor([i for i, (name, _) in enumerate(source.slots) if name in learn]).long()

    step = torch.finfo(cast(Graph, source.graph).features.like.dtype).eps ** 0.25

    def kernel_at(values: Tensor) -> Tensor:
        source.keep_only(values[None])
        return _variants(source(values, task.train, task.train), is_unit)[is_unit]

    def unpack(logs: Tensor) -> tuple[Hyperparameters, Tensor]:
        values = starts.index_put((free,), starts[free] * logs.detach()[2:].exp())
        kernel = here = kernel_at(values)
        # With so few variances, differences on the tuned path are far faster than autograd. They
        # only steer the search: each likelihood is exact.
        for slot, log in zip(free, logs[2:], strict=True) if logs.requires_grad else ():
            there = kernel_at(values.index_put((slot,), values[slot] * math.exp(step)))
            kernel = kernel + (log - log.detach()) * ((there - here) / step)
        scale, noise = logs[0].exp() / kernel.diagonal().mean(), logs[1].exp()
        found = Hyperparameters(
            source.layers_at(values.tolist()), is_unit, scale.item(), noise.item()
        )
        return found, scale * kernel + torch.diag(noise.expand(len(kernel)))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs = torch.tensor(point, requires_grad=True)
        next(ticks)
        # Left alone, GPyTorch turns to conjugate gradients above 800 rows.
        with torch.enable_grad(), gpytorch.settings.fast_computations(False, False, False):
            covariance = to_linear_operator(unpack(logs)[1])
            fit, volume = covariance.inv_quad_logdet(targets, logdet=True)
            loss = (fit / targets.shape[1] + volume) / (2 * len(targets))
            return loss.item(), torch.autograd.grad(loss, logs)[0].numpy()

    ranges = [np.log(_FACTORS[name]) for name, _ in source.slots if name in learn]
    bounds = np.array([_SCALE_RANGE, _NOISE_RANGE, *ranges])
    start = np.clip([math.log(scale), math.log(noise), *[0.0] * len(free)], *bounds.T)
    negligible = _NEGLIGIBLE_NATS / targets.numel()
    options = {"maxfun": _MOST_EVALUATIONS, "ftol": negligible, "gtol": negligible}
    for _ in range(_MOST_STARTS):  # in a curved valley, one short step can end a run too early
        result = minimize(objective, start, jac=True, bounds=bounds, options=options)
        start = result.x
        slope = np.clip(start - result.jac, *bounds.T) - start
        if result.status == 1 or abs(slope).max() * targets.numel() < _FLAT_NATS:
            break
    if result.status == 1:
        warnings.warn(
            f"The marginal likelihood was still rising after {result.nfev} evaluations.",
            stacklevel=4,
        )
    return unpack(torch.tensor(result.x))[0]
