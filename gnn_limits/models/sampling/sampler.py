"""Drawing wide networks of a user's model on a graph, until their mean is accurate enough."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gnn_limits.engine.budget import MaxMemory
from gnn_limits.engine.samples import Channels, Samples
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.models.initialisation import Law
from gnn_limits.models.probes import GRAPHS, WRONG_INPUT, Probe
from gnn_limits.models.refusals import Refusal
from gnn_limits.models.sampling import own_width
from gnn_limits.models.sampling.draws import Draws
from gnn_limits.models.sampling.effort import LEAST_RUNS, Effort, effort_for
from gnn_limits.models.sampling.inputs import calls_for
from gnn_limits.models.sampling.plan import Plan
from gnn_limits.models.sampling.room import Room
from gnn_limits.models.sampling.tape import record
from gnn_limits.runtime import progress

# A network of S channels is off its limit by a few / S, which no number of them averages away.
_CHANNELS_TIMES_TOLERANCE, _LEAST_CHANNELS = 30, 512
_SMALL = 20_000  # nodes and edges, on which the model can be run before its memory is known
_KEPT_GRAPHS = 2  # whose samples are kept: one, and the same with more beside it


@dataclass(eq=False)
class ChannelSampler:
    """A ``Sampler`` for a model of a user's.

    Attributes:
        model: A copy, in float32 and in the mode in which it is measured.
        laws: Those of its parameters, by name.
        probe: A graph that it runs on, which tells what it wants of any other.
        pools: Whether it returns a row for each graph.
        stays_random: As for ``Plan``.
    """

    model: nn.Module
    laws: Mapping[str, Law]
    probe: Probe
    tolerance: float
    seed: int
    pools: bool = field(init=False)
    stays_random: bool = field(init=False)
    _kept: dict[tuple[str, str], Samples] = field(default_factory=dict, init=False)
    _fingerprints: WeakKeyDictionary[Any, str] = field(
        default_factory=WeakKeyDictionary, init=False
    )

    def __post_init__(self) -> None:
        """Run one network on the probe, so that whatever is refused is refused now."""
        plan = self._plan([self.probe.data()])
        plan.run(Draws(torch.Generator().manual_seed(0)))
        if (rows := plan.output_shape[0]) not in (self.probe.nodes, GRAPHS):
            cause = "It has no row for each node, nor for each graph. To pool, do so by batch."
            raise Refusal("Its output", cause)
        self.pools, self.stays_random = rows == GRAPHS, plan.stays_random

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": {}, "_fingerprints": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _fingerprints=WeakKeyDictionary())

    def __deepcopy__(self, memo: dict[int, Any]) -> "ChannelSampler":
        return self

    @property
    def _channels(self) -> int:
        wanted = max(_CHANNELS_TIMES_TOLERANCE / self.tolerance, _LEAST_CHANNELS)
        return 2 ** math.ceil(math.log2(wanted))

    def _plan(self, calls: list[Data], rows: Sequence[int] = ()) -> Plan:
        return Plan(record(own_width.copied(self.model), calls, rows), self.laws, self._channels)

    def samples(self, graph: Graph | GraphSet, pooling: str, max_memory: MaxMemory) -> Samples:
        if graph.is_learnt:
            raise ValueError(
                "A sampled kernel has no gradient in the features or the edges' weights. Detach "
                "them, and leave out ard_num_dims."
            )
        if self.pools and not isinstance(graph, GraphSet):
            raise ValueError(
                "This architecture pools each graph's nodes, so its kernels are between whole "
                "graphs. Use graph_kernels or GraphKernel."
            )
        if self.pools and pooling != "sum":
            raise ValueError("This architecture pools by itself. Leave out pooling.")
        if graph not in self._fingerprints:
            self._fingerprints[graph] = _fingerprint(graph)
        if (key := (self._fingerprints[graph], pooling)) not in self._kept:
            while len(self._kept) >= _KEPT_GRAPHS:
                del self._kept[next(iter(self._kept))]
            self._kept[key] = self._drawn(graph, pooling, max_memory)
        self._kept[key] = self._kept.pop(key)  # the one that was used last goes last
        return self._kept[key]

    def _drawn(self, graph: Graph | GraphSet, pooling: str, max_memory: MaxMemory) -> Samples:
        room = Room(*_size(graph), max_memory)
        if room.nodes + room.edges > _SMALL:
            with warnings.catch_warnings(action="ignore"):  # they would be about the probe
                room.require(room.expected(self._plan([small := self.probe.data()]), small))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The kernels are those of the logits")
            plan = self._checked_plan(calls := calls_for(graph, self.probe))

        # The first call alone sets the effort, so that a second graph changes nothing on it.
        pool: Callable[[Tensor], Tensor] = Tensor.contiguous
        examples = calls[0].num_graphs if isinstance(graph, GraphSet) else calls[0].num_nodes
        if isinstance(graph, GraphSet) and not self.pools:
            pool = partial(_pooled, torch.from_numpy(graph.owners), pooling)
        samples = Samples(partial(own_width.spread, self.model, self.laws, calls[0], pool))
        effort, start = Effort(LEAST_RUNS, plan.output_shape[1]), None
        while (more := effort.runs - len(samples)) > 0:
            columns = min(effort.columns, plan.output_shape[1])
            shape = more * len(samples.runs), len(graph), columns
            room.require(size := plan.peak_bytes() + 2 * math.prod(shape), samples.nbytes)
            places = Channels.empty(*shape)
            for _ in _announced(more, start, len(samples), size + samples.nbytes):
                start = start or time.perf_counter()
                outputs = self._network(plan, len(samples), columns)
                for runs, out in zip(samples.runs.values(), outputs, strict=True):
                    runs.append(places.pop().holding(pool(out)))
            effort = effort_for(self.tolerance, samples, examples)
        return samples

    def _network(self, plan: Plan, number: int, columns: int) -> list[Tensor]:
        """So many of one network's outputs, and their tangents."""
        (seed,) = np.random.SeedSequence([self.seed, number]).generate_state(1)
        generator = torch.Generator().manual_seed(int(seed))
        kept = torch.randperm(plan.output_shape[1], generator=generator)[:columns]
        return [_checked(out[:, kept]) for out in plan.run(Draws(generator))]

    def _checked_plan(self, calls: list[Data]) -> Plan:
        try:
            return self._plan(calls, [d.num_graphs if self.pools else d.num_nodes for d in calls])
        except Refusal:
            raise
        except WRONG_INPUT as error:
            raise ValueError(
                f"{type(self.model).__name__} fails on this graph of {calls[0].num_features:,} "
                f"features ({error!r}). Give the graph the x and edge_attr that it is built for."
            ) from error


