"""The networks that the default prior may add up for the nodes of a given graph.

All but one aggregate before their first activation or have none, so that an entry of their kernel
needs no block of other entries. ``docs/default-prior.md`` lists them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnn_limits.graph.features import Span
from gnn_limits.graph.graph import Graph
from gnn_limits.layers import Activation, Aggregate, Dense, Layer, LayerNorm, Polynomial
from gnn_limits.layers.inputs import (
    Input,
    LogDegree,
    Neighbours,
    OneHot,
    Propagated,
    Standardised,
    Words,
)
from gnn_limits.models.architecture import Part
from gnn_limits.priors.offer import Offer
from gnn_limits.priors.relations import relations
from gnn_limits.priors.tables import Table

OWN, NEIGHBOURS = "own features", "neighbours' features"
BOTH, GRAPH = "own and neighbours' features together", "the graph alone"
WEIGHTED_COLUMNS = "weighted columns"

_TABLE_UP_TO = 64  # columns, up to which all of x is a table
_FILLED_ABOVE = 0.9  # share of non-zeros, above which a real column of a wider x is in the table
TABLE_BIAS = 0.1  # relative to inputs of variance 1
_SMOOTH_BIAS = 10.0  # so large that the NTK falls off with the distance, and not with the angle
PAGERANK = tuple(0.9**hop for hop in range(11))

# What a part may cost. An operation is one multiplication along an edge.
MOST_ENTRIES = 2**25  # of a table that is multiplied out for all nodes
_MOST_TABLE_OPERATIONS = 1e10  # to multiply it out: seconds
_MOST_WALK_OPERATIONS = 1e11  # to walk out from nodes and back: about a minute
_MOST_DEEP_NODES = 4000  # for the part that needs a kernel on all pairs of nodes
_NODE_COST = 10  # edges that take as long as one pass over a node's row


def mlp(bias_var: float = 0.0, depth: int = 3, weight_var: float = 1.0) -> list[Layer]:
    """A ReLU network whose first layer has ``weight_var``, and whose others keep the variance."""
    return [Dense(weight_var, bias_var), *[Activation(), Dense(2.0, bias_var)] * (depth - 1)]


def normalised_mlp() -> list[Layer]:
    """The layers of an MLP that sees only the direction of each node's input."""
    first, *others = mlp()
    return [first, LayerNorm(), *others]


class ColumnKinds(NamedTuple):
    """Masks over the columns of ``x``.

    Attributes:
        tells: It is not constant, and more than one node has it.
        is_measured: Its non-zeros differ, and in a wide ``x`` nearly every node has one.
    """

    tells: np.ndarray
    is_measured: np.ndarray

    @classmethod
    def of(cls, graph: Graph, span: Span | None = None, narrow: int = _TABLE_UP_TO) -> Self:
        """The kinds of all columns, or of a span's plain ones. More than ``narrow`` are wide."""
        x = graph.features.as_matrix()
        x = x if span is None else x[span.rows, span.plain.start : span.plain.stop]
        counts, is_real = _non_zeros(x)
        is_filled = (counts > _FILLED_ABOVE * x.shape[0]) | (len(counts) <= narrow)
        return cls((counts > 1) & (is_real | (counts < x.shape[0])), is_real & is_filled)


