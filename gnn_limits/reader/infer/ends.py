"""Which columns of an edge list hold the ends of its edges, and which their weights."""

import itertools
import re
from collections.abc import Collection, Sequence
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
_SIDES = [("0", "1"), ("1", "2"), ("a", "b")]
_WEIGHTS = "weight", "weights", "edgeweight", "w"
_NO_WEIGHTS = "time", "timestamp", "date", "year", "type", "label"
_ATTRIBUTES = {
    *("count", "score", "value", "rating", "sign", "amount", "cost", "distance", "length", "n"),
    *("relation", "interaction", "kind", "graph", "layer", *_WEIGHTS, *_NO_WEIGHTS),
}
_THINGS = {"item", "product", "movie", "film", "book", "song", "business", "recipe", "tag", "word"}
# Names of the part that a node plays in an edge, such as a manager, a follower or the one cited.
_ROLE = re.compile(
    r"parent|child|manager|boss|supervisor|friend|follow|neighbou?r|sender|recipient|receiver|"
    r"origin|destination|other|also|similar|partner|winner|loser|call|pay|trust|\w(ed|ing)\b"
)
_DATE = r"(18|19|20)\d\d((0[1-9]|1[0-2])([0-3]\d(\d{4}|\d{6})?)?)?"
_TIME = rf"({_DATE}|[6-9]\d{{8}}|[12]\d{{9}}(\d{{3}})*)(\.\d+)?|[12]\.\d+[eE]\+?(0?9|12)"
_ENOUGH_EDGES = 100  # for the largest id in a column to tell how many nodes it counts
_MUCH = 3  # times as many distinct values, which the two ends of edges seldom differ by
_SAMPLE = 20_000  # rows, evenly spread


def named_ends(names: Sequence[str]) -> list[Ends]:
    """Each pair of columns whose names say that they are the ends."""
    places = {name: i for i, name in enumerate(names)} | {key(n): i for i, n in enumerate(names)}
    return [(places[a], places[b]) for a, b in _NAMES if a in places and b in places]


def are_paired(names: Sequence[str], by_number: bool = False) -> bool:
    """Whether two names differ as from_id and to_id do or, if ``by_number``, as v1 and v2."""
    pairs = map(set, itertools.zip_longest(*map(_words, names)))
    differing = [pair for pair in pairs if len(pair) > 1]
    return len(differing) == 1 and differing[0] in map(set, _DIRECTIONS + _SIDES * by_number)


def describes_edges(name: str) -> bool:
    """Whether this is the name of an edge's attribute, such as a weight or a time."""
    return key(name) in _ATTRIBUTES


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|\d+", name)]


def end_columns(table: Table, ids: pa.Array | None, given: str | Sequence[str] | None) -> Ends:
    """The source's and the target's column. If more than one pair fits, an error that asks.

    Without a node table there are no ``ids``, and ends are columns that share their values.
    """
    if given is not None:
        if len(set(columns := table.find_all(given, "--ends"))) != 2:
            raise ValueError("--ends takes two different columns, as in --ends source,target.")
        return columns[0], columns[1]
    if len(table.names) < 2:
        raise ValueError(
            f"{table.source} has one column, but an edge list needs a source and a target. "
            "Separate them by a comma, a semicolon, a tab or spaces."
        )
    if named := named_ends(table.names):
        return _one_of(table, named, ids)
    _refuse_a_matrix(table, ids)
    first, second = 0, 1
    if len(table) and table.names[2:]:
        rows = np.linspace(0, len(table) - 1, min(len(table), _SAMPLE)).astype(int)
        first, second = _by_content(table.rows(np.isin(np.arange(len(table)), rows)), ids)
    names = table.names[first], table.names[second]
    is_reversed = are_paired(names) and any(to in _words(names[0]) for _, to in _DIRECTIONS)
    return (second, first) if is_reversed else (first, second)


def _one_of(table: Table, named: list[Ends], ids: pa.Array | None) -> Ends:
    for end in named[0]:
        table.search(table.names[end])  # refuses a name that two columns have
    if len(named) == 1:
        return named[0]
    fitting = [p for p in named if ids is None or all(_share(table, e, ids) > 0.5 for e in p)]
    if len(fitting) > 1 and tuple(key(table.names[end]) for end in fitting[0]) != _NAMES[0]:
        _ask(table, sorted(set(itertools.chain(*fitting))))
    return (fitting or named)[0]


def _refuse_a_matrix(table: Table, ids: pa.Array | None) -> None:
    """Refuse a table with a row and a column for each node, which is no edge list."""
    sides = {len(table), len(table.names)}
    if ids is None:  # a short list with a few attributes is square too
        has_flags = min(sides) > 3 and set(table.text(1)[:9].to_pylist()) <= {"0", "1"}
        nodes = min(sides) if min(sides) > 5 or has_flags else 0
    else:
        nodes = len(ids)
    if nodes > 3 and sides <= {nodes, nodes + 1}:
        raise ValueError(
            f"{table.source} looks like an adjacency matrix, not an edge list. Give it as Matrix "
            "Market or an array. If it is a list, name its ends with --ends."
        )


def _by_content(table: Table, ids: pa.Array | None) -> Ends:
    """The only two columns that hold ids, or else the first two where custom or names say so."""
    if not table.has_header and _matches(table, 2, r"[\d.,eE+-]+") > 0.5:
        return _unless_rivalled(table, [0, 1, 2], ids)  # source, target and weight
    columns = _candidates(table)
    holders = [c for c in columns if _holds_ids(table, c, columns, ids)]
    if len(ends := holders if len(holders) >= 2 and len(columns) > 2 else columns) == 2:
        return ends[0], ends[1]
    with_id = [column for column in ends if _words(table.names[column])[-1:] == ["id"]]
    if with_id == ends[:2] or are_paired([table.names[c] for c in ends[:2]], by_number=True):
        return _unless_rivalled(table, ends, ids)
    _ask(table, ends)


