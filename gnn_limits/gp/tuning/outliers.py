"""Labels so far from what all others say that they would spoil the predictions around them.

Such a label is *amended*: the regression takes it as if it lay just within reach of its prediction
from the others. That is the regression under Huber's loss.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.gaps import patterns
from gnn_limits.likelihoods.minimize import minimize

_LEAST_REACH = 5.0  # times the median error, which for a Gaussian is 3.4 deviations
_STEP = 3.0  # the factor by which the reach shrinks
_LEAST_GAIN = 0.01  # in the R² of the other labels, for each such step
_FEW = 60  # labels. Fewer have to gain as much in sum, since chance alone gives them that.
_MOST_AMENDED, _FEWEST_LABELS = 1000, 8


class Precision(NamedTuple):
    """``A = (K + noise)⁻¹``: its diagonal, its product with a matrix, and its blocks by places."""

    diagonal: Callable[[], Tensor]
    times: Callable[[Tensor], Tensor]
    blocks: Callable[[Tensor], Tensor]

    @classmethod
    def of(cls, matrix: Tensor) -> "Precision":
        return cls(matrix.diagonal, matrix.matmul, partial(_blocks, matrix))

    def among(self, is_kept: Tensor) -> "Precision":
        """The precision of the labels in a mask, as if there were no others. It holds them all."""
        if is_kept.all():
            return self
        whole = self.blocks(torch.arange(len(is_kept))[None])[0]
        kept, lost = whole[is_kept], whole[~is_kept]
        shifts = torch.linalg.solve(lost[:, ~is_kept], lost[:, is_kept])
        return Precision.of(kept[:, is_kept] - kept[:, ~is_kept] @ shifts)

    def merged(self, codes: Tensor) -> "Precision":
        """The precision of labels that move together if they share a code. Codes count from 0."""
        sizes, order = codes.bincount(), codes.argsort(stable=True)
        starts = sizes.cumsum(0) - sizes

        def summed(values: Tensor, by: Tensor, count: int) -> Tensor:
            return values.new_zeros(count, *values.shape[1:]).index_add(0, by, values)

        def diagonal() -> Tensor:
            found = summed(self.diagonal(), codes, len(sizes))
            for size in sizes[sizes > 1].unique():
                members = order[starts[sizes == size, None] + torch.arange(int(size))]
                found[sizes == size] = self.blocks(members).sum((1, 2))
            return found

        def blocks(places: Tensor) -> Tensor:
            owners, members = (places[0, :, None] == codes).nonzero().T
            half = summed(self.blocks(members[None])[0], owners, places.shape[1])
            return summed(half.T, owners, places.shape[1])[None]

        return Precision(
            diagonal, lambda y: summed(self.times(y[codes]), codes, len(sizes)), blocks
        )


def _blocks(matrix: Tensor, places: Tensor) -> Tensor:
    return matrix[places[..., None], places[:, None]]


def amended_targets(
    precision: Precision, table: Tensor, may_be_off: Tensor, copies: np.ndarray | None
) -> Tensor:
    """``amended`` for the outputs in a mask, each among the examples that have it."""
    table = table.clone()
    for outputs, is_known in patterns(table):
        if (chosen := outputs & may_be_off).any() and is_known.any():
            own = None if copies is None else copies[is_known.numpy()]
            found = amended(precision.among(is_known), table[is_known][:, chosen], own)
            table[is_known[:, None] & chosen] = found.flatten()
    return table


def amended(precision: Precision, table: Tensor, copies: np.ndarray | None = None) -> Tensor:
    """The training labels, of shape ``(examples, targets)``, with any outliers amended.

    ``copies`` has a code for each. Those that share one cannot vouch for each other.
    """
    if len(table) < _FEWEST_LABELS:
        return table
    diagonal = precision.diagonal()
    table = torch.stack([_amended(precision, diagonal, y) for y in table.T], 1)
    if copies is None:
        return table
    _, first, codes = map(
        torch.from_numpy, np.unique(copies, return_index=True, return_inverse=True)
    )
    return table + (amended(precision.merged(codes), table[first]) - table[first])[codes]


def _amended(precision: Precision, diagonal: Tensor, y: Tensor) -> Tensor:
    """The reach starts at the worst label, and shrinks for as long as the others gain by that.

    What the far labels lose counts against it, so large values that bear each other out are kept.
    """
    quartiles = np.quantile(y.unique().numpy(), [0.25, 0.75])  # a common value counts once
    least_gain = _LEAST_GAIN * max(len(y), _FEW) * (np.ptp(quartiles) / 1.35) ** 2
    roots = diagonal.sqrt()

    def errors(labels: Tensor) -> Tensor:
        """Each label less its prediction from the others."""
        return precision.times((labels - labels.mean())[:, None])[:, 0] / diagonal

    current, left_out = y, errors(y)
    reach = float((left_out * roots).abs().max())
    while True:
        distances = (left_out * roots).abs()
        least = _LEAST_REACH * float(distances.median())
        if not reach > 1.1 * least > 0:
            return current
        reach = max(reach / _STEP, least)
        priority = distances.where(current == y, torch.inf)
        far = priority.topk(min(int((priority > reach).sum()), _MOST_AMENDED)).indices
        correlations = precision.blocks(far[None])[0] / roots[far] / roots[far, None]
        unamended = (left_out * roots)[far] + correlations @ ((y - current) * roots)[far]
        shifts = reach * _shifts(correlations.numpy(), unamended.numpy() / reach) / roots[far]
        candidate = y.index_add(0, far, shifts, alpha=-1)
        theirs = errors(candidate)
        moved = (candidate - theirs) - (current - left_out)  # the change in each prediction
        moved[far] -= moved.mean()  # an outlier gains by any pull that it has on the mean
        if not left_out.square().sum() - (left_out - moved).square().sum() > least_gain:
            return current
        current, left_out = candidate, theirs


def _shifts(correlations: np.ndarray, errors: np.ndarray) -> Tensor:
    """The ``s`` that minimises ``sᵀ C s / 2 - sᵀ e + |s|``, after which no error exceeds 1."""

    def objective(both_signs: np.ndarray) -> tuple[float, np.ndarray]:
        shifts = np.subtract(*np.split(both_signs, 2))
        slope = correlations @ shifts - errors
        value = shifts @ (slope - errors) / 2 + both_signs.sum()
        return value, 1 + np.concatenate([slope, -slope])

    start = np.zeros(2 * len(errors))
    found = minimize(objective, start, jac=True, bounds=[(0, None)] * len(start)).x
    return torch.from_numpy(np.subtract(*np.split(found, 2)))
