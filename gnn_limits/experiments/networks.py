"""Training a finite network for a comparison."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.architecture import Architecture
from gnn_limits.network import seeded
from gnn_limits.training.data_module import GraphDataModule
from gnn_limits.training.module import GNNModule
from gnn_limits.training.quiet import train


def trained_outputs(
    architecture: Architecture, data: Data, options: dict[str, Any], epochs: int, seeds: int
) -> Tensor:
    """Outputs after the last epoch, shape ``(seeds, nodes, outputs)``."""
    served = GraphDataModule(data, normalize_features=True)
    sizes = served.num_features, served.num_outputs, served.task
    outputs = []
    for seed in range(seeds):
        with seeded(seed):
            module = GNNModule(architecture, *sizes, **options)
            train(module, served, epochs)
        with torch.no_grad():
            outputs.append(module.eval().predict_step(served.data, 0))
    return torch.stack(outputs).double()
