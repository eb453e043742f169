"""The layers of a model all of whose steps have an exact rule."""

import warnings
from dataclasses import replace

import torch
from torch import nn
from torch_geometric.nn import GINConv

from gnn_limits.layers.base import Layer
from gnn_limits.layers.inputs import Categories
from gnn_limits.layers.sequence import walk
from gnn_limits.layers.wiring import IfWeighted
from gnn_limits.models.calling import stand_in_for
from gnn_limits.models.initialisation import Laws
from gnn_limits.models.network import seeded
from gnn_limits.models.probes import WRONG_INPUT, Probe
from gnn_limits.models.refusals import Refusal
from gnn_limits.models.tracing.tracer import Tracer

_MORE_NODES = 40  # in a second probe


def exact_layers(model: nn.Module, laws: Laws, probe: Probe, batch_statistics: bool) -> list[Layer]:
    """The layers whose kernels are the model's. Raises the ``Refusal`` of a step without a rule."""

    @torch.inference_mode(False)
    @torch.enable_grad()
    def traced(probe: Probe) -> list[Layer]:
        stand_in = stand_in_for(model, batch_statistics)
        for module in stand_in.modules():
            if isinstance(module, GINConv):  # the share of its gradient falls as 1 / width
                module.eps.requires_grad_(False)
        with seeded(0):
            return Tracer(stand_in, laws, probe).layers()

    layers = traced(probe)
    tables = sum(isinstance(module, nn.Embedding) for module in model.modules())
    if 0 < sum(isinstance(part, Categories) for _, part in walk(layers)) < tables:
        raise Refusal("It", "It may use more of its embeddings if x has more columns.")
    with warnings.catch_warnings(action="ignore"):  # the first trace has given them
        try:
            is_general = (
                traced(replace(probe, nodes=probe.nodes + _MORE_NODES, is_odd=True)) == layers
            )
        except WRONG_INPUT:
            is_general = False
        if not is_general:
            raise Refusal(
                "It", "What it computes depends on the size of the graph, or of its weights."
            )
        try:
            unweighted = traced(replace(probe, has_weights=False))
        except Refusal:
            raise
        except WRONG_INPUT:  # it cannot do without them
            return layers
    is_alike = _but_for_weights(unweighted) == _but_for_weights(layers)
    return layers if is_alike else [IfWeighted(layers, unweighted)]


def _but_for_weights(layers: list[Layer]) -> str:
    """A description of the layers that does not tell which of them use the edges' weights."""
    return repr(layers).replace("pyg_unweighted_", "pyg_")
