"""The finite reading of an architecture."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gnn_limits.checks import check_choice, check_count
from gnn_limits.graph.adjacency import Operator, Topology, edge_matrix, restrict
from gnn_limits.graph.features import Features
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import POOLINGS
from gnn_limits.layers.base import Build, Hidden, Layer, as_tensor
from gnn_limits.layers.branches import Readout, SideOutput
from gnn_limits.layers.dropout import Dropout
from gnn_limits.layers.linear import Propagate
from gnn_limits.primitives.sparse import Sparse


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generators, and put them back afterwards. It starts no GPU."""
    gpus = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        (torch.manual_seed if gpus else torch.default_generator.manual_seed)(seed)
        yield


class Network(nn.Module):
    """A finite network with PyG's calling convention. ``Architecture.network`` makes one."""

    def __init__(
        self,
        layers: Sequence[Layer],
        in_channels: int,
        out_channels: int,
        width: int,
        build: Build,
        pooling: str | None = None,
    ) -> None:
        super().__init__()
        if pooling is not None:
            check_choice("pooling", pooling, POOLINGS)
        sizes = {"in_channels": in_channels, "out_channels": out_channels, "width": width}
        for name, size in sizes.items():
            check_count(name, size)
        self.in_channels, self.out_channels, self.width = in_channels, out_channels, width
        self.pooling = pooling
        self.local = not (build.batch_norm or pooling)  # whether a node reads its field alone
        self.steps = nn.ModuleList()
        self._operators: list[Operator | None] = []
        self._last: tuple[list[tuple[Tensor | None, int]], Graph] | None = None

        weighted = [i for i, layer in enumerate(layers) if layer.has_weights]
        channels = in_channels
        if build.input_dropout:
            self._add(Dropout(build.input_dropout))
        for i, layer in enumerate(layers):
            hidden_activation = weighted[0] < i < weighted[-1] and layer.activates
            if hidden_activation and build.batch_norm:
                # Running statistics would lag behind full-batch steps, and ruin scores.
                self._add(nn.BatchNorm1d(channels, track_running_stats=False))
            if i == weighted[-1] or isinstance(layer, Readout):
                step, channels = layer.module(channels, out_channels, replace(build, concat=False))
            else:
                step, channels = layer.module(channels, width, build)
            self._add(step, layer.operator)
            if hidden_activation and build.dropout:
                self._add(Dropout(build.dropout))
        if channels != out_channels:
            raise ValueError(
                f"The last layers turn {out_channels} output channels into {channels}. "
                "End the architecture with a Dense layer."
            )

    def _add(self, step: nn.Module, operator: Operator | None = None) -> None:
        self.steps.append(step)
        self._operators.append(operator)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_last": None}

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        """One row of outputs per node or, with pooling, per graph in ``batch``."""
        graph = self.read(x, edge_index, edge_weight)
        adjacencies = [name and graph.topology.operator(name) for name in self._operators]
        out = self._run(graph.features, adjacencies, slice(None))
        if not self.pooling:
            return out
        batch = out.new_zeros(len(out), dtype=torch.long) if batch is None else batch
        sizes = batch.bincount()
        sums = out.new_zeros(len(sizes), out.shape[1]).index_add(0, batch, out)
        return sums if self.pooling == "sum" else sums / sizes.clamp_min(1)[:, None]

    def forward_on(self, graph: Graph, nodes: np.ndarray) -> Tensor:
        """The outputs of a ``local`` network for distinct ``nodes``, from their receptive field."""
        adjacencies: list[Sparse | None] = [None] * len(self.steps)
        for i, name in reversed(list(enumerate(self._operators))):
            if name:
                adjacencies[i], nodes = restrict(graph.topology.operator(name), nodes)
        features, start = graph.features.select(nodes), 0
        while isinstance(self.steps[start], Dropout | Propagate):
            start += 1
        hidden = self._run(features, adjacencies, slice(start))
        return self._run(hidden, adjacencies, slice(start, None))

    def _run(self, hidden: Hidden, adjacencies: Sequence[Any], part: slice) -> Tensor:
        readouts = []
        for step, adjacency in zip(list(self.steps)[part], adjacencies[part], strict=True):
            if isinstance(step, SideOutput):
                readouts.append(step(hidden))
            else:
                hidden = step(hidden, adjacency) if adjacency else step(hidden)
        out = as_tensor(hidden)
        return sum((readout[: len(out)] for readout in readouts), out)

    def read(self, x: Tensor, edge_index: Tensor | None, edge_weight: Tensor | None) -> Graph:
        """The checked graph. The last one is kept while its tensors stay unchanged."""
        weight = next(self.parameters())
        inputs = x, edge_index, edge_weight
        if self._last is not None:
            seen, graph = self._last
            like = graph.features.like
            if (like.dtype, like.device) == (weight.dtype, weight.device) and all(
                new is old and (new is None or new._version == version)
                for new, (old, version) in zip(inputs, seen, strict=True)
            ):
                return graph

        # torch.func would wrap these constants, and a wrapped tensor cannot become an array.
        with torch._C._DisableFuncTorch(), torch.inference_mode(False):
            like = torch.empty(0, dtype=weight.dtype, device=weight.device)
            features = Features.read(x, like)
            graph = Graph(features, Topology(edge_matrix(edge_index, edge_weight, len(x))))
        if features.width != self.in_channels:
            raise ValueError(
                f"x has {features.width} features, but the network was built for "
                f"{self.in_channels}. Build it with in_channels={features.width}."
            )
        if not any(t is not None and (t.requires_grad or t.is_inference()) for t in inputs):
            self._last = [(t, 0 if t is None else t._version) for t in inputs], graph
        return graph
