"""Each table's key, and the columns that refer to other tables' keys."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_limits.reader.dates import holds_dates
from gnn_limits.reader.encode.terms import is_free_text
from gnn_limits.reader.infer.ids import IDENTIFIER, checked_ids
from gnn_limits.reader.numbers import MISSING, Numbers, gaps
from gnn_limits.reader.table import Table, look_up, mask, numbers_rows
from gnn_limits.reader.tables.sources import Sources
from gnn_limits.runtime.text import key, listing

Keys = dict[str, int | None]  # each table's column of ids, by the table's name


class Link(NamedTuple):
    """``column`` of the table ``source`` holds values of the column ``key`` of ``target``."""

    source: str
    column: int
    target: str
    key: int


def find_keys(sources: Sources, id_option: str | None, targets: list[int]) -> Keys:
    """Each table's key: a declared one, one named after the table, or else its first column.

    A table has none if its first column repeats and is another's key, or does not look like ids.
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
    for name, table in tables.items():
        if keys[name] is None and name not in settled:
            column = _first_column(table)
            may_be_ids = name != first or (column not in targets and _looks_like_ids(table, column))
            keys[name] = (
                column if may_be_ids and table.count_distinct(column) == len(table) else None
            )
    for name, table in list(tables.items())[1:]:
        if keys[name] is None and name not in settled and _is_meant_as_key(sources, keys, name):
            keys[name] = _first_column(table)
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


def _is_meant_as_key(sources: Sources, keys: Keys, name: str) -> bool:
    """Whether others refer to a table's first column, although it repeats or has gaps."""
    label = (table := sources.tables[name]).label(_first_column(table))
    if any(join.target == name for join in sources.joins):
        return True
    others = {own: each for own, each in sources.tables.items() if own != name}
    is_theirs = any(key(label) in _names_for(own, others[own], keys[own]) for own in others)
    return not is_theirs and any(each.search(label) is not None for each in others.values())


def _names_for(name: str, table: Table, column: int | None) -> set[str]:
    """The names of the columns that refer to this key: its own, or ``driver_id`` for ``id``."""
    if column is None:
        return set()
    own = key(table.label(column))
    return {f"{one}id" for one in _singulars(name)} if own == "id" else {own}


def find_links(sources: Sources, keys: Keys, ignored: dict[str, list[int]]) -> list[Link]:
    """The references that were named or declared, and the columns with another's key's name."""
    tables, links = sources.tables, {}
    for order, (target, table) in enumerate(tables.items()):
        names = _names_for(target, table, own := keys[target])
        for place, (source, other) in enumerate(tables.items()):
            for column, name in enumerate(other.names):
                is_back = column == keys[source] and place > order  # of two tables with one key
                is_free = (source, column) not in links or _named_key(target, table) == own
                if (
                    key(name) in names
                    and source != target
                    and own is not None
                    and is_free
                    and not is_back
                ):
                    links[source, column] = Link(source, column, target, own)
    for source, name, target, named in sources.joins:
        own = keys[target] if named is None else tables[target].find(named, "--join")
        if own is None:
            raise ValueError(
                f"{target} has no key. Name one, as in --join {source}.{name}={target}.COLUMN."
            )
        column = tables[source].find(name, "--join")
        links[source, column] = Link(source, column, target, own)
    found = [link for link in links.values() if link.column not in ignored[link.source]]
    _refuse_loose_tables(sources, found)
    return sorted(found, key=lambda link: (list(tables).index(link.source), link.column))


def _refuse_loose_tables(sources: Sources, links: list[Link]) -> None:
    reached = [first := next(iter(sources.tables))]
    for name in reached:
        ends = ({link.source, link.target} for link in links)
        reached += sorted({own for pair in ends if name in pair for own in pair} - set(reached))
    if loose := [name for name in sources.tables if name not in reached]:
        raise ValueError(
            f"No column links {listing(loose)} to {first}. Name one, as in --join "
            f"{first}.COLUMN={loose[0]}, or leave the table out."
        )


def referred_rows(sources: Sources, link: Link) -> tuple[np.ndarray, list[str]]:
    """For each row, the row that it refers to or -1, and the summary's lines on the link."""
    source, target = sources.tables[link.source], sources.tables[link.target]
    cells, ids = source.text(link.column), checked_ids(target, link.key, "row")
    rows = look_up(cells, ids)
    rows = (
        np.where(rows < 0, look_up(_plain(cells), _plain(ids)), rows) if (rows < 0).any() else rows
    )
    is_lost = (rows < 0) & ~mask(
        pc.is_in(pc.utf8_lower(cells), pa.array((*MISSING, "na"), cells.type))
    )
    words = f"{link.source}.{source.label(link.column)} -> {link.target}"
    if is_lost.any() and not (rows >= 0).any():
        source.refuse(
            int(is_lost.argmax()),
            link.column,
            f"is not in {link.target}.{target.label(link.key)}, and no other is. Write both alike, "
            "name the right columns with --join, or leave this one out with --ignore.",
        )
    lines = [f"  {words}: {(rows >= 0).sum():,} rows refer to {len(np.unique(rows[rows >= 0])):,}"]
    if is_lost.any():
        lost = listing(pc.unique(cells.filter(is_lost)).to_pylist())
        lines.append(
            f"    references to no row, which are not followed: {is_lost.sum():,} ({lost})"
        )
    return rows, lines


def _plain(ids: pa.Array) -> pa.Array:
    """Whole numbers without the ``.0`` that pandas gives them in a column with gaps."""
    return pc.replace_substring_regex(ids, r"^(-?\d+)[.,]0+$", r"\1")
