"""Which two columns of an edge list hold the ends of its edges."""

import itertools
import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.table import Table, look_up, numbers_rows
from gnn_limits.runtime.text import key, listing

Ends = tuple[int, int]

_NAMES = [
    *[("source", "target"), ("source", "destination"), ("src", "dst"), ("src", "dest")],
    *[("from", "to"), ("u", "v"), ("head", "tail"), ("node1", "node2"), ("id1", "id2")],
    *[("sourceid", "targetid"), ("srcid", "dstid"), ("fromid", "toid"), ("startid", "endid")],
    *[("fromnodeid", "tonodeid"), ("_start", "_end")],
]
_DIRECTIONS = [("source", "target"), ("src", "dst"), ("from", "to")]
_SIDES = [("0", "1"), ("1", "2"), ("a", "b"), *_DIRECTIONS]
_NODE_WORDS = {
    *("node", "vertex", "id", "name", "v", "x", "var", "col", "column", "gene", "protein", "drug"),
    *("interactor", "symbol", "entity", "item", "page", "user", "person", "author", "actor"),
    *itertools.chain(*_DIRECTIONS),
}
_ATTRIBUTES = {
    *("weight", "weights", "w", "count", "score", "value", "rating", "sign", "amount", "cost"),
    *("distance", "length", "time", "timestamp", "date", "year", "type", "label", "relation"),
    *("interaction", "kind", "graph", "layer", "n"),
}
_MUCH = 3  # times as many distinct values, which the two ends of edges seldom differ by
_SAMPLE = 20_000  # rows, evenly spread


def named_ends(names: Sequence[str]) -> list[Ends]:
    """Each pair of columns whose names say that they are the ends."""
    places = {name: i for i, name in enumerate(names)} | {key(n): i for i, n in enumerate(names)}
    return [(places[a], places[b]) for a, b in _NAMES if a in places and b in places]


def are_paired(first: str, second: str, sides: Sequence[tuple[str, str]] = _SIDES) -> bool:
    """Whether two names differ as ``protein1`` and ``protein2``, or ``from_id`` and ``to_id``."""
    ours, theirs = _words(first), _words(second)
    differing = [pair for pair in itertools.zip_longest(ours, theirs) if pair[0] != pair[1]]
    return len(differing) == 1 and differing[0] in sides


def read_like_a_header(cells: Sequence[str]) -> bool:
    """Whether these are words such as ``geneA,geneB`` or ``who,whom,type``."""
    if len(cells) > 2 and any(key(cell) in _ATTRIBUTES for cell in cells):
        return True
    is_a_pair = any(itertools.starmap(are_paired, itertools.permutations(cells[:2], 2)))
    words = _words(cells[0])  # COL1A1 has four
    return is_a_pair and len(words) <= 3 and not _NODE_WORDS.isdisjoint(words)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|\d+", name)]


def end_columns(table: Table, ids: pa.Array | None, given: Sequence[str] | None) -> Ends:
    """The source's and the target's column. If more than one pair fits, an error that asks.

    Without a node table there are no ``ids``, and ends are columns that share their values.
    """
    if given is not None:
        if len(set(columns := [table.find(name, "--ends") for name in given])) != 2:
            raise ValueError("--ends takes two different columns, as in --ends source,target.")
        return columns[0], columns[1]
    if len(table.names) < 2:
        raise ValueError(
            f"{table.source} has one column, but an edge list needs a source and a target. "
            "Separate them by a comma, a semicolon, a tab or spaces."
        )
    if named := named_ends(table.names):
        return _one_of(table, named, ids)
    first, second = _by_content(_sample(table), ids) if len(table) and table.names[2:] else (0, 1)
    is_reversed = are_paired(table.names[second], table.names[first], _DIRECTIONS)
    return (second, first) if is_reversed else (first, second)


def _sample(table: Table) -> Table:
    rows = np.linspace(0, len(table) - 1, min(len(table), _SAMPLE)).astype(int)
    return Table(table.source, table.names, [cells.take(rows) for cells in table.columns])


def _one_of(table: Table, named: list[Ends], ids: pa.Array | None) -> Ends:
    for end in named[0]:
        table.search(table.names[end])  # refuses a name that two columns have
    if len(named) == 1:
        return named[0]
    fitting = [p for p in named if ids is None or all(_share(table, e, ids) > 0.5 for e in p)]
    if len(fitting) > 1 and tuple(key(table.names[end]) for end in fitting[0]) != _NAMES[0]:
        _ask(table, sorted(set(itertools.chain(*fitting))))
    return (fitting or named)[0]