def _non_zeros(x: np.ndarray | sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the number of its non-zeros and whether they differ."""
    if isinstance(x, np.ndarray):
        present = x != 0
        least, most = (
            x.min(0, where=present, initial=np.inf),
            x.max(0, where=present, initial=-np.inf),
        )
        return present.sum(0), least < most
    columns = x.tocsc()
    columns.eliminate_zeros()
    counts, filled = np.diff(columns.indptr), np.diff(columns.indptr) > 0
    differ, starts = np.zeros(len(counts), bool), columns.indptr[:-1][filled]
    extremes = (extreme.reduceat(columns.data, starts) for extreme in (np.minimum, np.maximum))
    differ[filled] = np.not_equal(*extremes)
    return counts, differ


def table_and_words(
    graph: Graph, span: Span | None = None, narrow: int = _TABLE_UP_TO
) -> tuple[list[int], bool]:
    """The columns that form a table of measurements, and whether the rest hold any words.

    A column that is constant, or that only one node has, is neither. The arguments are those of
    ``ColumnKinds.of``.
    """
    tells, is_measured = ColumnKinds.of(graph, span, narrow)
    in_table = tells & (is_measured | (len(tells) <= narrow))
    start = 0 if span is None else span.plain.start
    return (start + np.flatnonzero(in_table)).tolist(), bool((tells & ~in_table).any())


class Sources(NamedTuple):
    """What the parts read of some nodes' features. ``as_given`` is as in ``Table``.

    Attributes:
        words: The columns of a wide ``x`` that are not in the table.
        text: The words of a table's free text and long lists.
        plain: All features but ``text``: the table, unless there are ``words``.
    """

    table: Standardised | None
    as_given: Standardised | None
    words: Words | None
    text: Words | None
    plain: Input | None

    @classmethod
    def of(cls, graph: Graph, span: Span, narrow: int = _TABLE_UP_TO) -> Self:
        columns, has_words = table_and_words(graph, span, narrow)
        table, as_given = Table.of(graph, columns, among=span.rows) if columns else (None, None)
        every = Words(len(span.plain), start=span.plain.start)
        words = replace(every, without=tuple(columns)) if has_words else None
        text = Words(len(span.text), start=span.text.start) if span.text else None
        return cls(table, as_given, words, text, every if words else table)

    @property
    def bags(self) -> dict[str, Words]:
        """``words`` and ``text`` by those names, if there are any."""
        return {name: own for name, own in (("words", self.words), ("text", self.text)) if own}


def narrow_table(graph: Graph) -> Tensor:
    """The tamed and standardised table on the CPU, or no columns if it has too many."""
    columns, _ = table_and_words(graph)
    if not 0 < len(columns) <= _TABLE_UP_TO:
        return torch.empty(len(graph), 0, dtype=torch.float64)
    return Table.of(graph, columns).tamed.features(graph).dense().double().cpu()


def mean_square(source: Input, graph: Graph) -> float:
    """The mean square of the features that ``source`` derives from ``graph``."""
    return source.features(graph).squared_norms().mean().item() / source.width


class _Way(NamedTuple):
    """A way to follow the edges: how a part's name ends, and its two adjacencies."""

    words: str
    mean: str
    sym: str


@dataclass
class NodeOffer(Offer):
    """The parts for a graph's nodes. A far-reaching one walks the graph from each partner.

    Attributes:
        low_rank: Whether the sum will be approximated. Parts that tie a node to a few others then
            only use up the inducing nodes, and are not offered.
        text: How many of the last columns of ``x`` are the words of a table's free text.
        in_time: Whether all edges come from earlier nodes, and none may be followed backwards.
    """

    low_rank: bool = False
    text: int = 0
    in_time: bool = False

    def __iter__(self) -> Iterator[Part]:
        own = Sources.of(self.graph, Span.whole(self.graph.features.width, self.text))
        table, words = own.table, own.words or own.text
        yield from self._own_parts(own, self._weighted_parts)
        if not self._edges:
            return
        degrees = Standardised.on(self.graph, *_with_means(LogDegree()))
        yield Part("degree", GRAPH, [degrees, *mlp(TABLE_BIAS)])
        for way in self._ways():
            if table:
                yield from self._spread_table_parts(table, way)
            for what, bag in own.bags.items():
                yield from self._spread_word_parts(what, replace(bag, unit=True), way)
            yield from self._walk_parts(way)
        yield from self._relation_parts(table, words)

    def _ways(self) -> list[_Way]:
        """Along the edges as they are and, if they have a direction, also regardless of it."""
        topology = self.graph.topology
        given = _Way("", "mean", "sym" if (topology.weights.data == 1).all() else "unitless_sym")
        if self.in_time:  # a self-loop's typical weight would depend on later edges
            return [given if given.sym == "sym" else given._replace(sym="row")]
        either = _Way(", either way", "undirected_mean", "undirected_sym")
        return [given, either] if topology.is_directed else [given]

    @property
    def _edges(self) -> int:
        return self.graph.topology.weights.nnz

    def _own_parts(
        self, own: Sources, weighted: Callable[[Standardised], Iterable[Part]]
    ) -> Iterator[Part]:
        """The parts on a node's own features. ``weighted`` gives any that learns columns' gains."""
        if own.table and own.as_given:
            yield from self._table_parts(own.table, own.as_given)
            yield from weighted(own.table)
        for what, words in own.bags.items():
            yield Part(what, OWN, [replace(words, unit=True), *mlp()])
            yield Part(f"{what}, linear", OWN, [words, Dense()])
        if own.plain:
            yield self._plain_part(own.plain)

    def _plain_part(self, features: Input) -> Part:
        """The part on all features at once, in which a table and words can interact."""
        power = mean_square(features, self.graph)
        return Part("all features", OWN, [features, *mlp(_SMOOTH_BIAS, 2, 1 / power)])

    def _table_parts(self, table: Standardised, as_given: Standardised) -> Iterator[Part]:
        network = mlp(TABLE_BIAS)
        yield Part("columns", OWN, [table, *network])
        yield Part("columns, linear", OWN, [table, Dense()])
        if as_given is not table:
            yield Part("columns as given", OWN, [as_given, *network])
            yield Part("columns as given, linear", OWN, [as_given, Dense()])

    def _weighted_parts(self, table: Standardised) -> Iterator[Part]:
        network = mlp(TABLE_BIAS)
        if not self._edges:
            yield Part(WEIGHTED_COLUMNS, OWN, [table, *network])
        elif self._can_tabulate(WEIGHTED_COLUMNS, 3 * table.width, hops=1):
            wide = Standardised.on(self.graph, *_with_means(table), *_with_means(LogDegree()))
            yield Part(WEIGHTED_COLUMNS, BOTH, [wide, *network])

    def _spread_table_parts(self, table: Standardised, way: _Way) -> Iterator[Part]:
        (how, mean, sym), network = way, mlp(TABLE_BIAS)
        yield Part(f"neighbours' columns{how}", NEIGHBOURS, [table, Aggregate(mean), *network])
        if self._can_tabulate(name := f"columns within 4 hops, linear{how}", table.width, hops=4):
            yield Part(name, NEIGHBOURS, [Propagated(table, _power(4), sym), Dense()])
        if self._can_tabulate(name := f"columns by PageRank{how}", table.width, len(PAGERANK)):
            spread = Standardised.on(self.graph, Propagated(table, PAGERANK, sym))
            yield Part(name, NEIGHBOURS, [spread, *network])

    def _spread_word_parts(self, what: str, unit: Words, way: _Way) -> Iterator[Part]:
        (how, mean, sym), network = way, normalised_mlp()
        yield Part(f"neighbours' {what}{how}", NEIGHBOURS, [unit, Aggregate(mean), *network])
        if self._can_walk(name := f"{what} within 4 hops, linear{how}", hops=4):
            yield Part(name, NEIGHBOURS, [unit, *[Aggregate(sym)] * 4, Dense()])
        if self._can_tabulate(name := f"{what} by PageRank{how}", unit.count, len(PAGERANK)):
            yield Part(name, NEIGHBOURS, [Propagated(unit, PAGERANK, sym), *network])
        if self._can_tabulate(name := f"{what} within 8 hops, linear{how}", unit.count, hops=8):
            yield Part(name, NEIGHBOURS, [Propagated(unit, _power(8), sym), Dense()])
        if self._allows(name := f"{what}, then PageRank{how}", len(self.graph) <= _MOST_DEEP_NODES):
            yield Part(name, NEIGHBOURS, [unit, *mlp(depth=2), Polynomial(PAGERANK, sym)])

    def _walk_parts(self, way: _Way) -> Iterator[Part]:
        (how, mean, sym), nodes = way, OneHot(len(self.graph))
        if not self.low_rank:
            yield Part(
                f"shared neighbours{how}", GRAPH, [nodes, Aggregate(mean), *normalised_mlp()]
            )
            yield Part(f"short walks{how}", GRAPH, [nodes, Aggregate(sym), Dense()])
        if self._can_walk(name := f"long walks{how}", hops=6):
            yield Part(name, GRAPH, [nodes, *[Aggregate(sym)] * 6, Dense()])

    def _relation_parts(self, table: Standardised | None, words: Words | None) -> Iterator[Part]:
        """For each relation, what a node's neighbours in it are like, or else who they are."""
        found = relations(self.graph.topology, self.type_names)
        found = [own for own in found if not (self.in_time and own.outgoing)]
        if found and self._can_tabulate(name := "degree in each relation", len(found), hops=1):
            degrees = Standardised.on(self.graph, *(r.of(LogDegree()) for r in found))
            yield Part(name, GRAPH, [degrees, *mlp(TABLE_BIAS)])
        for relation in found:
            reads = relation.words
            if table and self._can_tabulate(name := f"columns along {reads}", table.width, hops=1):
                yield Part(name, reads, [relation.of(Neighbours(table)), *mlp(TABLE_BIAS)])
            if words and self._can_gather(name := f"words along {reads}"):
                theirs = relation.of(Neighbours(replace(words, unit=True)))
                yield Part(name, reads, [theirs, *normalised_mlp()])
            if not (table or words or self.low_rank):
                who = relation.of(Neighbours(OneHot(len(self.graph))))
                yield Part(f"shared neighbours along {reads}", reads, [who, *normalised_mlp()])

    def _can_gather(self, name: str) -> bool:
        """Whether the words of all nodes' neighbours can be held."""
        words_per_node = self.graph.features.stored_sparse().nnz / len(self.graph)
        entries = min(self._edges * words_per_node, len(self.graph) * self.graph.features.width)
        return self._allows(name, entries <= MOST_ENTRIES)

    def _can_tabulate(self, name: str, width: int, hops: int) -> bool:
        fits = len(self.graph) * width <= MOST_ENTRIES
        return self._allows(name, fits and self._edges * width * hops <= _MOST_TABLE_OPERATIONS)

    def _can_walk(self, name: str, hops: int) -> bool:
        each_hop = self._edges + _NODE_COST * len(self.graph)
        return self._allows(name, 2 * hops * each_hop * self.partners <= _MOST_WALK_OPERATIONS)


def _with_means(source: Input) -> list[Input]:
    """``source``, and its means over one and over two hops."""
    return [source, *(Propagated(source, _power(hops), "mean") for hops in (1, 2))]


def _power(hops: int) -> tuple[float, ...]:
    """The coefficients of ``A`` to that power."""
    return (0.0,) * hops + (1.0,)
