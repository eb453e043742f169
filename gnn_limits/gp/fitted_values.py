"""A fitted GP's hyperparameters as plain data, in the units of its targets."""

import itertools
from collections import defaultdict
from typing import Any

from gnn_limits.gp.fitted import Fitted, Hyperparameters
from gnn_limits.gp.low_rank import LowRank
from gnn_limits.gp.prior.learning import learnt_parts
from gnn_limits.layers.sequence import VARIANCES
from gnn_limits.layers.sums import summands
from gnn_limits.models.architecture import Architecture, summand_names


def fitted_values(state: Fitted, architecture: Architecture) -> dict[str, Any]:
    """``NodeGP.fitted_values``."""
    squares = state.targets.spread.square()
    sizes = {"scale": state.values.scale, "noise": state.values.noise, "jitter": state.jitter}
    values = _prior_values(state.values, architecture)
    values |= {name: _one_or_all((size * squares).tolist()) for name, size in sizes.items()}
    stretch = len(state.train) * float(squares.log().sum()) / 2
    values["unit_diagonal"] = state.values.unit_diagonal
    values["log_marginal_likelihood"] = state.log_likelihood() - stretch
    calibration = state.calibration._asdict() if state.calibration else {}
    values |= {name: calibration.pop(name) for name in ("temperature", "exponent") if calibration}
    if isinstance(state, LowRank):
        values |= {"inducing": len(state.inducing)} | state.errors
    if not state.tails.is_gaussian:
        values |= {"tail_degrees": state.tails.degrees, "tail_scale": state.tails.scale}
    return values | calibration


def _prior_values(fitted: Hyperparameters, architecture: Architecture) -> dict[str, Any]:
    """The variances and, for a sum, the weights."""
    report, parts = defaultdict[str, Any](dict), summands(fitted.layers).values()
    names = summand_names(architecture, len(parts))
    for variance, (name, part) in itertools.product(VARIANCES, zip(names, parts, strict=True)):
        if values := [v for path, v in part.variances().items() if path[-1] == variance]:
            report[variance][name] = _one_or_all(values)
    shares = [part.share for part in learnt_parts(architecture)]
    if len(parts) == 1 and not shares:
        return {variance: by_name[names[0]] for variance, by_name in report.items()}
    weights = fitted.weights or shares or [1.0] * len(parts)
    return {**report, "weights": dict(zip(names, weights, strict=True))}


def _one_or_all(values: list[float]) -> float | list[float]:
    return values[0] if len(set(values)) == 1 else values
