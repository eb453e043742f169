"""Each table's key, and the columns that refer to other tables' keys."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.dates import holds_dates
from gnn_limits.reader.encode.terms import is_free_text
from gnn_limits.reader.infer.ids import IDENTIFIER, checked_ids
from gnn_limits.reader.numbers import MISSING, Numbers, gaps
from gnn_limits.reader.table import Table, look_up, mask, numbers_rows
from gnn_limits.reader.tables.sources import Sources
from gnn_limits.runtime.text import key, listing
from gnn_limits.schema.linkage import Lost

Keys = dict[str, int | None]  # each table's column of ids, by the table's name


class Link(NamedTuple):
    """``column`` of the table ``source`` holds values of the column ``key`` of ``target``."""

    source: str
    column: int
    target: str
    key: int


def find_keys(sources: Sources, id_option: str | None, targets: list[int]) -> Keys:
    """Each table's key: a declared one, one named after it or shared, or else its first column.

    The first column has to be distinct. It has to look like ids, or be referred to.
    """
    tables, first = sources.tables, next(iter(sources.tables))
    keys: Keys = {name: _named_key(name, table) for name, table in tables.items()}
    keys |= {j.target: tables[j.target].find(j.key, "--join") for j in sources.joins if j.key}
    keys |= {name: tables[name].search(own) if own else None for name, own in sources.keys.items()}
    if id_option is not None:
        is_none = id_option == "none" and id_option not in tables[first].names
        keys[first] = None if is_none else tables[first].find(id_option, "--id")
    settled = {*sources.keys, *[first] * (id_option is not None)}
    if keys[first] in targets:
        keys[first] = None
    for name in list(tables)[1:]:
        if keys[name] is None and name not in settled:
            keys[name] = _shared_ids(sources, keys, name)
    unknown = [name for name in tables if keys[name] is None and name not in settled]
    for name in unknown:
        column = _first_column(table := tables[name])
        is_distinct = table.count_distinct(column) == len(table) and (
            name != first or column not in targets
        )
        if is_distinct and (
            _looks_like_ids(table, column)
            or (name != first and _is_referred_to(sources, keys, name))
        ):
            keys[name] = column
    for name in unknown:  # one that others refer to is refused later, with the lines that repeat
        if keys[name] is None and name != first and _is_referred_to(sources, keys, name):
            keys[name] = _first_column(tables[name])
    return keys


def _singulars(name: str) -> list[str]:
    """What one row of a table of this name may be called."""
    plural = key(name)
    return [
        plural.removesuffix("s"),
        plural.removesuffix("es"),
        plural.removesuffix("ies") + "y",
        plural,
    ]


def _named_key(name: str, table: Table) -> int | None:
    return table.search(*(f"{one}{end}" for one in _singulars(name) for end in ("id", "key")), "id")


def _shared_ids(sources: Sources, keys: Keys, name: str) -> int | None:
    """A distinct column such as ``shop_id`` that another table has too, but not as its key."""
    table, others = sources.tables[name], {k: t for k, t in sources.tables.items() if k != name}
    theirs = set().union(*(_names_for(own, others[own], keys[own]) for own in others))
    for column, label in enumerate(table.names):
        is_shared = (
            label
            and key(label) not in theirs
            and any(t.search(label) is not None for t in others.values())
        )
        if is_shared and IDENTIFIER.search(label) and table.count_distinct(column) == len(table):
            return column
    return None


def _first_column(table: Table) -> int:
    """The first column, or the second if the first only numbers the rows, as pandas' does."""
    return int(
        table.has_header
        and len(table.names) > 1
        and numbers_rows(table.names[0])
        and table.names[0] != "x"
    )


def _looks_like_ids(table: Table, column: int) -> bool:
    """Whether it is named like ids, or holds names or a count of the rows, and no measurement."""
    parsed, cells = Numbers(table, ".", ()).parse(column), table.text(column)
    if parsed.mostly_numbers:
        return bool(
            IDENTIFIER.search(table.names[column]) or (np.diff(np.sort(parsed.values)) == 1).all()
        )
    return not (holds_dates(cells) or is_free_text(cells) or gaps(cells).any())


def _is_referred_to(sources: Sources, keys: Keys, name: str) -> bool:
    """Whether a join leads to the table, or only its first column's name can link it."""
    if any(join.target == name for join in sources.joins):
        return True
    table, others = sources.tables[name], {k: t for k, t in sources.tables.items() if k != name}
    theirs = set().union(*(_names_for(own, others[own], keys[own]) for own in others))
    refers = theirs & set(map(key, table.names)) or any(j.source == name for j in sources.joins)
    label = table.label(_first_column(table))
    return not refers and any(other.search(label) is not None for other in others.values())


def _names_for(name: str, table: Table, column: int | None) -> set[str]:
    """The names of the columns that refer to this key: its own, or ``driver_id`` for ``id``."""
    if column is None:
        return set()
    own = key(table.label(column))
    return {f"{one}id" for one in _singulars(name)} if own == "id" else {own}