def _by_content(table: Table, ids: pa.Array | None) -> Ends:
    if not table.has_header and _matches(table, 2, r"[\d.,eE+-]+") > 0.5:
        return _unless_rivalled(table, [0, 1, 2], ids)  # source, target and weight, by custom
    columns = _candidates(table, ids)
    if len(columns) == 2:
        return columns[0], columns[1]
    holders = _holders(table, columns, ids)
    if len(holders) == 2:
        return holders[0], holders[1]
    if len(holders) < 2 and ids is not None:  # the error for an unknown id says more
        first, second = sorted(sorted(columns, key=lambda c: -_share(table, c, ids))[:2])
        return first, second
    with_id = [column for column in holders if _words(table.names[column])[-1:] == ["id"]]
    if with_id == holders[:2] or are_paired(table.names[holders[0]], table.names[holders[1]]):
        return _unless_rivalled(table, holders, ids)
    _ask(table, holders)


def _candidates(table: Table, ids: pa.Array | None) -> list[int]:
    """The columns that neither their name nor their type rules out, if that leaves two."""
    every = range(len(table.names))
    plain = [c for c in every if not pa.types.is_nested(table.columns[c].type)]
    columns = [c for c in plain if not _ATTRIBUTES.intersection(_words(table.names[c]))]
    if len(columns) > 2 and columns[0] == 0 and _numbers_the_edges(table, ids):
        columns = columns[1:]
    return columns if len(columns) >= 2 else plain


def _numbers_the_edges(table: Table, ids: pa.Array | None) -> bool:
    name, is_distinct = key(table.names[0]), _distinct(table, 0) == len(table)
    if name == "id":  # which may as well be a node's
        is_no_node = ids is not None and _share(table, 0, ids) < 1
        return is_distinct and (is_no_node or are_paired(table.names[1], table.names[2]))
    return table.has_header and is_distinct and (numbers_rows(name) or name in ("edge", "edgeid"))


def _holders(table: Table, columns: list[int], ids: pa.Array | None) -> list[int]:
    """Those of ``columns`` that may hold node ids."""
    if ids is not None:
        return [column for column in columns if _share(table, column, ids) > 0.5]
    whole = [c for c in columns if _matches(table, c, r"[+-]?\d*[.,]\d+([eE].*)?") < 0.1]
    sharing = [
        column
        for column in whole
        if any(_share(table, column, table.text(other)) for other in whole if other != column)
    ]
    texts = [column for column in whole if _matches(table, column, r"[\d.,+-]*") < 0.5]
    return next((found for found in (sharing, texts, whole) if len(found) >= 2), columns)


def _unless_rivalled(table: Table, columns: list[int], ids: pa.Array | None) -> Ends:
    """The first two columns, unless the third looks like an end and one of them does not."""
    first, second, third = columns[:3]
    firsts, seconds, thirds = (_distinct(table, column) for column in (first, second, third))
    if ids is None:
        others = pa.concat_arrays([table.text(first), table.text(second)])
        is_like_an_end = _share(table, third, others) > 0.5 or _spans_alike(table, columns[:3])
        is_first_apart = not _share(table, first, table.text(second)) and _MUCH * thirds > seconds
    else:
        is_like_an_end, is_first_apart = (
            _share(table, third, ids) > 0.9,
            _share(table, first, ids) < 0.5,
        )
    varies_as_much = _MUCH * thirds > max(firsts, seconds)
    is_a_kind = varies_as_much and _MUCH * min(firsts, seconds) <= thirds  # a graph, or a relation
    counts_rows = firsts == len(table) > 1.5 * seconds and 1.5 * thirds > seconds > 3
    if is_like_an_end and (is_a_kind or counts_rows or is_first_apart):  # the last may be a time
        _ask(table, columns)
    return first, second


def _spans_alike(table: Table, columns: list[int]) -> bool:
    """Whether the last column's whole numbers go about as high as those of one before it."""
    whole = [c for c in columns if _matches(table, c, r"\d{1,18}") == 1]
    highest = [pc.max(table.text(column).cast(pa.int64())).as_py() for column in whole]
    return columns[-1] in whole and any(h / 2 <= highest[-1] <= 2 * h for h in highest[:-1])


def _ask(table: Table, columns: list[int]) -> NoReturn:
    names = [table.names[column] or str(column + 1) for column in columns]
    raise ValueError(
        f"{table.source}: the ends of an edge could be in any two of the columns {listing(names)}. "
        "Name the source's and the target's with --ends, as in --ends FIRST,SECOND."
    )


def _share(table: Table, column: int, among: pa.Array) -> float:
    return float((look_up(table.text(column), among) >= 0).mean())


def _matches(table: Table, column: int, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(table.text(column), f"^({pattern})$")).as_py()


def _distinct(table: Table, column: int) -> int:
    return pc.count_distinct(table.text(column)).as_py()
