"""A graph, or a set of graphs, as a Lightning data module."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.data import Batch, Data

from gnn_limits.data.changes import Identity
from gnn_limits.data.dataset import Dataset
from gnn_limits.data.roles import Roles
from gnn_limits.data.splits import PARTS
from gnn_limits.graph.pyg import TYPES, with_edge_index
from gnn_limits.loading import load_graph
from gnn_limits.models.description import describe
from gnn_limits.runtime.checks import check_count, check_number
from gnn_limits.schema.matching import matched_to
from gnn_limits.training.history import Training, split_after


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
        options: ``read_graph``'s options, whose files then replace ``dataset``. Also ``sparsify``,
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
        self.dataset = own = _read(graph)
        if own.schema.linkage:
            raise ValueError("Linked tables are for NodeGP. A network needs a label at each node.")
        own.require(*["train"] * (not options.get("like")))
        # A Batch is cut up by the attributes that it was made with.
        self._given = (
            with_edge_index(graph, ["edge_type"]) if own.examples.links else copy.copy(graph)
        )
        self._scaling, self.batch_size = (normalize_features, feature_scale), batch_size
        self._sent: dict[tuple[Tensor, int, torch.device], Tensor] = {}
        self._is_drawn = graph is not dataset and own.schema.has_ids and not own.schema.split
        self._own_units = 0.0, 1.0
        if "names" in graph and len(own.roles.train):
            self._own_units = own.likelihood.network_units(own.y[own.roles.train])
        self._own = self._scaled(_masked(self._given, own.roles), self._own_units)
        self._serve(self._own, self._own_units)
        self.task = own.likelihood.task
        self.num_outputs = (
            len(getattr(options.get("like"), "classes", ())) or own.likelihood.outputs
        )
        common = {"dataset": dataset, "root": root, "seed": seed, "directed": directed}
        common |= {"train_size": train_size, "normalize_features": normalize_features}
        self.arguments = _storable(common | {"feature_scale": feature_scale} | options)

    def _scaled(self, graph: Data, units: tuple[float, float]) -> Data:
        """A shallow copy of ``graph`` with scaled features and real targets."""
        scaled = copy.copy(graph)
        if self._scaling != (False, 1):
            scaled.x = _scaled_features(graph.x, *self._scaling)
        if units != (0, 1):
            scaled.y = ((graph.y - units[0]) / units[1]).float()
        return scaled

    def _serve(self, data: Data, units: tuple[float, float]) -> None:
        self.data = self._served = data
        self._units, self.num_features = units, int(data.x.shape[1])

    def as_training(self) -> Training:
        """The record of a training on the graph as it is served now."""
        roles = self.dataset.relabelled(self.data).roles
        return Training(Identity.of(self.dataset), roles, self._units)

    def follow(self, trainings: Sequence[Training], resumes: bool) -> None:
        """Serve the graph as a network with this past needs it: with its columns and its split.

        ``_given`` is the graph as it was read, and ``_own`` as it is served to a new network.
        """
        if self.data is not self._served:  # the user has put another in its place
            self._own = self._given = self.data
        data, graph, units = self._own, self._given, self._own_units
        if trainings:
            graph, units = matched_to(trainings[-1].identity.schema, graph), trainings[-1].units
        self.dataset = _read(graph)
        if trainings:
            own = self.dataset.relabelled(self._own).roles
            roles = split_after(trainings, own, self.dataset, self._is_drawn, resumes)
            if graph is not self._given or units != self._own_units:
                data = _masked(self._scaled(graph, units), roles)
            elif roles.described() != own.described():
                data = _masked(data, roles)
        self._serve(data, units)

    def restored(self, outputs: Tensor) -> Tensor:
        """Outputs in the target's own unit. Real targets from ``read_graph`` are served scaled."""
        return outputs.double() * self._units[1] + self._units[0]

    def _loader(self, *needs: str) -> DataLoader[Data]:
        dataset = self.dataset.relabelled(self.data)
        if needs and not dataset.roles.labelled.any():
            target = dataset.schema.target
            raise ValueError(f"The graph has no labels. Give its nodes the column {target!r}.")
        dataset.require(*needs)
        # A generator of its own keeps the loader from drawing on the global random state.
        graphs: Any = [self.data]
        return DataLoader(
            graphs, batch_size=None, collate_fn=copy.copy, generator=torch.Generator()
        )

    def train_dataloader(self) -> DataLoader[Data]:
        if self.dataset.examples.links:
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
        """Move a batch. Each tensor of the graph moves once, so the network's cache holds."""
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


def _read(graph: Data) -> Dataset:
    """The graph with any types of edge. It is for the network to warn if it ignores them."""
    return Dataset.of(graph, torch.float32, used=TYPES)


def _masked(graph: Data, roles: Roles) -> Data:
    """A shallow copy of ``graph`` with the three masks of ``roles``."""
    masks = {part: torch.from_numpy(mask) for part, mask in roles.masks().items()}
    return copy.copy(graph).update({f"{p}_mask": masks[p].to(graph.x.device) for p in PARTS})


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