def _candidates(table: Table) -> list[int]:
    """The columns that neither their name nor their type rules out, if that leaves two."""
    plain = [c for c, cells in enumerate(table.columns) if not pa.types.is_nested(cells.type)]
    columns = [c for c in plain if _ATTRIBUTES.isdisjoint(_words(table.names[c]))]
    name = key(table.names[0])
    numbers_edges = table.has_header and (numbers_rows(name) or name in ("edge", "edgeid"))
    numbers_edges |= name == "id" and are_paired(table.names[1:3], by_number=True)
    numbers_edges = numbers_edges and table.count_distinct(0) == len(table)
    if len(columns) > 2 and columns[0] == 0 and numbers_edges:
        columns = columns[1:]
    if len(whole := [c for c in columns if _matches(table, c, r"[+-]?\d*[.,]\d+.*") < 0.5]) >= 2:
        return whole
    return columns if len(columns) >= 2 else plain


def _holds_ids(table: Table, column: int, columns: list[int], ids: pa.Array | None) -> bool:
    if ids is not None:
        return _share(table, column, ids) > 0.5
    return any(_share(table, column, table.text(other)) for other in columns if other != column)


def _unless_rivalled(table: Table, columns: list[int], ids: pa.Array | None) -> Ends:
    """The first two columns, unless the third looks like an end and one of them does not."""
    first, second, third = columns[:3]
    firsts, seconds, thirds = (table.count_distinct(column) for column in (first, second, third))
    nodes = pa.concat_arrays([table.text(first), table.text(second)]) if ids is None else ids
    is_a_kind = _MUCH * min(firsts, seconds) <= thirds and max(firsts, seconds) < _MUCH * thirds
    is_a_key = firsts == len(table) > 1.5 * seconds and 1.5 * thirds > seconds > 3
    is_apart = _MUCH * thirds > seconds and not _holds_ids(table, first, [second], ids)
    if _share(table, third, nodes) > 0.5 and (is_a_kind or is_a_key or is_apart):
        _ask(table, columns)
    return first, second


def _ask(table: Table, columns: list[int]) -> NoReturn:
    names = [table.names[column] or str(column + 1) for column in columns]
    raise ValueError(
        f"{table.source}: the ends of an edge could be in any two of the columns {listing(names)}. "
        "Name the source's and the target's with --ends, as in --ends FIRST,SECOND."
    )


def weight_column(
    table: Table, ends: Ends, name: str | None, taken: Collection[int | None]
) -> int | None:
    """The column of that name, or one not ``taken``: called weight, or a bare list's third."""
    if name is not None:
        return None if name == "none" else table.find(name, "--weight")
    if (column := table.search(*_WEIGHTS)) is not None:
        return None if column in taken else column
    is_bare = not table.has_header or table.names == table.remark
    if not is_bare or len(table.names) < 3 or set(ends) != {0, 1} or 2 in taken:
        return None
    has_digits = pc.any(pc.match_substring_regex(table.text(2)[:1000], r"^[+-]?[.,]?\d")).as_py()
    is_other = any(word in key(table.names[2]) for word in (*_NO_WEIGHTS, "id"))
    is_other |= key(table.names[2]) in ("t", "ts")
    if not has_digits or is_other:
        return None
    if _matches(table, 2, _TIME) >= 0.9:
        raise ValueError(
            f"{table.source}: the third column may hold times or weights. Pass --weight none for "
            f"times, or --weight {table.names[2] or 3}."
        )
    return 2


def refuse_two_kinds(table: Table, ends: Ends, is_declared: bool) -> None:
    """Refuse ends such as users and items that each count from 1, and so would be merged.

    The file may declare that, as KONECT's do. Otherwise the columns' names have to be of two things
    and not of roles, and either say that they are ids or go with numbers that reach unequally far.
    """
    first, second = names = [table.names[end] for end in ends]
    nouns = [{re.sub("s?(id)?$", "", word) for word in _words(name)} - {""} for name in names]
    every = nouns[0] | nouns[1]
    are_roles = named_ends(names) or are_paired(names, by_number=True)
    is_one_thing = not all(nouns) or nouns[0] & nouns[1] or _ROLE.search(" ".join(every - _THINGS))
    is_plain = not table.has_header or are_roles or is_one_thing
    if (is_plain and not is_declared) or any(_matches(table, e, r"\d{1,18}") < 1 for e in ends):
        return
    low, high = sorted(pc.max(table.text(end).cast(pa.int64())).as_py() for end in ends)
    differ = bool(_THINGS & every) or all(key(n).endswith("id") for n in names)
    differ |= len(table) >= _ENOUGH_EDGES and high > 1.25 * low
    if (is_declared or differ) and _share(table, ends[1], table.text(ends[0])):
        raise ValueError(
            f"{table.source} seems bipartite: {first or 'its first column'} and "
            f"{second or 'its second'} number two kinds of node, and equal numbers would be one "
            "node. Give each kind its own ids, such as u7 and i7, or for links pass --bipartite. "
            f"If they are of one kind, say so with "
            f"--ends {first or ends[0] + 1},{second or ends[1] + 1}."
        )


def _share(table: Table, column: int, among: pa.Array) -> float:
    return float((look_up(table.text(column), among) >= 0).mean())


def _matches(table: Table, column: int, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(table.text(column), f"^({pattern})$")).as_py()
