"""Training a finite network for a comparison."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.models.architecture import Architecture
from gnn_limits.models.network import seeded
from gnn_limits.training.data_module import GraphDataModule
from gnn_limits.training.module import GNNModule
from gnn_limits.training.quiet import train


def trained_outputs(
    architecture: Architecture,
    data: Data,
    options: dict[str, Any],
    epochs: int,
    seeds: int,
    device: str = "cpu",
) -> tuple[Tensor, float]:
    """Outputs after the last epoch, shape ``(seeds, nodes, outputs)``, and their training loss.

    ``options`` are arguments of ``GNNModule``, and ``normalize_features``.
    """
    options = dict(options)
    normalize = options.pop("normalize_features", not data.get("standardized"))
    served = GraphDataModule(data, normalize_features=normalize)
    sizes = served.num_features, served.num_outputs, served.task
    outputs, loss = [], 0.0
    for seed in range(seeds):
        with seeded(seed):
            module = GNNModule(architecture, *sizes, **options)
            train(module, served, epochs, device=device)
        with torch.no_grad():
            outputs.append(module.eval().predict_step(served.data, 0))
            loss += float(module.loss_on(served.data, "train")) / seeds
    return served.restored(torch.stack(outputs)), loss
