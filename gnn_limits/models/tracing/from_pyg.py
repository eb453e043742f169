"""The architecture of a user's PyG model."""

import copy
import warnings

import torch
from torch import nn
from torch_geometric.data import Data

from gnn_limits.graph.adjacency import pyg_name
from gnn_limits.layers.base import Layer
from gnn_limits.layers.wiring import IfWeighted
from gnn_limits.models.architecture import Architecture
from gnn_limits.models.network import seeded
from gnn_limits.models.tracing.tracer import Tracer

_WRONG_INPUT = RuntimeError, TypeError, AttributeError, AssertionError, LookupError
_SIZES = 5, 7  # of the two graphs on which it is followed


def from_pyg(model: nn.Module) -> Architecture:
    """The architecture whose kernels are those of ``model``, as it starts and at its own widths.

    It follows ``forward`` in evaluation mode, through ``Linear``, ``GCNConv``, ``SAGEConv``,
    ``GraphConv``, ``GINConv``, ``SGConv``, ``APPNP``, ``RGCNConv``, activations, ``LayerNorm``,
    dropout, sums, concatenation, and global pooling by sum or mean. Any other step is refused by
    name. The model itself is left as it is. If it pools, its kernels are those of
    ``graph_kernels``.

    The NTK is that of the model's own parameters, so it depends on the widths. The mean empirical
    NTK nears it as ``1 / √width``. Whether it stays put in training, a ``sweep`` tells.

    Args:
        model: A new module whose ``forward`` takes ``(x, edge_index)``, ``x`` or a ``Data``.

    Example:
        >>> from torch_geometric.nn import GraphSAGE
        >>> model = GraphSAGE(34, 512, num_layers=2, out_channels=4)
        >>> limit = gl.from_pyg(model).kernels(data).ntk
        >>> bool((gl.empirical_ntk(model, data) - limit).norm() < 0.2 * limit.norm())
        True
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"from_pyg takes a torch module, not {model!r}. Build the model first.")
    if any(isinstance(p, nn.parameter.UninitializedParameter) for p in model.parameters()):
        raise ValueError("The model has lazy sizes, given as -1. Call it once on your graph first.")
    features, layers = _first_trace(model)
    with warnings.catch_warnings(action="ignore"):  # the first trace has given them
        if _layers(model, features, _SIZES[1]) != layers:
            raise ValueError(
                f"What {type(model).__name__} computes depends on the size of the graph, so it has "
                "no architecture. Estimate its kernels with monte_carlo_kernels."
            )
        try:
            unweighted = _layers(model, features, _SIZES[0], has_weights=False)
        except _WRONG_INPUT:  # it cannot do without them
            return Architecture(layers)
    is_alike = _but_for_weights(unweighted) == _but_for_weights(layers)
    return Architecture(layers if is_alike else [IfWeighted(layers, unweighted)])


def _but_for_weights(layers: list[Layer]) -> str:
    """A description of the layers that does not tell which of them use the edges' weights."""
    return repr(layers).replace(pyg_name("", is_weighted=False), pyg_name("", is_weighted=True))


def _first_trace(model: nn.Module) -> tuple[int, list[Layer]]:
    """The number of features, which is that of the inputs of one of its maps, and the layers."""
    failure = None
    for features in dict.fromkeys(p.shape[1] for p in model.parameters() if p.ndim in (2, 3)):
        try:
            return features, _layers(model, features, _SIZES[0])
        except _WRONG_INPUT as error:
            failure = failure or error
    raise ValueError(
        f"{type(model).__name__} cannot be run on a small graph with x and edge_index "
        f"({repr(failure) if failure else 'it has no weight matrix'}). Estimate its kernels "
        "with monte_carlo_kernels."
    )


@torch.inference_mode(False)
@torch.enable_grad()
def _layers(model: nn.Module, features: int, nodes: int, has_weights: bool = True) -> list[Layer]:
    kept = (value for module in model.modules() for value in vars(module).values())
    activations = {id(t): t.detach() for t in kept if isinstance(t, torch.Tensor) and not t.is_leaf}
    stand_in = copy.deepcopy(model, activations).cpu().eval()  # deepcopy refuses those
    for module in stand_in.modules():  # a convolution may hold on to its first graph
        for name in [name for name in vars(module) if name.startswith("_cached_")]:
            setattr(module, name, None)
    dtype, ring = next(stand_in.parameters()).dtype, torch.arange(nodes)
    with seeded(0), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The graph's edge weights|data.edge_(attr|type)")
        data = Data(
            x=torch.randn(nodes, features, dtype=dtype),
            edge_index=torch.stack([ring, ring.roll(1)]),
            batch=(ring >= 2).long(),
            num_graphs=2,
            edge_type=torch.zeros_like(ring),
        )
        if has_weights:
            data.edge_weight, data.edge_attr = (
                1 + torch.rand(nodes, dtype=dtype) for _ in range(2)
            )
        return Tracer(stand_in, data).layers()
