"""Both sampled kernels on all of Cora, beside averaging finite networks to the same error.

    GNN_LIMITS_DATA=FOLDER python scripts/benchmark_sampled.py

The finite networks get every advantage: their NNGP comes from forward passes alone, with as many
outputs as channels, and their NTK from one output. Their number follows from their spread on some
nodes, and the time of an NTK is scaled up from those nodes, without its products between nodes.
"""

import math
import warnings
from collections.abc import Callable

import torch
from measuring import isolated, timed
from torch import Tensor, nn
from torch_geometric.nn import GCN2Conv, GraphSAGE

import gnn_limits as gl
from gnn_limits.cli.output import print_table

_FEATURES, _CLASSES, _WIDTH = 1433, 7, 256
_NODES, _NETWORKS = torch.arange(0, 2708, 170), 24


class GCNII(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.enter, self.leave = nn.Linear(_FEATURES, _WIDTH), nn.Linear(_WIDTH, outputs)
        self.convs = nn.ModuleList(GCN2Conv(_WIDTH, 0.1, 0.5, layer) for layer in range(1, 9))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        hidden = first = self.enter(x).relu()
        for conv in self.convs:
            hidden = conv(hidden, first, edge_index).relu()
        return self.leave(hidden)


MODELS: dict[str, Callable[[int], nn.Module]] = {
    "max-GraphSAGE, 3 layers": lambda outputs: GraphSAGE(_FEATURES, _WIDTH, 3, outputs, aggr="max"),
    "GCNII, 8 layers": GCNII,
}


def sampled(name: str, seed: int) -> tuple[float, list[Tensor]]:
    """The time of both whole kernels, and every tenth of their rows and columns."""
    data, model = gl.load_dataset("Cora"), MODELS[name](_CLASSES)
    seconds, kernels = timed(lambda: gl.from_pyg(model, seed=seed).kernels(data))
    return seconds, [kernel[::10, ::10].clone() for kernel in kernels if kernel is not None]


def centred(kernels: Tensor) -> Tensor:
    kernels = kernels - kernels.mean(-1, keepdim=True)
    return kernels - kernels.mean(-2, keepdim=True)


def error(first: Tensor, second: Tensor) -> float:
    """The relative error of either of two independent estimates."""
    return float(first.dist(second) / first.norm()) / math.sqrt(2)


@torch.no_grad()
def outputs_kernel(model: nn.Module, x: Tensor, edge_index: Tensor) -> Tensor:
    outputs = model(x, edge_index)
    return (outputs @ outputs.T)[_NODES][:, _NODES] / outputs.shape[1]


def networks(name: str) -> list[tuple[float, Tensor]]:
    """For each kernel, the time of one network on all nodes, and those of many on some."""
    data, build = gl.load_dataset("Cora"), MODELS[name]
    torch.manual_seed(0)
    inputs, draws = (data.x, data.edge_index), range(_NETWORKS)
    nngps = timed(lambda: [outputs_kernel(build(_WIDTH), *inputs) for _ in range(_NETWORKS**2)])
    ntks = timed(lambda: [gl.empirical_ntk(build(1), data, _NODES) for _ in draws])
    scales = 1, data.num_nodes / len(_NODES)
    return [
        (scale * seconds / len(kernels), torch.stack(kernels).double())
        for scale, (seconds, kernels) in zip(scales, (nngps, ntks), strict=True)
    ]


def main() -> None:
    warnings.simplefilter("ignore")
    rows = []
    for name in MODELS:
        (seconds, ours), gigabytes = isolated(sampled, name, 0)
        (_, again), _ = isolated(sampled, name, 1)
        cells, theirs = [], 0.0
        for first, second, (each, drawn) in zip(ours, again, networks(name), strict=True):
            few, other = first[::17, ::17], second[::17, ::17]  # on the networks' nodes
            spread = float(centred(drawn).std(0).norm() / centred(few).norm())
            theirs += each * math.ceil((spread / error(centred(few), centred(other))) ** 2)
            from_networks = float(few.dist(drawn.mean(0)) / few.norm())
            cells += [f"{error(first, second):.1%}", f"{from_networks:.1%}"]
        rows.append([name, f"{seconds:.0f}", f"{gigabytes:.1f}", *cells, f"{theirs / seconds:.0f}"])
    errors = [f"{kind} {what}" for kind in ("NNGP", "NTK") for what in ("error", "from networks")]
    print_table("On Cora", ["model", "seconds", "GB", *errors, "networks take, times"], rows)


if __name__ == "__main__":
    main()
