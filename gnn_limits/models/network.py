"""The finite reading of an architecture."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.features import Features
from gnn_limits.graph.field import ReceptiveField
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import POOLINGS
from gnn_limits.graph.pyg import TYPES, TYPES_UNUSED
from gnn_limits.layers.base import Build, Layer, as_tensor
from gnn_limits.layers.sequence import LayerSequence
from gnn_limits.layers.stack import Stack
from gnn_limits.primitives.dispatch import needs_grad, outside_transforms
from gnn_limits.runtime.checks import check_choice, check_count


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generators, and put them back afterwards. It starts no GPU."""
    gpus = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        (torch.manual_seed if gpus else torch.default_generator.manual_seed)(seed)
        yield


class Network(Stack):
    """A finite network with PyG's calling convention. ``Architecture.network`` makes one."""

    def __init__(
        self,
        layers: Sequence[Layer],
        in_channels: int,
        out_channels: int,
        build: Build,
        pooling: str | None = None,
    ) -> None:
        layers = LayerSequence(layers).for_features(in_channels)
        if pooling is not None:
            check_choice("pooling", pooling, POOLINGS)
        own_pooling = LayerSequence(layers).poolings
        if own_pooling:
            LayerSequence(layers).check_limit()  # which sees that every branch is pooled once
            if pooling or build.batch_norm:
                raise ValueError(
                    "This architecture pools by itself. Leave out pooling and batch_norm."
                )
        check_count("in_channels", in_channels)
        check_count("out_channels", out_channels)
        super().__init__(layers, in_channels, out_channels, build)
        if self.channels != out_channels:
            raise ValueError(
                f"The last layers turn {out_channels} output channels into {self.channels}. "
                "End the architecture with a Dense layer."
            )
        self.in_channels, self.out_channels, self.width = in_channels, out_channels, build.width
        self.pooling, self.parameterization = pooling, build.parameterization
        self._has_readouts = bool(own_pooling)
        self._reads_edge_types = LayerSequence(layers).reads >= TYPES
        self._reads_both_ways = LayerSequence(layers).reads_both_ways
        # Whether there is an output for each node, which reads that node's field alone.
        self.local = not (build.batch_norm or pooling or own_pooling)
        self._last: tuple[list[tuple[Tensor | None, int]], Graph] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_last": None}

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        """One row of outputs per node or, with pooling, per graph in ``batch``."""
        graph = self.read(x, edge_index, edge_weight, edge_type)
        if self._has_readouts:
            return self._read_out(graph, batch)
        field = ReceptiveField(graph, np.arange(len(graph)))
        out = as_tensor(self.run(graph.features, field, self.hops))
        if not self.pooling:
            return out
        batch = out.new_zeros(len(out), dtype=torch.long) if batch is None else batch
        sizes = batch.bincount()
        sums = out.new_zeros(len(sizes), out.shape[1]).index_add(0, batch, out)
        return sums if self.pooling == "sum" else sums / sizes.clamp_min(1)[:, None]

    def _read_out(self, graph: Graph, batch: Tensor | None) -> Tensor:
        """The outputs of layers that pool by themselves."""
        with outside_transforms():
            owners = np.zeros(len(graph), int) if batch is None else batch.numpy(force=True)
            extended = graph.with_readouts(owners)
        return self.forward_on(extended, np.arange(len(graph), len(extended)))

    def forward_on(self, graph: Graph, nodes: np.ndarray) -> Tensor:
        """The outputs at distinct ``nodes``, from their receptive field alone."""
        with outside_transforms():
            graph = graph.both_ways() if self._reads_both_ways else graph
        field = ReceptiveField(graph, nodes)
        # Dense inputs let empirical_ntk keep the first layer's gradients in factored form.
        features = replace(field.features(graph.features, (), self.hops), lazy=False)
        return as_tensor(self.run(features, field, self.hops))

    def read(
        self,
        x: Tensor,
        edge_index: Tensor | None,
        edge_weight: Tensor | None,
        edge_type: Tensor | None = None,
    ) -> Graph:
        """The checked graph. The last one is kept while its tensors stay unchanged."""
        weight = next(self.parameters())
        if edge_type is not None and not self._reads_edge_types:
            warnings.warn(f"data.edge_type is not used. {TYPES_UNUSED}", stacklevel=1)
            edge_type = None
        inputs = x, edge_index, edge_weight, edge_type
        if self._last is not None and not needs_grad(*inputs):
            seen, graph = self._last
            like = graph.features.like
            if (like.dtype, like.device) == (weight.dtype, weight.device) and all(
                new is old and (new is None or new._version == version)
                for new, (old, version) in zip(inputs, seen, strict=True)
            ):
                return graph

        with outside_transforms(), torch.inference_mode(False):
            like = torch.empty(0, dtype=weight.dtype, device=weight.device)
            features = Features.read(x, like)
            graph = Graph(features, Topology.read(edge_index, edge_weight, len(x), edge_type))
            graph = graph.both_ways() if self._reads_both_ways else graph
        if features.width != self.in_channels:
            raise ValueError(
                f"x has {features.width} features, but the network was built for "
                f"{self.in_channels}. Build it with in_channels={features.width}."
            )
        if not any(t is not None and (t.requires_grad or t.is_inference()) for t in inputs):
            self._last = [(t, 0 if t is None else t._version) for t in inputs], graph
        return graph
