"""Small graphs on which a model is followed, and the search for one that it can be run on."""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gnn_limits.graph.pyg import CODES, EDGE_FEATURES, TYPES, edge_features
from gnn_limits.models.calling import call_on, stand_in_for
from gnn_limits.models.network import seeded

WRONG_INPUT = RuntimeError, TypeError, AttributeError, AssertionError, LookupError, ValueError
GRAPHS = 2  # in a probe's batch
_NODES, _MOST_NODES = 23, 200_000
_USUAL_COLUMNS = 9, 3, 1, 32  # of OGB's atoms and bonds, and others that no weight tells


@dataclass(frozen=True)
class Probe:
    """A kind of graph: two directed ones side by side, with loops, repeats and a lone node.

    Attributes:
        has_codes: Whether ``x`` holds integers.
        edge_attr: The shape of one edge's, if it has any.
        has_edge_codes: Whether that holds integers.
        is_odd: Whether it has a hub, and weights of any size and sign.
    """

    features: int
    nodes: int = _NODES
    has_codes: bool = False
    edge_attr: tuple[int, ...] | None = None
    has_edge_codes: bool = False
    has_types: bool = True
    has_weights: bool = True
    is_odd: bool = False

    @classmethod
    def like(cls, data: Data) -> Self:
        """The small probe whose tensors have the columns and the dtypes of those of ``data``."""
        probe = cls(data.num_features, has_codes=not data.x.is_floating_point())
        if (rows := edge_features(data)) is None:
            return probe
        shape = tuple(rows.shape[1:])
        return replace(probe, edge_attr=shape, has_edge_codes=not rows.is_floating_point())

    @property
    def used(self) -> frozenset[str]:
        """What it has that ``Graph.read`` has to be told of."""
        has = {TYPES: self.has_types, EDGE_FEATURES: self.edge_attr is not None}
        return frozenset().union(*filter(has.get, has), CODES if self.has_codes else ())

    def data(self, dtype: torch.dtype = torch.float32) -> Data:
        """The seeded graph. Unless it is odd, its reals lie below 2, so they serve as codes too."""
        generator = torch.Generator().manual_seed(0)

        def values(is_code: bool, *shape: int) -> Tensor:
            drawn = torch.rand(shape, generator=generator)
            return drawn.round().long() if is_code else (1 + drawn).to(dtype)

        first, joined = self.nodes // 3, min(self.nodes - 1, 4 * _NODES)
        pairs = (joined * torch.rand(2, 4 * joined, generator=generator) ** 1.5).long()
        pairs = pairs[:, (pairs[0] != pairs[1]) & ((pairs[0] < first) == (pairs[1] < first))]
        if self.is_odd:
            others = torch.arange(first + 1, joined)
            hub = torch.stack([others, torch.full_like(others, first)])
            pairs = torch.cat([pairs, hub, hub.flip(0)], 1)
        repeats = pairs.shape[1] + torch.arange(5)
        pairs = torch.cat([pairs, pairs[:, :5], torch.arange(0, joined, 4).expand(2, -1)], 1)
        edges, weights = pairs.shape[1], values(False, pairs.shape[1]) ** 4 / 8.1
        if self.is_odd:  # the first copies keep all degrees above 0
            weights *= 10
            weights[repeats] = weights[:5] * weights.new_tensor([-0.5, 0, 1e-6, 1e-2, 10])
        data = Data(values(self.has_codes, self.nodes, self.features), pairs, num_graphs=GRAPHS)
        data.batch = (torch.arange(self.nodes) >= first).long()
        data.ptr = torch.tensor([0, first, self.nodes])
        data.edge_weight = weights if self.has_weights else None
        data.edge_type = torch.arange(edges) % 2 if self.has_types else None
        if self.edge_attr == () and not self.has_edge_codes:  # it is read as the weights
            data.edge_attr = data.edge_weight
        elif self.edge_attr is not None:
            data.edge_attr = values(self.has_edge_codes, edges, *self.edge_attr)
        return data

    def outputs(self, model: nn.Module) -> Any:
        """What the model, which should be a copy, returns on it."""
        with torch.no_grad(), seeded(0), warnings.catch_warnings(action="ignore"):
            return call_on(model, self.data(next(model.parameters()).dtype))


def probe_for(model: nn.Module, example: Data | None) -> Probe:
    """The plainest probe that the model runs on, with all that changes its outputs."""
    stand_in, failures = stand_in_for(model), []

    def outputs(probe: Probe) -> Tensor | None:
        try:
            out = probe.outputs(stand_in)
        except WRONG_INPUT as error:
            failures.append(error)
            return None
        return out if isinstance(out, Tensor) else torch.zeros(())

    def differs(probe: Probe, out: Tensor, if_it_fails: bool) -> bool:
        other = outputs(probe)
        return if_it_fails if other is None else not other.nan_to_num().equal(out.nan_to_num())

    for bare, *with_features in _candidates(stand_in, example):
        if (out := outputs(bare)) is None:
            probe = next((p for p in with_features if outputs(p) is not None), None)
        else:
            probe = next((p for p in with_features if differs(p, out, False)), bare)
        if probe and (out := outputs(probe)) is not None:
            return (
                probe if differs(untyped := replace(probe, has_types=False), out, True) else untyped
            )
    remedy = "Check its sizes" if example else "Pass one that it runs on, as from_pyg(model, data)"
    if "adj_t" in str(failures[0]):
        remedy = "Let forward take it as an argument: (x, adj_t)"
    raise ValueError(f"{type(model).__name__} fails on a small graph ({failures[0]!r}). {remedy}.")


def _listed_embeddings(module: nn.Module) -> int:
    """The length of a list of embeddings, which as in OGB's encoders has one for each column."""
    parts = list(module) if isinstance(module, nn.ModuleList) else []
    return len(parts) if all(isinstance(part, nn.Embedding) for part in parts) else 0


def _candidates(model: nn.Module, example: Data | None) -> Iterator[list[Probe]]:
    """Each probe without edge features that the parameters' shapes suggest, and then with some."""
    shapes = [p.shape for p in model.parameters() if p.ndim > 1]
    sizes = list(dict.fromkeys([s[-1] for s in shapes] + [s[-2] for s in shapes]))
    if example is not None:
        like = Probe.like(example)
        for probe in (like, replace(like, nodes=example.num_nodes)):
            flat = replace(probe, edge_attr=()) if probe.edge_attr is None else probe
            yield [replace(probe, edge_attr=None), flat]
        return
    # Convolutions may read a multiple of the features, as from both ends of an edge.
    own = (getattr(module, "in_channels", None) for module in model.modules())
    tables = sorted(filter(None, map(_listed_embeddings, model.modules())), reverse=True)
    columns = [*tables, *(size for size in own if isinstance(size, int) and size > 0), *sizes]
    columns = list(dict.fromkeys([*columns, *(s // 2 for s in sizes if s > 1), *_USUAL_COLUMNS]))
    of_edges = [((), False), *(((size,), False) for size in columns)]
    of_edges += [((), True), *(((size,), True) for size in _USUAL_COLUMNS)]
    counts = [_NODES, *(size for size in sizes if 2 * GRAPHS < size <= _MOST_NODES)]
    for nodes, has_codes, features in itertools.product(counts, (False, True), columns):
        if nodes * features <= 100 * _MOST_NODES:
            bare = Probe(features, nodes, has_codes)
            tried = of_edges if nodes == _NODES else []
            yield [bare, *(replace(bare, edge_attr=s, has_edge_codes=c) for s, c in tried)]
