"""The networks that the default prior may add up for one type of node in a graph of several.

They follow the graph's paths: whom each leads to, and what those are like. A shared value is a
node, so that it costs as much as its rows, and not their square.
``docs/linked-tables.md`` lists them.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gnn_limits.layers import Aggregate, Dense
from gnn_limits.layers.inputs import (
    Along,
    Columns,
    Input,
    LogDegree,
    OneHot,
    Propagated,
    Standardised,
)
from gnn_limits.layers.sparse_inputs import Crossed, Packed, Periods
from gnn_limits.models.architecture import Part
from gnn_limits.priors.node_parts import (
    GRAPH,
    MOST_ENTRIES,
    NEIGHBOURS,
    OWN,
    PAGERANK,
    TABLE_BIAS,
    WEIGHTED_COLUMNS,
    NodeOffer,
    Sources,
    mlp,
    normalised_mlp,
)
from gnn_limits.priors.paths import Path, Step, paths_of, steps_of
from gnn_limits.priors.tables import with_plain_flags
from gnn_limits.runtime.text import listing
from gnn_limits.schema.linkage import Linkage

_JOINED = "own and linked columns together"
_TABLE_UP_TO = 256  # columns of one type
_MOST_PATHS = 12
_WALKS = 4, 8, 16  # hops
_CROWDED, _MOST_CROSSED = 5, 3  # rows for each node that they refer to, and such references
# The lengths of time over which a part fades, in usual intervals between two rows.
_MEMORIES = {"lately": 8, "for a while": 32, "for long": 128}


@dataclass(kw_only=True)
class PathOffer(NodeOffer):
    """The parts for the first type of node in ``linkage``."""

    linkage: Linkage = field(repr=False)

    def __iter__(self) -> Iterator[Part]:
        yield from self._own_parts(self._sources[0], weighted=lambda _: ())
        if table := self.joined_table:
            yield Part(WEIGHTED_COLUMNS, _JOINED if self._paths else OWN, [table, *mlp(TABLE_BIAS)])
        for path in self._paths:
            yield from self._who_parts(path)
            yield from self._feature_parts(path)
        yield from self._product_parts()
        yield from self._time_parts()
        if any(step.edge_type % 2 or not step.end for step in self._steps):  # walks can return
            yield from self._long_walks()

    @property
    def remarks(self) -> list[str]:
        followed = {step.edge_type // 2 for path in paths_of(self._steps) for step in path}
        idle = [own.name for k, own in enumerate(self.linkage.references) if k not in followed]
        if not idle:
            return []
        return [
            f"No path follows {listing(idle)}. A path has at most two steps, and under times leads "
            "only to what a row refers to."
        ]

    @cached_property
    def _sources(self) -> list[Sources]:
        found = []
        for span in self.linkage.spans:
            own = Sources.of(self.graph, span, _TABLE_UP_TO)
            if own.table and own.as_given:
                table = with_plain_flags(own.table, self.graph, span.rows)
                as_given = with_plain_flags(own.as_given, self.graph, span.rows)
                own = own._replace(
                    table=table, as_given=as_given, plain=own.plain if own.words else table
                )
            found.append(own)
        return found

    def _table(self, *sources: Input) -> Standardised:
        """These columns, standardised on the examples."""
        rows = self.linkage.spans[0].rows
        return with_plain_flags(Standardised.on(self.graph, *sources, among=rows), self.graph, rows)

    @cached_property
    def _steps(self) -> list[Step]:
        return steps_of(self.graph.topology, self.linkage)

    @cached_property
    def _paths(self) -> list[Path]:
        found = enumerate(paths_of(self._steps))
        return [
            path for k, path in found if self._allows(f"the path {path.words}", k < _MOST_PATHS)
        ]

    @cached_property
    def joined_table(self) -> Standardised | None:
        """Each example's own columns, their means at other types' nodes, and how many those are."""
        columns: list[Input] = [own] if (own := self._sources[0].table) else []
        for path in self._paths:
            if path.end and (table := self._sources[path.end].table):
                columns.append(path.of(table))
            if not path[-1].is_to_one:
                columns.append(Path(path[:-1]).of(Along(LogDegree(), path[-1].edge_type, False)))
        width = sum(source.width for source in columns)
        if not (columns and self._can_tabulate(WEIGHTED_COLUMNS, width, hops=1)):
            return None
        return self._table(*columns)

    def _who(self, path: Path) -> Input:
        return path.of(OneHot(len(self.graph)))

    def _can_hold(self, name: str, path: Path, source: Input) -> bool:
        """Whether the means of a sparse ``source`` along a path have few enough non-zeros."""
        rows = source.features(self.graph).stored_sparse()
        entries = path.entries(np.diff(rows.indptr)).clip(max=rows.shape[1])
        return self._allows(name, entries.sum() <= MOST_ENTRIES)

    def _who_parts(self, path: Path) -> Iterator[Part]:
        name = f"{'the same' if path.is_to_one else 'shared'} {path.words}"
        if not path.repeats_its_start and self._can_hold(name, path, OneHot(len(self.graph))):
            network = [Dense()] if path.is_to_one else mlp()
            yield Part(name, path[0].words, [Packed.on(self.graph, self._who(path)), *network])

    def _feature_parts(self, path: Path) -> Iterator[Part]:
        there, reads = self._sources[path.end], path[0].words
        name = f"columns along {path.words}"
        if there.table and self._can_tabulate(name, there.table.width, len(path)):
            yield Part(name, reads, [self._table(path.of(there.table)), *mlp(TABLE_BIAS)])
        for what, words in there.bags.items():
            if self._can_hold(name := f"{what} along {path.words}", path, words):
                theirs = Packed.on(self.graph, path.of(replace(words, unit=True)))
                yield Part(name, reads, [theirs, *mlp()])

    def _parents(self, step: Step) -> np.ndarray:
        """For each example, the node that a step to one leads to, or 0 for none."""
        return step.mean[self.linkage.spans[0].rows].sign() @ np.arange(len(self.graph))

    @cached_property
    def _crowded(self) -> list[Step]:
        """The references under which many examples have the same parent, the finest first.

        Under times, those examples must not all be at one time, or none would inform another.
        """
        found = []
        for step in (own for own in self._steps if not own.start and own.is_to_one):
            count = len(np.unique(parents := self._parents(step)))
            recur = self._times is None or _usual_interval(self._times, parents)
            found += [(count, step)] if recur and step.mean.nnz >= _CROWDED * count else []
        return [step for _, step in sorted(found, key=lambda own: -own[0])][:_MOST_CROSSED]

    def _product_parts(self) -> Iterator[Part]:
        """The same parent, times how alike two examples' other parents are."""
        for same, other in itertools.permutations(self._crowded, 2):
            for words, path, source in self._likenesses(other, same):
                if self._can_hold(name := f"the same {same.words} and {words}", path, source):
                    product = Packed.on(
                        self.graph, Crossed(self._who(Path([same])), path.of(source))
                    )
                    yield Part(name, f"{same.words} and {other.words} together", [product, Dense()])

    def _likenesses(self, step: Step, beside: Step) -> Iterator[tuple[str, Path, Input]]:
        """What makes two parents alike: in words, and as a path with what it reads at its ends."""
        path, there, who = Path([step]), self._sources[step.end], OneHot(len(self.graph))
        for what, source in {"columns": there.table, **there.bags}.items():
            if source:
                yield f"like {what} of {step.words}", path, source
        for back in (own for own in self._steps if own.reverses(step)):
            yield f"{step.words} in like company", Path([step, back, beside]), who
        if beside.edge_type < step.edge_type:  # once for each pair
            yield f"the same {step.words}", path, who

    @cached_property
    def _times(self) -> np.ndarray | None:
        """Each example's time as ``x`` has it, if it does."""
        if self.linkage.clock is None:
            return None
        column = Columns([self.linkage.clock]).features(self.graph).dense()
        return column[self.linkage.spans[0].rows, 0].numpy(force=True)

    def _time_parts(self) -> Iterator[Part]:
        """Rows that are near in time, and those among them that have the same parent."""
        if (times := self._times) is None or (clock := self.linkage.clock) is None:
            return
        for how, memory in _MEMORIES.items():
            if usual := _usual_interval(times, 0 * times):
                near = Packed.on(self.graph, Periods(clock, memory * usual))
                yield Part(f"any row, {how}", "time", [near, Dense()])
            for step in self._crowded:
                periods = Periods(clock, memory * _usual_interval(times, self._parents(step)))
                near = Packed.on(self.graph, Crossed(self._who(Path([step])), periods))
                yield Part(f"the same {step.words}, {how}", step.words, [near, Dense()])

    def _long_walks(self) -> Iterator[Part]:
        """Where walks from an example end, and the words that they meet. None pauses at a node."""
        for hops in _WALKS:
            if self._can_walk(name := f"walks of {hops} hops", hops):
                walked = [OneHot(len(self.graph)), *[Aggregate("sym_raw")] * hops]
                yield Part(name, GRAPH, [*walked, *normalised_mlp()])
        for what, words in self._sources[0].bags.items():
            if self._can_tabulate(name := f"{what} by PageRank", words.count, len(PAGERANK)):
                spread = Propagated(replace(words, unit=True), PAGERANK, "sym_raw")
                yield Part(name, NEIGHBOURS, [spread, *normalised_mlp()])


def _usual_interval(times: np.ndarray, codes: np.ndarray) -> float:
    """The median time from a row to the next later one of its code, or 0 if there is none."""
    order = np.lexsort([times, codes])
    intervals = np.diff(times[order])[np.diff(codes[order]) == 0]
    return float(np.median(intervals[intervals > 0])) if intervals.any() else 0.0
