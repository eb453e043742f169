"""The variance with which a model's parameters were drawn."""

import math
import warnings
from collections.abc import Sequence

from scipy import stats
from torch import Tensor

_BY_CHANCE = 1e-6  # a scheme under which the values are less likely than this is ruled out


def weight_schemes(fan_in: int, fan_out: int, is_glorot: bool) -> list[float]:
    """The variances of the usual ones, the layer's own first: torch's, Glorot's, LeCun's, He's."""
    own = [1 / (3 * fan_in), 2 / (fan_in + fan_out)]
    return [*own[:: -1 if is_glorot else 1], 1 / fan_in, 2 / fan_in, 2 / fan_out, 2 * own[1]]


def drawn_variance(name: str, values: Tensor, schemes: Sequence[float]) -> float:
    """The first of ``schemes`` if ``values`` fit it, else the one that fits best, else their own.

    A scheme's variance is exact, where that of a few values would be far off.
    """
    values, count = values.detach().double(), values.numel()
    if not (power := float(values.square().mean())):
        return 0.0
    share_of_mean = float(values.mean()) ** 2 / power  # for a mean of 0, it has a beta distribution
    if count > 1 and stats.beta.sf(share_of_mean, 1 / 2, (count - 1) / 2) < _BY_CHANCE:
        raise ValueError(
            f"{name} does not have mean 0, so the model has no Gaussian limit. Pass a new model "
            "whose parameters start at 0, or at random around it."
        )

    def fit(variance: float) -> float:
        ratio = count * power / variance
        return min(stats.chi2.cdf(ratio, count), stats.chi2.sf(ratio, count))

    for variance in (schemes[0], min(schemes, key=lambda v: abs(math.log(power / v)))):
        if fit(variance) > _BY_CHANCE:
            return variance
    warnings.warn(
        f"{name} follows no usual initialisation, so its own variance is taken. If the model has "
        "been trained, pass a new one: the limit describes it before training.",
        stacklevel=1,
    )
    return power
