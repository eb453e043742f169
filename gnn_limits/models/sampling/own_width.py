"""New draws of a user's model itself, at its own widths."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gnn_limits.models.calling import call_on, stand_in_for, without_final_softmax
from gnn_limits.models.initialisation import Law

_NETWORKS, _ROWS = 24, 8


def copied(model: nn.Module) -> nn.Module:
    """Another stand-in in the mode of this one."""
    return stand_in_for(model, batch_statistics=any(part.training for part in model.modules()))


def redrawn(model: nn.Module, laws: Mapping[str, Law], generator: torch.Generator) -> nn.Module:
    """A copy whose parameters are drawn anew."""
    copy = copied(model)
    with torch.no_grad():
        for name, parameter in copy.named_parameters():
            if name in laws:
                parameter.copy_(laws[name].sample(parameter.shape, generator))
    return copy


@torch.inference_mode(False)
@torch.enable_grad()
def spread(
    model: nn.Module,
    laws: Mapping[str, Law],
    data: Data,
    pool: Callable[[Tensor], Tensor],
    rows: np.ndarray,
) -> float:
    """The relative distance of one network's NTK from the mean, for its first output."""
    rows = np.random.default_rng(0).permutation(np.unique(rows))[:_ROWS]
    generator, kernels = torch.Generator().manual_seed(0), []
    for _ in range(_NETWORKS):
        network = without_final_softmax(redrawn(model, laws, generator), warns=False)
        out = call_on(network, data.clone())
        out = pool(out.reshape(len(out), -1))
        learnt = [parameter for parameter in network.parameters() if parameter.requires_grad]
        gradients = [
            torch.autograd.grad(each, learnt, retain_graph=True, materialize_grads=True)
            for each in out[rows, 0]
        ]
        jacobian = torch.stack([torch.cat([g.flatten() for g in row]) for row in gradients])
        jacobian = jacobian.double()
        kernels.append(jacobian @ jacobian.T)
    deviation, mean = torch.std_mean(torch.stack(kernels), 0)
    return float(deviation.norm() / (mean.norm() or 1))
