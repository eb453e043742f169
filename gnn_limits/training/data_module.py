"""One graph as a Lightning data module, for full-batch training."""

import copy
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.data import Data

from gnn_limits.checks import check_number
from gnn_limits.graph.datasets import load_dataset
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.splits import Task


class GraphDataModule(LightningDataModule):
    """Serves the whole graph as the only batch of each epoch.

    Args:
        dataset: The name of a data set, or a ``Data`` with ``y`` and masks.
        root: The data folder, if not GNN_LIMITS_DATA.
        seed: For drawn splits and graphs.
        directed: Do not add reverse edges to a named data set.
        train_size: The number of training nodes of a named data set.
        normalize_features: Scale each node's features so that their absolute values sum to 1.
        feature_scale: Then multiply all features by this.

    Attributes:
        data: The graph as it is served.
        num_features: The network's ``in_channels``.
        num_outputs: Its ``out_channels``.
        task: ``"classification"`` or ``"regression"``.
    """

    def __init__(
        self,
        dataset: str | Data = "KarateClub",
        root: str | None = None,
        seed: int = 0,
        directed: bool = False,
        train_size: int | None = None,
        normalize_features: bool = False,
        feature_scale: float = 1.0,
    ) -> None:
        super().__init__()
        check_number("feature_scale", feature_scale, positive=True)
        if isinstance(dataset, str):
            dataset = load_dataset(
                dataset, root, seed=seed, directed=directed, train_size=train_size
            )
        elif train_size is not None:
            raise ValueError("train_size applies to named data sets. Thin data.train_mask instead.")
        Graph.read(dataset, torch.float32)
        task = Task.read(dataset, needs=("train",))
        self.data = copy.copy(dataset)
        if normalize_features or feature_scale != 1:
            self.data.x = _scaled(dataset.x, normalize_features, feature_scale)
        for part in ("train", "val", "test"):
            nodes = torch.from_numpy(getattr(task, part))
            mask = torch.zeros(len(task.y), dtype=torch.bool).index_fill(0, nodes, True)
            self.data[f"{part}_mask"] = mask.to(dataset.x.device)
        self.num_features, self.num_outputs = int(dataset.x.shape[1]), int(task.outputs)
        self.task = "classification" if task.classes else "regression"

    def _loader(self, *needs: str) -> DataLoader[Data]:
        Task.read(self.data, needs)
        # A generator of its own keeps the loader from drawing on the global random state.
        graphs: Any = [self.data]
        return DataLoader(
            graphs, batch_size=None, collate_fn=copy.copy, generator=torch.Generator()
        )

    def train_dataloader(self) -> DataLoader[Data]:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader[Data] | list[Any]:
        return self._loader("val") if self.data.val_mask.any() else []

    def test_dataloader(self) -> DataLoader[Data]:
        return self._loader("test")

    def predict_dataloader(self) -> DataLoader[Data]:
        return self._loader()


def _scaled(x: Tensor, normalize: bool, scale: float) -> Tensor:
    x = x if x.layout == torch.strided else x.to_sparse_coo()
    if not normalize:
        return x * scale
    sums = x.abs().sum(1).to_dense()[:, None]
    return x * (scale / sums.where(sums > 0, 1))