def find_links(sources: Sources, keys: Keys, unused: dict[str, list[int]]) -> list[Link]:
    """The references that were named or declared, and the columns with another's key's name.

    ``unused`` has each table's columns that may not be followed, such as the target. A table that
    only a database's keys brought is dropped from ``sources`` if no link is left to it.
    """
    tables, links = sources.tables, {}
    for source, name, target, named in sources.joins:
        if (own := keys[target] if named is None else tables[target].find(named, "--join")) is None:
            raise ValueError(
                f"{target} has no key. Name one, as in --join {source}.{name}={target}.COLUMN."
            )
        column = tables[source].find(name, "--join")
        links[source, column] = Link(source, column, target, own)
    # Of two tables that one column could refer to, the one that it is named after has it.
    guesses = sorted(
        _by_name(sources, keys), key=lambda g: _named_key(g.target, tables[g.target]) != g.key
    )
    for guess in sorted(guesses, key=lambda guess: guess.column == keys[guess.source]):
        is_linked = any(
            {own.source, own.target} == {guess.source, guess.target} for own in links.values()
        )
        if not (is_linked and guess.column == keys[guess.source]):  # two keys may be namesakes
            links.setdefault((guess.source, guess.column), guess)
    found = [link for link in links.values() if link.column not in unused[link.source]]
    _drop_loose_tables(sources, found)
    found = [link for link in found if link.source in sources.tables]
    return sorted(found, key=lambda link: (list(tables).index(link.source), link.column))


def _by_name(sources: Sources, keys: Keys) -> Iterator[Link]:
    """Each column that is named like another table's key, unless a database has spoken for both."""
    for (source, table), (target, other) in itertools.permutations(sources.tables.items(), 2):
        if (own := keys[target]) is not None and not {source, target} <= sources.declared:
            names = _names_for(target, other, own)
            columns = (column for column, name in enumerate(table.names) if key(name) in names)
            yield from (Link(source, column, target, own) for column in columns)


def _drop_loose_tables(sources: Sources, links: list[Link]) -> None:
    reached = [first := next(iter(sources.tables))]
    for name in reached:
        ends = ({link.source, link.target} for link in links)
        reached += sorted({own for pair in ends if name in pair for own in pair} - set(reached))
    if loose := [name for name in sources.tables if name not in {*reached, *sources.declared}]:
        raise ValueError(
            f"No column links {listing(loose)} to {first}. Name one, as in --join "
            f"{first}.COLUMN={loose[0]} or --join {loose[0]}.COLUMN={first}, or leave the table "
            "out. The target is never a link."
        )
    for name in set(sources.tables) - set(reached):
        del sources.tables[name]


class Referred(NamedTuple):
    """For each row, the row that it refers to or -1, and the references that lead to no row."""

    rows: np.ndarray
    lost: Lost

    @classmethod
    def along(cls, link: Link, sources: Sources) -> "Referred":
        cells = sources.tables[link.source].text(link.column)
        rows = look_up(cells, ids := checked_keys(sources.tables[link.target], link.key))
        if (rows < 0).any():
            rows = np.where(rows < 0, look_up(plain_ids(cells), plain_ids(ids)), rows)
        is_empty = pc.is_in(pc.utf8_lower(cells), pa.array((*MISSING, "na"), cells.type))
        lost = np.flatnonzero((rows < 0) & ~mask(is_empty))
        return cls(rows, Lost(lost, plain_ids(cells.take(lost)).to_numpy(zero_copy_only=False)))

    def refuse_if_all_lost(self, link: Link, sources: Sources) -> None:
        if len(self.lost.rows) and not (self.rows >= 0).any():
            sources.tables[link.source].refuse(
                self.lost.rows[0],
                link.column,
                f"is not in {link.target}.{sources.tables[link.target].label(link.key)}, and no "
                "other is. Write both alike, name the right columns with --join, or leave this one "
                "out with --ignore.",
            )

    def lines(self, link: Link, sources: Sources) -> list[str]:
        """What the summary says of the link."""
        words = f"{link.source}.{sources.tables[link.source].label(link.column)} -> {link.target}"
        found, (rows, ids) = self.rows[self.rows >= 0], self.lost
        lines = [f"  {words}: {len(found):,} rows refer to {len(np.unique(found)):,}"]
        lost = f"    references to no row: {len(rows):,} ({listing(pd.unique(ids).tolist())})"
        return lines + [lost] * bool(len(rows))


def checked_keys(table: Table, column: int) -> pa.Array:
    """The column as text, or an error at the first key that is empty or repeated."""
    remedy = "Give each key one row, or name the right column with --id or --join."
    return checked_ids(table, column, "row", remedy)


def plain_ids(ids: pa.Array) -> pa.Array:
    """Ids without what their type adds: ``.0`` to whole numbers with gaps, or midnight to dates."""
    return pc.replace_substring_regex(
        ids, r"^(-?\d+)[.,]0+$|^([\d-]{10})[ T]00:00:00(\.0+)?$", r"\1\2"
    )
