"""Drawing wide networks of a user's model on a graph, until their mean is accurate enough."""

import math
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gnn_limits.engine.budget import MaxMemory
from gnn_limits.engine.samples import Samples
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.models.initialisation import Law
from gnn_limits.models.probes import GRAPHS, WRONG_INPUT, Probe
from gnn_limits.models.refusals import Refusal
from gnn_limits.models.sampling import own_width
from gnn_limits.models.sampling.draws import Draws
from gnn_limits.models.sampling.inputs import calls_for
from gnn_limits.models.sampling.plan import Plan
from gnn_limits.models.sampling.tape import record
from gnn_limits.runtime import memory, progress

# A network of S channels is off its limit by a few / S, which no number of them averages away.
_CHANNELS_TIMES_TOLERANCE, _LEAST_CHANNELS = 30, 512
_STANDARD_ERRORS = 3  # that fit into the tolerance
_LEAST_RUNS, _MOST_RUNS = 8, 100_000
_MOST_RUNS_FOR_DIFFERENCES = 512  # those of examples that are nearly alike would take no end
_KEPT_IF_RANDOM = 256  # output channels of a network that differs more than these do by chance
_SMALL = 20_000  # nodes and edges, on which the model can be run before its memory is known
_CHECKED = 128  # examples on which the error is measured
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
        size = _size(graph)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The kernels are those of the logits")
            if sum(size) > _SMALL:
                _Room(*size, self._expected_bytes(*size), 0, max_memory).require(0)
            calls = calls_for(graph, self.probe)
            plan = self._checked_plan(calls)

        def pooled(rows: Tensor) -> Tensor:
            if self.pools or not isinstance(graph, GraphSet):
                return rows.contiguous()
            return _pooled(torch.from_numpy(graph.owners), pooling, rows)

        first = calls[0]  # which alone sets the effort, so that a second graph changes nothing
        is_set = isinstance(graph, GraphSet)
        pool = partial(_pooled, first.batch, pooling) if is_set and not self.pools else None
        examples = first.num_graphs if is_set else first.num_nodes
        samples = Samples(partial(own_width.spread, self.model, self.laws, first, pool))
        columns = min(plan.output_shape[1], _KEPT_IF_RANDOM if plan.has_finite_draws else math.inf)
        room = _Room(*size, plan.peak_bytes(), 8 * len(graph) * int(columns), max_memory)
        runs, start = _LEAST_RUNS, None
        while len(samples) < runs:
            room.require(runs)
            for _ in _announced(runs - len(samples), start, len(samples), room.size(runs)):
                start = start or time.perf_counter()
                (seed,) = np.random.SeedSequence([self.seed, len(samples)]).generate_state(1)
                generator = torch.Generator().manual_seed(int(seed))
                kept = torch.randperm(plan.output_shape[1], generator=generator)[: int(columns)]
                outputs = plan.run(Draws(generator))
                for channels, out in zip(samples.runs.values(), outputs, strict=True):
                    channels.append(pooled(_checked(out[:, kept])))
            runs = self._runs_needed(samples, examples)
        return samples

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

    def _expected_bytes(self, nodes: int, edges: int) -> int:
        """The memory of one network on so large a graph, from the probe's tensors alone."""
        small = self.probe.data()

        def entries(shape: torch.Size) -> float:
            sizes = [nodes if size == small.num_nodes else size for size in shape]
            if shape and shape[0] != small.num_nodes and shape[0] > small.num_edges / 2:
                sizes[0] = edges
            return math.prod(sizes)

        return self._plan([small]).peak_bytes(entries)

    def _runs_needed(self, samples: Samples, examples: int) -> int:
        """How many networks the tolerance asks for, by those so far. It at most quadruples them."""
        ids = np.random.default_rng(0).permutation(examples)[:_CHECKED]
        errors = np.max([_relative_errors(runs, ids) for runs in samples.runs.values()], 0)
        whole, centred = len(samples) * (_STANDARD_ERRORS * errors / self.tolerance) ** 2
        needed = max(whole, min(centred, _MOST_RUNS_FOR_DIFFERENCES))
        if needed > _MOST_RUNS:
            raise ValueError(
                f"A tolerance of {self.tolerance:g} would take {needed:,.0f} networks, and the "
                f"limit is {_MOST_RUNS:,}. Pass a larger tolerance to from_pyg."
            )
        return (
            len(samples) if needed <= len(samples) else int(min(1.1 * needed + 1, 4 * len(samples)))
        )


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


def _pooled(batch: Tensor, pooling: str, rows: Tensor) -> Tensor:
    sizes = batch.bincount()
    sums = rows.new_zeros(len(sizes), rows.shape[1]).index_add(0, batch, rows)
    return sums if pooling == "sum" else sums / sizes[:, None]


def _checked(channels: Tensor) -> Tensor:
    if not channels.isfinite().all():
        raise FloatingPointError(
            "The model's outputs or their gradients are not finite on this graph. Scale the "
            "features down, and check for nodes whose features are all 0."
        )
    return channels


def _relative_errors(runs: list[Tensor], ids: np.ndarray) -> list[float]:
    """The standard error of the mean kernel on ``ids``, in two senses.

    One is that of the whole kernel, in the Frobenius norm. A bias adds a constant that can hide
    any error from it, so the other is that of a typical entry of the centred kernel, as a share of
    the variance between examples.
    """
    sums: Any = 0
    for channels in runs:
        rows = channels[ids].double()
        grams = torch.stack([each @ each.T for each in (rows, rows - rows.mean(0))])
        sums += torch.stack([grams, grams.square()]) / len(runs)
    (whole, centred), squares = sums
    errors = ((squares - sums[0].square()).clamp_min(0).mean((1, 2)) / (len(runs) - 1)).sqrt()
    size = whole.square().mean().sqrt()
    between = centred.diagonal().mean().clamp_min(1e-9 * size)  # below which float32 cannot tell
    return (errors / torch.stack([size, between])).nan_to_num().tolist()


def _announced(runs: int, start: float | None, done: int, size: float) -> Iterator[int]:
    """So many further runs, with an estimate if those so far say that they take long."""
    seconds = runs * (time.perf_counter() - start) / done if start else 0
    operations = seconds * progress.product_rate() if seconds > progress.LONG_SECONDS else 0
    with progress.job("sampling wide networks", operations, size) as track:
        yield from track(range(runs), runs)


@dataclass(frozen=True)
class _Room:
    """The memory of one network while it runs, and that of each one's kept outputs."""

    nodes: int
    edges: int
    working: int
    per_run: int
    max_memory: MaxMemory

    def size(self, runs: int) -> int:
        return self.working + runs * self.per_run

    def require(self, runs: int) -> None:
        free = min(memory.available(), memory.parse_size(self.max_memory or 2**62))
        if (share := free / self.size(runs)) < 1:
            nodes, edges = (math.floor(share * count) for count in (self.nodes, self.edges))
            raise MemoryError(
                f"Sampling this model's kernels needs {memory.format_size(self.size(runs))}, but "
                f"{memory.format_size(free)} is available. About {nodes:,} nodes with {edges:,} "
                "edges would fit. Take a subgraph or fewer graphs, or a larger tolerance."
            )
