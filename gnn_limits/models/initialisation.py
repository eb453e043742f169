"""How a model's parameters were drawn."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import scipy
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from gnn_limits.models.calling import stand_in_for
from gnn_limits.models.network import seeded
from gnn_limits.models.refusals import Unsupported

NARROW = 8  # channels, with fewer of which a layer is far from any limit
_FEW = 32  # entries, from which no law can be told
_MOST_ALIKE = 0.3  # share of a random parameter's entries that may be equal
_BY_CHANCE = 1e-6  # a scheme under which the values are less likely than this is ruled out


class Law(NamedTuple):
    """The distribution of each entry of a parameter: Gaussian, uniform or a constant.

    For a vector that is taken as it stands, ``mean`` has each entry.
    """

    shape: tuple[int, ...]
    mean: float | tuple[float, ...]
    variance: float
    is_uniform: bool
    is_learnt: bool

    def sample(self, shape: Sequence[int], generator: torch.Generator) -> Tensor:
        values = torch.empty(shape, dtype=torch.float32)
        if not self.variance:
            means = torch.tensor(self.mean)  # a vector's entries lie along the first axis
            return values.copy_(means[:, None] if means.ndim and len(shape) > 1 else means)
        if self.is_uniform:
            bound = math.sqrt(3 * self.variance)
            return values.uniform_(-bound, bound, generator=generator)
        return values.normal_(0, math.sqrt(self.variance), generator=generator)


class Laws(dict[str, Law]):
    """The law of each of a model's parameters by name, found when it is first asked for."""

    def __init__(self, model: nn.Module) -> None:
        self._parameters, self._own = dict(model.named_parameters()), _own_variances(model)

    def __missing__(self, name: str) -> Law:
        values, own = self._parameters[name], self._own.get(name)
        shape, first = tuple(values.shape), float(values.detach().flatten()[:1].sum())
        if (values == first).all() and not (values.numel() == 1 and own and first):
            return self.setdefault(name, Law(shape, first, 0.0, False, values.requires_grad))
        if _is_given(values, own):
            entries = tuple(values.tolist())
            return self.setdefault(name, Law(shape, entries, 0.0, False, values.requires_grad))
        if values.numel() >= NARROW and _commonest_share(values) > _MOST_ALIKE:
            raise Unsupported(f"{name} is neither random nor all of one value.")
        for earlier in self:
            if values.numel() > 1 and values.equal(self._parameters[earlier]):
                raise Unsupported(f"{name} is a copy of {earlier}. Build each layer anew.")
        variance = _drawn_variance(name, values, [*filter(None, [own]), *_usual_variances(shape)])
        is_uniform = bool(values.abs().max() <= 1.01 * math.sqrt(3 * variance))
        return self.setdefault(name, Law(shape, 0.0, variance, is_uniform, values.requires_grad))


def _is_given(values: Tensor, own: float | None) -> bool:
    """Whether it is a vector that its module did not draw, and is sorted or too short to tell."""
    if values.ndim != 1:
        return False
    if len(values) > _FEW:
        return bool((values.diff() >= 0).all() or (values.diff() <= 0).all())
    return not (own and _fit(values, own) > _BY_CHANCE and not _has_a_mean(values))


def _commonest_share(values: Tensor) -> float:
    some = values.detach().flatten()[:10_000]
    return int(some.unique(return_counts=True)[1].max()) / len(some)


def _has_a_mean(values: Tensor) -> bool:
    values, count = values.detach().double(), values.numel()
    share = float(values.mean() ** 2 / values.square().mean())  # for a mean of 0, it is beta
    return count > 1 and scipy.stats.beta.sf(share, 1 / 2, (count - 1) / 2) < _BY_CHANCE


def _fit(values: Tensor, variance: float) -> float:
    """The chance of a sum of squares that far from what this variance gives."""
    ratio, count = float(values.detach().double().square().sum()) / variance, values.numel()
    return min(scipy.stats.chi2.cdf(ratio, count), scipy.stats.chi2.sf(ratio, count))


def _own_variances(model: nn.Module) -> Mapping[str, float]:
    """The variances with which the modules' own ``reset_parameters`` draw."""
    copy = stand_in_for(model)
    with seeded(0), _Variances() as drawn:
        for module in reversed(list(copy.modules())):  # a module may overrule its parts
            getattr(module, "reset_parameters", lambda: None)()
    found = {name: drawn.variances.get(p.data_ptr()) for name, p in copy.named_parameters()}
    return {name: variance for name, variance in found.items() if variance}


class _Variances(TorchDispatchMode):
    """Keeps the variance of the last draw into each tensor, by its address."""

    def __init__(self) -> None:
        super().__init__()
        self.variances: dict[int, float] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in (torch.ops.aten.uniform_.default, torch.ops.aten.normal_.default):
            first, second = list(args[1:]) + [0.0, 1.0][len(args) - 1 :]  # torch's defaults
            is_uniform = op is torch.ops.aten.uniform_.default
            variance = (second - first) ** 2 / 12 if is_uniform else second**2
            self.variances[args[0].data_ptr()] = variance
        return op(*args, **(kwargs or {}))


def _usual_variances(shape: Sequence[int]) -> list[float]:
    """Those of torch's, Glorot's, LeCun's and He's rules, whichever axis has the inputs."""
    fans = (1, *shape)[-2:] if shape else (1, 1)
    by_one_fan = [gain / fan for fan in fans for gain in (1 / 3, 1, 2)]
    return [*by_one_fan, 2 / sum(fans), 4 / sum(fans)]


def _drawn_variance(name: str, values: Tensor, schemes: Sequence[float]) -> float:
    """The first of ``schemes`` if ``values`` fit it, else the one that fits best, else their own.

    A scheme's variance is exact, where that of a few values would be far off.
    """
    if not (power := float(values.detach().double().square().mean())):
        return 0.0
    if _has_a_mean(values):
        raise Unsupported(
            f"{name} does not have mean 0. Pass a new model, whose parameters each start at one "
            "value, or at random around 0."
        )
    for variance in (schemes[0], min(schemes, key=lambda v: abs(math.log(power / v)))):
        if _fit(values, variance) > _BY_CHANCE:
            return variance
    warnings.warn(
        f"{name} follows no usual initialisation, so its own variance is taken. If the model has "
        "been trained, pass a new one: the limit describes it before training.",
        stacklevel=1,
    )
    return power
