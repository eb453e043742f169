"""A graph, or a set of graphs, as a Lightning data module."""

import copy
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.data import Batch, Data

from gnn_limits.checks import check_count, check_number
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.names import Names
from gnn_limits.graph.pyg import with_edge_index
from gnn_limits.graph.task import Task, labels_graphs
from gnn_limits.loading import load_graph


class GraphDataModule(LightningDataModule):
    """Serves the whole graph as the only batch of each epoch, or a set of graphs in batches.

    Args:
        dataset: The name of a data set, or a ``Data`` or ``Batch`` with ``y`` and masks.
        root: The data folder, if not GNN_LIMITS_DATA.
        seed: For drawn splits and graphs.
        directed: Do not add reverse edges to a named data set.
        train_size: The number of training nodes of a named data set.
        normalize_features: Scale each node's features so that their absolute values sum to 1.
        feature_scale: Then multiply all features by this.
        batch_size: Graphs per training step, where whole graphs have the labels.
        options: Those of ``read_graph``, whose files then replace ``dataset``. Also ``sparsify``,
            ``sparsifier``, ``unit_weights`` and ``keep_connected``, as the commands take them.

    Attributes:
        data: The graph as it is served.
        num_features: The network's ``in_channels``.
        num_outputs: Its ``out_channels``.
        task: ``"classification"`` or ``"regression"``.

    Example:
        >>> served = gl.GraphDataModule("KarateClub")
        >>> served.num_features, served.num_outputs, served.task
        (34, 4, 'classification')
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
        batch_size: int = 64,
        **options: Any,
    ) -> None:
        super().__init__()
        check_number("feature_scale", feature_scale, positive=True)
        dataset = load_graph(dataset, root, seed, directed, train_size, **options)
        Graph.read(dataset, torch.float32)
        check_count("batch_size", batch_size)
        task, self.batch_size = Task.read(dataset, needs=("train",), graphs=True), batch_size
        # A Batch is cut up by the attributes that it was made with.
        self.data = copy.copy(dataset) if labels_graphs(dataset) else with_edge_index(dataset)
        if normalize_features or feature_scale != 1:
            self.data.x = _scaled(dataset.x, normalize_features, feature_scale)
        for part in ("train", "val", "test"):
            nodes = torch.from_numpy(getattr(task, part))
            mask = torch.zeros(len(task.y), dtype=torch.bool).index_fill(0, nodes, True)
            self.data[f"{part}_mask"] = mask.to(dataset.x.device)
        self.num_features, self.num_outputs = int(dataset.x.shape[1]), int(task.outputs)
        self.task = "classification" if task.classes else "regression"
        self._y, self._targets = dataset.y, dict[str, Any]()
        if isinstance(names := dataset.get("names"), Names):
            known = task.y[task.train].double()
            centre, spread = float(known.mean()), float(known.std(correction=0)) or 1.0
            units = {} if task.classes else {"centre": centre, "spread": spread}
            self.load_state_dict({"classes": list(names.classes)} | units)

    def state_dict(self) -> dict[str, Any]:
        """What the outputs of a network that was trained on a user's files stand for."""
        return self._targets

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._targets and state_dict["classes"] != self._targets["classes"]:
            raise ValueError(
                f"The checkpoint was trained on the classes {state_dict['classes']}, but the "
                f"target has {self._targets['classes']}. Use the files that it was trained on."
            )
        self._targets = state_dict
        if "spread" in state_dict:
            self.data.y = ((self._y - state_dict["centre"]) / state_dict["spread"]).float()

    def restored(self, outputs: Tensor) -> Tensor:
        """Outputs in the target's own unit. Real targets from ``read_graph`` are served scaled."""
        return outputs.double() * self._targets.get("spread", 1) + self._targets.get("centre", 0)

    def _loader(self, *needs: str) -> DataLoader[Data]:
        Task.read(self.data, needs, graphs=True)
        # A generator of its own keeps the loader from drawing on the global random state.
        graphs: Any = [self.data]
        return DataLoader(
            graphs, batch_size=None, collate_fn=copy.copy, generator=torch.Generator()
        )

    def train_dataloader(self) -> DataLoader[Data]:
        if not labels_graphs(self.data):
            return self._loader("train")
        graphs = self.data.index_select(self.data.train_mask)
        return DataLoader(graphs, self.batch_size, shuffle=True, collate_fn=_training_batch)

    def val_dataloader(self) -> DataLoader[Data] | list[Any]:
        return self._loader("val") if self.data.val_mask.any() else []

    def test_dataloader(self) -> DataLoader[Data]:
        return self._loader("test")

    def predict_dataloader(self) -> DataLoader[Data]:
        return self._loader()


def _training_batch(graphs: list[Data]) -> Batch:
    batch = Batch.from_data_list(graphs)
    batch.train_mask = torch.ones(len(graphs), dtype=torch.bool)
    return batch


def _scaled(x: Tensor, normalize: bool, scale: float) -> Tensor:
    x = x if x.layout == torch.strided else x.to_sparse_coo()
    if not normalize:
        return x * scale
    sums = x.abs().sum(1).to_dense()[:, None]
    return x * (scale / sums.where(sums > 0, 1))
