"""Scoring several models on the same data: what nodes and whole graphs have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from torch_geometric.data import Data

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.splits import PARTS
from gnn_limits.engine.limit import LimitKernel
from gnn_limits.graph.pyg import TYPES
from gnn_limits.models.architecture import Architecture
from gnn_limits.runtime import cluster
from gnn_limits.workflows.compare.protocol import Protocol, Result
from gnn_limits.workflows.models import AUTO, KERNELS, MODELS, NETWORKS


class Comparison(ABC):
    """Models on one data set. Making it checks all input, and iterating over it does the work."""

    default_models: tuple[str, ...] = ("all",)
    cross_validates = False

    def __init__(self, name: str, data: Data, models: list[str], protocol: Protocol) -> None:
        self.name, self.data, self.models, self.protocol = name, data, models, protocol
        self.dataset = Dataset.of(
            data, protocol.dtype, protocol.device, used=TYPES if models == [AUTO] else ()
        )
        self.dataset.require(*PARTS)
        self.task, self.metric = self.dataset.likelihood.task, self.dataset.likelihood.metric
        self.architectures = {
            model: MODELS[model].architecture(self.task, protocol.options)
            for model in models
            if model != AUTO
        }

    @property
    @abstractmethod
    def setting(self) -> str:
        """Words for the title of the table."""

    @abstractmethod
    def cell(self, models: list[str]) -> list[Result]:
        """The results of one model, or of an architecture's two kernels, which share their time."""

    @abstractmethod
    def training(self, model: str) -> tuple[dict[str, Any], int, int]:
        """A network's options, its epochs, and how many seeds from 0 it is trained with."""

    def settings(self) -> dict[str, str]:
        """All that decides each model's result, in words."""
        protocol, words = self.protocol, {}
        inference = f"method {protocol.method}, preset {protocol.preset}, {protocol.dtype}"
        inference += f", {protocol.inducing} inducing nodes" * bool(protocol.inducing)
        for model in self.models:
            if model in NETWORKS:
                options, epochs, seeds = self.training(model)
                given = ", ".join(f"{name}={value}" for name, value in options.items())
                drawn = f"seeds 0 to {seeds - 1}" if seeds > 1 else "seed 0"
                words[model] = (
                    f"{self.architectures[model]}, with {given}; {epochs} epochs; {drawn}"
                )
            elif model == AUTO:
                words[model] = f"Its choice is given above; {inference}"
            else:
                kind = KERNELS[model].kind.upper()
                words[model] = f"The {kind} of {self.architectures[model]}; {inference}"
        return words

    def kernel(self, architecture: Architecture, models: list[str]) -> LimitKernel:
        """An architecture's kernel of the kinds that these names stand for."""
        kind = None if len(models) > 1 else "ntk" if models == [AUTO] else KERNELS[models[0]].kind
        options = kind, self.protocol.max_memory, self.protocol.pooling
        return LimitKernel(architecture.layers, self.dataset.examples.graph, *options)

    def __iter__(self) -> Iterator[Result]:
        cells: dict[object, list[str]] = {}
        for model in sorted(self.models, key=NETWORKS.__contains__):
            shares = model in KERNELS and not self.protocol.uses_gp
            cells.setdefault(self.architectures[model] if shares else model, []).append(model)
        # A single cell stays here, and spreads its tiles instead.
        spread = cluster.spread(self.cell, cells.values(), self)
        for results in spread if len(cells) > 1 else map(self.cell, cells.values()):
            yield from results
