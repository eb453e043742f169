"""How many networks a tolerance asks for, and how many of each one's outputs are worth keeping."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from gnn_limits.engine.samples import Channels, Samples

LEAST_RUNS, _MOST_RUNS = 8, 100_000
_MOST_RUNS_FOR_DIFFERENCES = 512  # those of examples that are nearly alike would take no end
_CAUTION = 0.75  # share of a number that few networks suggest, after which it is estimated again
_STANDARD_ERRORS = 3  # that fit into the tolerance
_CHECKED = 128  # examples on which the error is measured
_SHARE_OF_OUTPUTS = 0.5  # of the error's variance, which may come from keeping only some outputs
_FEWEST_COLUMNS, _FEW_ENTRIES = 64, 2**26  # which are kept in any case: of a network, and of all


class Effort(NamedTuple):
    runs: int
    columns: int


def effort_for(tolerance: float, samples: Samples, examples: int) -> Effort:
    """By the networks so far, on their first ``examples``. It at most quadruples their number."""
    ids = np.random.default_rng(0).permutation(examples)[:_CHECKED]
    found = np.max([_noise(runs, ids) for runs in samples.runs.values()], 0)
    whole, centred, of_one_column = found * (_STANDARD_ERRORS / tolerance) ** 2
    needed = max(whole, min(centred, _MOST_RUNS_FOR_DIFFERENCES), 1)
    if needed > _MOST_RUNS:
        raise ValueError(
            f"A tolerance of {tolerance:g} would take {needed:,.0f} networks, and the limit is "
            f"{_MOST_RUNS:,}. Pass a larger tolerance to from_pyg."
        )
    done = len(samples)
    aim = _CAUTION * needed if needed > 2 * done else needed + 2
    runs = done if needed <= done else int(min(aim, 4 * done))
    in_all = max(of_one_column / _SHARE_OF_OUTPUTS, _FEW_ENTRIES / examples)
    return Effort(runs, max(math.ceil(in_all / needed), _FEWEST_COLUMNS))


def _noise(runs: list[Channels], ids: np.ndarray) -> list[float]:
    """Three relative variances of a kernel on ``ids``.

    The first is that of one network's, in the Frobenius norm. A bias adds a constant that can hide
    any error from it, so the second is that of a typical entry of its centred kernel, beside the
    variance between examples. The third is that of a single Gaussian column's products.
    """
    sums: Any = 0
    for channels in runs:
        rows = channels.rows(ids, torch.empty(0, dtype=torch.float64))
        grams = torch.stack([each @ each.T / each.shape[1] for each in (rows, rows - rows.mean(0))])
        sums += torch.stack([grams, grams.square()]) / len(runs)
    (whole, centred), squares = sums
    variances = (squares - sums[0].square()).clamp_min(0).mean((1, 2)) * len(runs) / (len(runs) - 1)
    size = whole.square().mean().sqrt()
    between = centred.diagonal().mean().clamp_min(1e-9 * size)  # below which rounding decides
    of_one_column = 1 + (whole.diagonal().mean() / size) ** 2
    relative = [*(variances / torch.stack([size, between]) ** 2), of_one_column]
    return torch.stack(relative).nan_to_num().tolist()
