"""A graph, or a set of graphs, as a Lightning data module."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.data import Batch, Data

from gnn_limits.graph.graph import Graph
from gnn_limits.graph.pyg import with_edge_index
from gnn_limits.graph.roles import Roles
from gnn_limits.graph.splits import PARTS
from gnn_limits.graph.task import Task, labels_graphs
from gnn_limits.loading import load_graph
from gnn_limits.models.description import describe
from gnn_limits.runtime.checks import check_count, check_number
from gnn_limits.schema.matching import matched_to
from gnn_limits.schema.schema import Names
from gnn_limits.training.history import Looks, Training, split_after


class GraphDataModule(LightningDataModule):
    """Serves the whole graph as the only batch of each epoch, or a set of graphs in batches.

    For a ``GNNModule`` that has been trained, it encodes the columns and numbers the classes as
    they were then, and holds out no node that was trained on.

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
        check_count("batch_size", batch_size)
        graph = load_graph(dataset, root, seed, directed, train_size, **options)
        Graph.read(graph, torch.float32, typed=True)  # the network warns of types that it ignores
        task = Task.read(graph, needs=() if options.get("like") else ("train",), graphs=True)
        # A Batch is cut up by the attributes that it was made with.
        self._given = (
            copy.copy(graph) if labels_graphs(graph) else with_edge_index(graph, ["edge_type"])
        )
        self._scaling, self.batch_size = (normalize_features, feature_scale), batch_size
        self._sent: dict[tuple[Tensor, int, torch.device], Tensor] = {}
        self.task = "regression" if task.y.is_floating_point() else "classification"

        self._own_units = 0.0, 1.0
        if "names" in graph and self.task == "regression" and len(task.train):
            known = task.y[task.train]
            self._own_units = float(known.mean()), float(known.std(correction=0)) or 1.0
        roles, model = Roles.of(graph), options.get("like")
        self._is_drawn = graph is not dataset and roles.names.has_ids and not roles.names.split
        self._own = self._scaled(self._given, roles, self._own_units)
        self._serve(self._own, self._given, self._own_units)
        self.num_outputs = len(getattr(model, "classes", ())) or int(task.outputs)
        common = {"dataset": dataset, "root": root, "seed": seed, "directed": directed}
        common |= {"train_size": train_size, "normalize_features": normalize_features}
        self._arguments = _storable(common | {"feature_scale": feature_scale} | options)

    def _scaled(self, graph: Data, roles: Roles, units: tuple[float, float]) -> Data:
        """``graph`` with scaled features and real targets, and with the masks of ``roles``."""
        scaled = roles.masking(graph)
        if self._scaling != (False, 1):
            scaled.x = _scaled_features(graph.x, *self._scaling)
        if units != (0, 1):
            scaled.y = ((graph.y - units[0]) / units[1]).float()
        return scaled

    def _serve(self, data: Data, unscaled: Data, units: tuple[float, float]) -> None:
        self.data = self._served = data
        self._unscaled, self._units, self.num_features = unscaled, units, int(data.x.shape[1])

    def _as_training(self) -> Training:
        """What a network that trains on this now will have seen."""
        return Training(Roles.of(self.data), Looks.of(self._unscaled), self._units)

    def _follow(self, trainings: Sequence[Training], resumes: bool) -> None:
        """Serve the graph as a network with this past needs it: with its columns and its split.

        ``_given`` is the graph as it was read, and ``_own`` as it is served to a new network.
        """
        if self.data is not self._served:  # the user has put another in its place
            self._own = self._given = self.data
        data, graph, units = self._own, self._given, self._own_units
        if trainings:
            known, units = trainings[-1].roles.names, trainings[-1].units
            graph = matched_to(known, graph)
            own = replace(Roles.of(self._own), names=Names.of(graph))
            roles = split_after(trainings, own, Looks.of(graph), self._is_drawn, resumes)
            if graph is not self._given or units != self._own_units:
                data = self._scaled(graph, roles, units)
            elif any((getattr(roles, part) != getattr(own, part)).any() for part in PARTS):
                data = roles.masking(data)
        self._serve(data, graph, units)

    def restored(self, outputs: Tensor) -> Tensor:
        """Outputs in the target's own unit. Real targets from ``read_graph`` are served scaled."""
        return outputs.double() * self._units[1] + self._units[0]

    def _loader(self, *needs: str) -> DataLoader[Data]:
        if needs and not (roles := Roles.of(self.data)).labelled.any():
            raise ValueError(
                f"The graph has no labels. Give its nodes the column {roles.names.target!r}."
            )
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

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        """A tensor of the graph is sent once, so that the network keeps its adjacency too."""
        if not isinstance(batch, Data):
            return super().transfer_batch_to_device(batch, device, dataloader_idx)
        lasting = {id(value) for _, value in self.data}

        def sent(tensor: Tensor) -> Tensor:
            if id(tensor) not in lasting or tensor.is_inference():
                return tensor.to(device)
            key = tensor, tensor._version, device
            if key not in self._sent:
                self._sent[key] = tensor.to(device)
            return self._sent[key]

        return batch.apply(sent)

    def teardown(self, stage: str) -> None:
        self._sent.clear()

    def on_exception(self, exception: BaseException) -> None:
        self._sent.clear()


def _storable(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments with absolute paths, or none if the data was given as an object."""
    paths = {
        name: str(Path(path).expanduser().absolute())
        for name in ("nodes", "edges", "features", "root")
        if isinstance(path := arguments.get(name), str | Path)
    }
    stored = {name: value for name, value in (arguments | paths).items() if name != "like"}
    is_plain = all(isinstance(v, str | int | float | list | tuple | None) for v in stored.values())
    return describe(stored) if is_plain else {}


def _training_batch(graphs: list[Data]) -> Batch:
    batch = Batch.from_data_list(graphs)
    batch.train_mask = torch.ones(len(graphs), dtype=torch.bool)
    return batch


def _scaled_features(x: Tensor, normalize: bool, scale: float) -> Tensor:
    x = x if x.layout == torch.strided else x.to_sparse_coo()
    if not normalize:
        return x * scale
    sums = x.abs().sum(1).to_dense()[:, None]
    return x * (scale / sums.where(sums > 0, 1))
