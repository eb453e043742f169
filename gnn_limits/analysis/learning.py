"""How a kernel's error falls with the number of labels, from its spectrum and the target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from scipy import optimize
from torch import Tensor

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.splits import sample
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.graph.graph import Nodes, node_ids
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.calling import refuse_a_bare_model
from gnn_limits.runtime.checks import check_count, check_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch_geometric.data import Data

FEWEST_LABELS, _MOST_LABELS = 20, 4000
_RIDGES = np.logspace(-4, 2, 25)  # relative to the kernel's variance between examples
_MEAN_VARIANCE = 100.0  # likewise: that of a constant, which stands for the labels' own mean
_MOST_GAIN_KEPT = 0.9  # from one doubling of the labels to the next


class LearningCurve(pd.DataFrame):
    """What ``learning_curve`` returns: a table with a row for each number of labels.

    Example:
        >>> learning_curve(gl.GCN(), data).figure().axes[0].get_xlabel()
        'labels'
    """

    def figure(self) -> Figure:
        """The error against the number of labels."""
        from gnn_limits.analysis.figures import learning

        return learning(self)


class Spectrum:
    """A kernel's eigenvalues on some labelled examples, and the target's power in each mode.

    Ridge regression on ``n`` of them learns the share ``λ / (λ + κ)`` of a mode, where ``κ`` makes
    these shares add up to ``n`` (Canatar et al. 2021; Simon et al. 2021). Here the ``n`` are drawn
    without replacement, the ridge is added to each ``λ``, and the error is that on the others.
    Each example counts with its own leverage, so that the curve ends in the leave-one-out error.
    """

    def __init__(self, gram: Tensor, targets: Tensor) -> None:
        gram, targets = gram.double().cpu(), targets.double() - targets.double().mean(0)
        self._unit = float(gram.diagonal().mean() - gram.mean())
        if not (self._unit > 0 and targets.any()):
            raise ValueError("The kernel or the labels do not tell these examples apart.")
        values, modes = torch.linalg.eigh(gram / self._unit + _MEAN_VARIANCE)
        self._values, self._modes = values.clamp_min(0).numpy(), modes.numpy()
        self._weights, self._loadings = self._modes**2, (modes.T @ targets).numpy()
        self.labels, self.variance = len(gram), float(targets.square().sum()) / len(gram)
        self._last_doublings: dict[float | None, list[float]] = {}

    def error(self, labels: float, ridge: float | None = None) -> float:
        """The mean squared error after so many labels, by default at the ridge that is best then.

        Beyond the labels at hand, each doubling gains the same share of what the last one did.
        """
        if labels < self.labels:
            ridges = _RIDGES if ridge is None else [max(ridge / self._unit, 1e-10)]
            return min(self._error(labels, each) for each in ridges)
        known = self.labels - 1
        if ridge not in self._last_doublings:
            self._last_doublings[ridge] = [self.error(known / parts, ridge) for parts in (4, 2, 1)]
        quarter, half, whole = self._last_doublings[ridge]
        gain = max(half - whole, 0)
        kept = min(gain / (quarter - half), _MOST_GAIN_KEPT) if quarter > half else 0
        kept = min(kept, whole / half)  # so that the error stays above 0
        return whole - gain * kept * (1 - kept ** math.log2(labels / known)) / (1 - kept)

    def _error(self, labels: float, ridge: float) -> float:
        values = self._values + ridge

        def learnt(log_threshold: float) -> np.ndarray:
            return values / (values + math.exp(log_threshold))

        shares = learnt(optimize.brentq(lambda t: learnt(t).sum() - labels, -60, 60))
        overfitting = shares.sum() / (shares @ (1 - shares))
        missed = self._modes @ ((1 - shares)[:, None] * self._loadings)
        left_out = missed / (self._weights @ (1 - shares))[:, None]
        return float(overfitting * (1 - shares).mean() * (left_out**2).sum(1).mean())


def learning_curve(
    architecture: Architecture,
    data: Data,
    sizes: Sequence[int] | None = None,
    *,
    nodes: Nodes = None,
    kind: str = "ntk",
    ridge: float | None = None,
) -> LearningCurve:
    """The error that kernel regression will have with so many random labels, without fitting any.

    Args:
        architecture: One that has a limit.
        data: A graph with ``y``, or a ``Batch`` of graphs with a label each.
        sizes: Numbers of labels. By default they double, from 5 up to four times those at hand.
        nodes: Ids or a mask of the examples whose labels may be read. By default all that have
            one, test labels too. At least 20 are needed, and at most 4,000 are sampled.
        kind: ``"nngp"`` or ``"ntk"``.
        ridge: What is added to the kernel's diagonal. By default the best for each size.

    Returns:
        A row for each size, and the method ``figure()``. ``error`` is the expected squared error of
        an unlabelled example, summed over the targets, which for classes are one-hot. ``r2`` is the
        share of the variance that this leaves explained. A row ``is_extrapolated`` if it has as
        many labels as were read, or more.

    Example:
        >>> curve = learning_curve(gl.GCN(), data, [4, 8, 16])
        >>> bool(curve["error"].is_monotonic_decreasing)
        True
    """
    refuse_a_bare_model(architecture, "learning_curve")
    if ridge is not None:
        check_number("ridge", ridge)
    dataset = Dataset.of(data, used=architecture.layers.reads)
    ids = np.intersect1d(node_ids(nodes, len(dataset)), np.flatnonzero(dataset.roles.labelled))
    if len(ids := sample(ids, _MOST_LABELS)) < FEWEST_LABELS:
        raise ValueError(
            f"A learning curve needs {FEWEST_LABELS} labels, and there are {len(ids)}."
        )
    if sizes is None:
        sizes = [5 * 2**doublings for doublings in range(1 + int(math.log2(4 * len(ids) / 5)))]
    for size in sizes:
        check_count("Each of sizes", size)
    gram = LimitKernel(architecture.layers, dataset.examples.graph, kind).block(ids, ids)
    modes = Spectrum(gram, dataset.likelihood.table(dataset.y[ids]))
    errors = np.array([modes.error(size, ridge) for size in sizes])
    columns = {"error": errors, "r2": 1 - errors / modes.variance}
    is_extrapolated = np.array(sizes) >= modes.labels
    return LearningCurve(
        columns | {"is_extrapolated": is_extrapolated}, pd.Index(sizes, name="labels")
    )