def _size(graph: Graph | GraphSet) -> tuple[int, int]:
    """The numbers of its nodes and edges."""
    nodes = graph.union if isinstance(graph, GraphSet) else graph
    return len(nodes), nodes.topology.weights.nnz + len(nodes.topology.listing.weights)


def _fingerprint(graph: Graph | GraphSet) -> str:
    """A hash of all that a model can tell, with the repeats of edges and their form."""
    nodes = graph.union if isinstance(graph, GraphSet) else graph
    listing = nodes.topology.listing
    repeats = listing.repeats.numpy().tobytes(), listing.weights.numpy().tobytes()
    return f"{graph.fingerprint()} {listing.form} {listing.second_graph} {hash(repeats)}"


def _pooled(owners: Tensor, pooling: str, rows: Tensor) -> Tensor:
    """A row for each graph, from those of the first so many nodes."""
    sizes = (batch := owners[: len(rows)]).bincount()
    sums = rows.new_zeros(len(sizes), rows.shape[1]).index_add(0, batch, rows)
    return sums if pooling == "sum" else sums / sizes[:, None]


def _checked(channels: Tensor) -> Tensor:
    if not channels.isfinite().all():
        raise FloatingPointError(
            "The model's outputs or their gradients are not finite on this graph. Scale the "
            "features down, and check for nodes whose features are all 0."
        )
    return channels


def _announced(runs: int, start: float | None, done: int, size: float) -> Iterator[int]:
    """So many further runs, with an estimate if those so far say that they take long."""
    seconds = runs * (time.perf_counter() - start) / done if start else 0
    operations = seconds * progress.product_rate() if seconds > progress.LONG_SECONDS else 0
    with progress.job("sampling wide networks", operations, size) as track:
        yield from track(range(runs), runs)
