"""What depth does to a kernel, and at which variances a deep network neither dies nor explodes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gnn_limits.analysis.spectra import condition_number, spectrum, target_alignment
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.graph.graph import Graph, Nodes, node_ids
from gnn_limits.graph.pyg import labels_graphs
from gnn_limits.layers.sequence import LayerSequence
from gnn_limits.layers.wiring import StandardDense
from gnn_limits.models.architecture import Architecture, Sum
from gnn_limits.primitives.covariance import unit_diagonal
from gnn_limits.runtime.checks import check_count, check_depth
from gnn_limits.runtime.progress import track

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch_geometric.data import Data

Deepened = Architecture | Callable[[int], Architecture | nn.Module]
_USUAL_DEPTHS = 8
# It passes the features on, and is learnt so fast that the NTK is all the gradient that reaches it.
_SOURCE = StandardDense(1.0, 0.0, weight_rate=1e100, bias_rate=0.0)
_UNREACHED = 1e30  # an NTK below this has nothing from that layer


class DepthProfile(pd.DataFrame):
    """What ``depth_profile`` returns: a table with a row for each depth.

    Example:
        >>> len(depth_profile(gl.GCN(), data).figure().axes)
        3
    """

    def figure(self) -> Figure:
        """Each column against the depth."""
        from gnn_limits.analysis.figures import depth_profiles

        return depth_profiles({"": self})


class PhaseDiagram(pd.DataFrame):
    """What ``phase_diagram`` returns: a table of ``bias_var`` by ``weight_var``.

    Example:
        >>> phase_diagram(gl.FCN(), data, weight_vars=[1, 3], bias_vars=[0]).round(1).to_numpy()
        array([[0.5, 1.5]])
    """

    @property
    def critical(self) -> pd.Series:
        """For each ``bias_var``, the ``weight_var`` at which the growth passes 1, or else NaN."""

        def crossing(growth: pd.Series) -> float:
            for (low, below), (high, above) in itertools.pairwise(growth.sort_index().items()):
                if below < 1 <= above:
                    share = (1 - below) / (above - below) if math.isfinite(above) else 0.5
                    return low + share * (high - low)
            return math.nan

        return pd.DataFrame(self).apply(crossing, axis=1).rename("weight_var")

    def figure(self) -> Figure:
        """The growth over both variances, with the line on which it is 1."""
        from gnn_limits.analysis.figures import phases

        return phases(self, self.critical)


def depth_profile(
    recipe: Deepened,
    data: Data,
    nodes: Nodes = None,
    depths: Sequence[int] | None = None,
    *,
    kind: str = "ntk",
    y: Tensor | None = None,
) -> DepthProfile:
    """How depth smooths a kernel on ``nodes``. The depths share their layers' work.

    Args:
        recipe: One that has a ``depth``, such as ``GCN()``, or a sum of such. Or a function from
            the depth to an architecture or to a model for ``from_pyg``. A plain sequence of layers
            is cut after each one with weights.
        data: The graph.
        nodes: Ids or a mask. All nodes by default.
        depths: The depths to compare. By default 1 to 8, or each cut.
        kind: ``"nngp"`` or ``"ntk"``.
        y: The labels of ``nodes``.

    Returns:
        A row per depth, for the kernel at a unit diagonal, and the method ``figure()``. As the
        kernel forgets the nodes, the ``mean_correlation`` between different ones tends to 1, the
        ``effective_rank``, which is the exponential of the spectrum's entropy, to 1, and the
        ``condition_number`` to infinity. Given ``y``, there is also ``target_alignment``.

    Example:
        >>> list(depth_profile(gl.GCN(), data, depths=[1, 2, 4]))
        ['mean_correlation', 'effective_rank', 'condition_number']
    """
    if depths is None:
        depths = range(1, 1 + (len(_cuts(recipe)) if _is_fixed(recipe) else _USUAL_DEPTHS))
    stacks = [_at_depth(recipe, depth).layers for depth in depths]
    graph, ids = _graph_and_ids(data, nodes, stacks)
    rows = []
    for kernels in LimitKernel(stacks[0], graph, kind).compute(ids, ids, stacks):
        unit = unit_diagonal(getattr(kernels, kind))
        values = spectrum(unit).clamp_min(0)
        entropy = torch.special.entr(values / (values.sum() or 1)).sum()
        rows.append(
            {
                "mean_correlation": _mean_between_nodes(unit),
                "effective_rank": float(entropy.exp()),
                "condition_number": condition_number(unit),
            }
            | ({} if y is None else {"target_alignment": target_alignment(unit, y)})
        )
    return DepthProfile(rows, pd.Index(list(depths), name="depth"))


def phase_diagram(
    recipe: Deepened,
    data: Data,
    nodes: Nodes = None,
    weight_vars: Sequence[float] = (0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0),
    bias_vars: Sequence[float] = (0.0, 0.1, 0.3, 1.0),
    *,
    depth: int | None = None,
) -> PhaseDiagram:
    """At which variances a deep network's signals die out with depth, or explode.

    A cell is the factor by which a layer multiplies the variance of a small change to the features,
    or equally that of the gradient on its way back, over the last quarter of the layers. Without
    edges it is the ``χ₁`` of Schoenholz et al. 2017 and Lee et al. 2018. Aggregation lowers it.

    Args:
        recipe: As for ``depth_profile``, with exact kernels.
        data: The graph.
        nodes: Ids or a mask. All nodes by default.
        weight_vars: The variances to give every layer's weights.
        bias_vars: Likewise for the biases.
        depth: By default 16, or all the layers of an architecture that has no ``depth``.

    Returns:
        The factors, with ``critical`` and ``figure()``. One is infinite if the kernel overflows.

    Example:
        >>> round(float(phase_diagram(gl.FCN(), data).critical[0.1]), 3)
        2.0
    """
    depth = depth or (len(_cuts(recipe)) if _is_fixed(recipe) else 2 * _USUAL_DEPTHS)
    check_count("depth", depth, minimum=2)
    depths = min(3 * depth // 4, depth - 1), depth
    stacks = [_at_depth(recipe, each).layers.for_features(data.num_features) for each in depths]
    if any(layers.is_sampled for layers in stacks):
        raise ValueError(
            "A sampled architecture has no variances to set. Initialise the model at each, and "
            "compare their depth_profile."
        )
    graph, ids = _graph_and_ids(data, nodes, stacks)

    def growth(bias_var: float, weight_var: float) -> float:
        values = {"weight_var": weight_var, "bias_var": bias_var}
        both = [LayerSequence([_SOURCE, *_with_variances(layers, values)]) for layers in stacks]
        try:
            kernels: Any = LimitKernel(both[0], graph, "ntk").compute(ids, None, both)
        except OverflowError:
            return math.inf
        before, after = (float(ntk.mean()) for _, ntk in kernels)
        if before < _UNREACHED:
            raise ValueError(
                f"At weight_var={weight_var:g}, no change to x reaches these nodes' outputs. Pass "
                "an architecture that reads x as numbers, and variances above 0."
            )
        return (after / before) ** (1 / (depths[1] - depths[0]))

    cells = list(itertools.product(bias_vars, weight_vars))
    factors = [growth(*cell) for cell in _tracked(cells, len(graph))]
    return PhaseDiagram(
        np.reshape(factors, (len(bias_vars), len(weight_vars))),
        pd.Index(bias_vars, name="bias_var"),
        pd.Index(weight_vars, name="weight_var"),
    )


def _with_variances(layers: LayerSequence, values: dict[str, float]) -> LayerSequence:
    """The layers, with each variance of one of these names set to its value."""
    paths = (path for path in layers.variances() if path[-1] in values)
    return layers.with_values({path: values[str(path[-1])] for path in paths})


def _tracked(cells: list[tuple[float, float]], nodes: int) -> Iterator[tuple[float, float]]:
    """A bar, unless the graph is so small that it would be over at once."""
    return track(cells, len(cells), "Variances") if nodes > 500 else iter(cells)


def _is_fixed(recipe: Deepened) -> bool:
    """Whether it is an architecture that cannot be built at another depth."""
    if isinstance(recipe, Sum):
        return any(map(_is_fixed, recipe.summands))
    return isinstance(recipe, Architecture) and not hasattr(recipe, "depth")


def _cuts(architecture: Any) -> list[int]:
    """How many layers there are up to each one with weights."""
    cuts = [count for count, layer in enumerate(architecture.layers, 1) if layer.has_weights]
    if len(cuts) < 2:
        raise ValueError(
            "This architecture is no plain sequence of layers, so it cannot be cut. Pass a "
            "function of the depth, such as lambda depth: YourModel(num_layers=depth)."
        )
    return [*cuts[:-1], len(architecture.layers)]


def _at_depth(recipe: Deepened, depth: int) -> Architecture:
    check_depth("depth", depth)
    if isinstance(recipe, nn.Module):
        raise TypeError("A built model has one depth. Pass lambda depth: YourModel(...).")
    if not isinstance(recipe, Architecture):
        from gnn_limits.models.from_pyg import from_pyg

        built = recipe(depth)
        return built if isinstance(built, Architecture) else from_pyg(built)
    if _is_fixed(recipe):
        if depth > len(cuts := _cuts(recipe)):
            raise ValueError(f"The architecture has {len(cuts)} layers with weights, not {depth}.")
        return Architecture(recipe.layers[: cuts[depth - 1]])
    if isinstance(recipe, Sum):
        return Sum([_at_depth(summand, depth) for summand in recipe.summands])
    assert is_dataclass(recipe)
    return replace(recipe, depth=depth)


def _graph_and_ids(
    data: Data, nodes: Nodes, stacks: list[LayerSequence]
) -> tuple[Graph, np.ndarray]:
    if not stacks:
        raise ValueError("depths is empty. Give one or more.")
    if labels_graphs(data) or any(layers.poolings for layers in stacks):
        raise ValueError(
            "Depth is judged between nodes. Pass one graph, and a model without pooling."
        )
    graph = Graph.read(data, used=frozenset().union(*(layers.reads for layers in stacks)))
    if len(ids := node_ids(nodes, len(graph))) < 2:
        raise ValueError("Depth is judged on two nodes or more. Pass more of them.")
    return graph, ids


def _mean_between_nodes(kernel: Tensor) -> float:
    """The mean of the entries off the diagonal."""
    return float(kernel.sum() - kernel.trace()) / (len(kernel) * (len(kernel) - 1))
