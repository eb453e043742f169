"""The networks that the default prior may add up for a set of graphs.

Each is a trunk, which describes every node by what lies within some hops of it, and a head, which
pools those descriptions. Parts share the work of their trunks. ``docs/graph-gp.md`` lists them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gnn_limits.graph.colours import colours_by_hops
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.layers import Activation, Aggregate, Dense, Layer, Parallel
from gnn_limits.layers.inputs import Columns, Input, Neighbours, Words
from gnn_limits.layers.pooling import GlobalPool
from gnn_limits.models.architecture import Part
from gnn_limits.priors.node_parts import TABLE_BIAS, ColumnKinds, mean_square, mlp, normalised_mlp
from gnn_limits.priors.offer import Offer
from gnn_limits.priors.relations import Relation, relations
from gnn_limits.priors.tables import Table

_HOPS, _HOPS_BY_RELATION = 3, 2
_MOST_PAIRS = 1e11  # of colours, that all activations together may work on


class _Trunk(NamedTuple):
    """``name`` and ``reads`` are as in ``Part``."""

    name: str
    reads: str
    layers: list[Layer]


class _Reads(NamedTuple):
    """Words for what the parts draw on."""

    nodes: str = "the nodes' features"
    structure: str = "the nodes' neighbourhoods"
    types: str = "the types of edges"
    own_columns: str = "the graphs' own columns"


_OF_MOLECULES = _Reads(
    "the atoms' features",
    "the atoms' neighbourhoods",
    "the types of bonds",
    "the molecules' own columns",
)


@dataclass
class SetOffer(Offer):
    """The parts for the graphs of a set."""

    share_work = True
    graph: GraphSet
    are_molecules: bool = False

    @property
    def _reads(self) -> _Reads:
        return _OF_MOLECULES if self.are_molecules else _Reads()

    def __iter__(self) -> Iterator[Part]:
        for trunk in self._trunks() if self._inputs else ():
            for name, head in self._heads().items():
                yield Part(f"{trunk.name}, {name}", trunk.reads, [*trunk.layers, *head])
        for words, table in self._tables(per_graph=True).items():
            pooled = [table, GlobalPool("mean")]
            yield Part(f"columns{words}", self._reads.own_columns, [*pooled, *mlp(TABLE_BIAS)])
            yield Part(f"columns{words}, linear", self._reads.own_columns, [*pooled, Dense()])

    def _heads(self) -> dict[str, list[Layer]]:
        """The first suits a target that grows with the graph, and the second one that does not."""
        total, size = GlobalPool("sum"), len(self.graph.union) / len(self.graph)
        return {
            "sum": [total, Dense(1 / size**2)],
            "mean": [GlobalPool("mean"), Dense()],
            "sum into an MLP": [total, *mlp(TABLE_BIAS, weight_var=2 / size**2)],
            "normalised sum into an MLP": [total, *normalised_mlp()],
        }

    def _trunks(self) -> Iterator[_Trunk]:
        own, topology = self._embedding(list(self._inputs)), self.graph.union.topology
        yield _Trunk("nodes", self._reads.nodes, [own])
        if not topology.weights.nnz:
            if self._can_afford(name := "nodes after an MLP", [0]):
                yield _Trunk(name, self._reads.nodes, [own, Activation()])
            return
        sums = ["raw", "undirected_raw"] if topology.is_directed else ["raw"]
        heard = [[Aggregate(name), Dense(self._per_edge / len(sums))] for name in sums]
        hop = [Parallel([[Dense()], *heard]), Activation()]
        for hops in range(1, _HOPS + 1):
            if self._can_afford(name := _within(hops), range(1, hops + 1)):
                yield _Trunk(name, self._reads.structure, [own, *hop * hops])
        if not (found := relations(topology, self.type_names)):
            return
        has_types = any(relation.edge_type is not None for relation in found)
        reads = self._reads.types if has_types else "the direction of edges"
        for hops in range(1, _HOPS_BY_RELATION + 1):
            depths = [*range(1, _HOPS + 1), *range(1, hops + 1)]
            if self._can_afford(name := f"{_within(hops)} by relation", depths):
                yield _Trunk(name, reads, [*self._hop_by_relation(found), *hop * (hops - 1)])

    def _hop_by_relation(self, found: list[Relation]) -> list[Layer]:
        """A relational GCN's layer, with weights for the node, all edges and each relation."""
        heard = [Neighbours(source, "raw") for source in self._inputs]
        sums: list[Sequence[Input]] = [heard]
        sums += [[relation.of(source) for source in heard] for relation in found]
        own = self._embedding(list(self._inputs))
        branches = [[self._embedding(sources), Dense(self._per_edge)] for sources in sums]
        return [Parallel([[own, Dense()], *branches]), Activation()]

    def _embedding(self, sources: Sequence[Input]) -> Layer:
        """A dense layer on ``_inputs``, or on sums of them, in which each counts equally."""
        variances = (1 / (len(sources) * power) for power in self._inputs.values())
        return Parallel(
            [[s, Dense(variance)] for s, variance in zip(sources, variances, strict=True)]
        )

    @cached_property
    def _inputs(self) -> dict[Input, float]:
        """The nodes' measurements, their graph's, and their flags, each with its mean square."""
        union = self.graph.union
        flags = Words(union.features.width, tuple(np.flatnonzero(self._is_measured).tolist()))
        of_graphs = self._tables(per_graph=True).get("")
        sources = *self._tables(per_graph=False).values(), of_graphs, flags
        powers = {source: mean_square(source, union) for source in sources if source}
        return {source: power for source, power in powers.items() if power}

    @cached_property
    def _is_measured(self) -> np.ndarray:
        return ColumnKinds.of(self.graph.union).is_measured

    def _tables(self, per_graph: bool) -> dict[str, Input]:
        """The measured columns that are the same at all nodes of a graph, or else the others.

        They are tamed and, under the words " as given", also not if that differs.
        """
        union, measured = self.graph.union, np.flatnonzero(self._is_measured)
        values = Columns(measured.tolist()).features(union).dense()
        is_shared = (values == values[self.graph.starts[self.graph.owners]]).all(0).cpu().numpy()
        chosen = measured[is_shared == per_graph].tolist()
        if not chosen:
            return {}
        tamed, as_given = Table.of(union, chosen, self.graph.starts[:-1] if per_graph else None)
        return {"": tamed} | ({} if as_given is tamed else {" as given": as_given})

    @property
    def _per_edge(self) -> float:
        """The weight variance under which a usual sum over neighbours counts twice a node's own."""
        topology = self.graph.union.topology
        return 2 / float(abs(topology.weights).sum() / len(topology) or 1) ** 2

    def _can_afford(self, name: str, depths: Iterable[int]) -> bool:
        """Whether there is time for an activation after each of these numbers of hops."""
        return self._allows(name, sum(self._pairs[hops] for hops in depths) <= _MOST_PAIRS)

    @cached_property
    def _pairs(self) -> list[int]:
        """By hops, the pairs that an activation works on. Nodes that look alike count once."""
        union, ranks = self.graph.union, np.random.default_rng(0).permutation(len(self.graph))
        is_partner = ranks[self.graph.owners] < self.partners
        by_hops = colours_by_hops(union.features.as_matrix(), union.topology.weights, _HOPS)
        return [len(np.unique(own)) * len(np.unique(own[is_partner])) for own in by_hops]


def _within(hops: int) -> str:
    return f"{hops} hop{'s' * (hops > 1)}"
