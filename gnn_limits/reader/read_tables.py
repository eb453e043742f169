"""From one table, or from several that refer to each other, to a graph with types of node."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from torch_geometric.data import Data

from gnn_limits.reader.encode.features import Encoding, encode_columns, encode_like
from gnn_limits.reader.infer.targets import target_columns
from gnn_limits.reader.labelled_table import LabelledTable
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.options import Options
from gnn_limits.reader.tables.giveaways import giveaways
from gnn_limits.reader.tables.links import Keys, Link, Referred, checked_keys, find_keys, find_links
from gnn_limits.reader.tables.shared_values import shared_columns, shared_values
from gnn_limits.reader.tables.sources import Sources
from gnn_limits.reader.tables.stored import as_for_the_model, warn_of_unknown
from gnn_limits.runtime.text import listing
from gnn_limits.schema.columns import Block, side_by_side, text_width
from gnn_limits.schema.linkage import Linkage, NodeType, Reference
from gnn_limits.schema.typed_graph import Pairs, joined

_FOR_EDGE_LISTS = "directed", "weight", "edge_type", "ends", "edge_header"
_Names = str | Sequence[str]


def read_tables(
    rows: Any,
    tables: Sequence[Any] | Mapping[str, Any] = (),
    target: _Names | None = None,
    *,
    join: _Names = (),
    time: str | None = None,
    columns: _Names | None = None,
    id: str | None = None,
    ignore: _Names = (),
    categorical: _Names = (),
    split: str | None = None,
    like: Any = None,
    **options: Any,
) -> Data:
    """One table, or several linked ones, as a graph for ``NodeGP``.

    Each table is a type of node, and so is each column of names that repeat. ``y`` and the masks
    have an entry for each row of the first table, whose nodes come first. It has ``names``,
    ``summary`` and ``split_is_ours`` as from ``read_graph``.

    Args:
        rows: The table with the target, in any form that ``read_graph`` takes, or the name of one
            of ``tables``. An SQLite file brings the tables that its foreign keys connect.
        tables: Further tables: a list of files, or a mapping from names to files or DataFrames. A
            column with the name of a table's key refers to that table.
        target: The column to predict, a list of them, or a pattern such as ``"NR-*"``.
        join: References whose names differ, such as ``"results.driver=drivers"``.
        time: The column of the rows' dates or other times, which may be in a table that they refer
            to, as in ``"races.date"``. Each row is then predicted from earlier rows only.
        columns: Of each table that has one of these, no other column is read but its references.
        id: The column of the rows' ids, or "none". By default it is the table's key, if it has one.
        split: As for ``read_graph``. With ``time``, it may be the time at which the test begins.
        like: What ``read_tables`` returned, or a ``NodeGP`` that was fitted to that.
        ignore: As for ``read_graph``, where ``table.column`` names another table's column. Likewise
            ``categorical``, and in ``options`` its ``task``, ``missing``, ``train_size``, ``seed``,
            ``raw_features``, ``decimal``, ``encoding``, ``separator`` and ``node_header``.

    Example:
        >>> folder = "docs/example/shop"
        >>> tables = [f"{folder}/customers.csv", f"{folder}/products.csv"]
        >>> orders = gl.read_tables(f"{folder}/orders.csv", tables, "rating", time="date")
        >>> [reference.name for reference in orders.names.linkage.references]
        ['customer_id', 'product_id', 'products.brand']
    """
    given = Options.among(locals(), unit="node", **options)
    if foreign := [name for name in _FOR_EDGE_LISTS if vars(given)[name]]:
        raise ValueError(
            f"--{foreign[0].replace('_', '-')} is for --edges. Pass those, or leave it out."
        )
    if given.like and not given.like.linkage:
        raise ValueError("The model was fitted to a graph with an edge list. Pass --edges.")
    sources = Sources.opened(rows, tables, given)
    if given.like:
        keys, links = as_for_the_model(sources, given.like)
    else:
        for text in [join] if isinstance(join, str) else join:
            sources.add_join(text)
        first, table = next(iter(sources.tables.items()))
        keys = find_keys(sources, id, targets := target_columns(table, given))
        unused = sources.columns(ignore, "--ignore")
        links = find_links(sources, keys, unused | {first: [*unused[first], *targets]})
    return _Reading(sources, keys, links, given, columns).data()


@dataclass
class _Reading:
    """The types of node, their features and their references, as they are gathered."""

    sources: Sources
    keys: Keys
    links: list[Link]
    options: Options
    chosen: _Names | None
    _types: list[NodeType] = field(default_factory=list)
    _values: list[NodeType] = field(default_factory=list)
    _encodings: list[Encoding] = field(default_factory=list)
    _references: list[tuple[Reference, Pairs]] = field(default_factory=list)
    _link_lines: list[str] = field(default_factory=list)

    def data(self) -> Data:
        names, lines = list(self.sources.tables), []
        referred = self._follow_links()
        examples = self._labelled_table(referred)
        given_away = self._giveaways(names[0], examples)
        try:
            for name in names:
                lines += self._read_table(name, examples if name == names[0] else None)
        except ValueError as error:  # such columns are often the ones that cannot be read
            raise ValueError(" ".join([*given_away, str(error)])) from None
        references = tuple(reference for reference, _ in self._references)
        lost = tuple(own.lost for own in referred.values())
        linkage = Linkage((*self._types, *self._values), references, self._clock(examples), lost)
        blocks = [own.blocks for own in self._encodings] + [[] for _ in self._values]
        pairs = zip(blocks, linkage.types, strict=True)
        features: list[Block] = [
            side_by_side(own or [np.ones((len(k.ids), 1))]) for own, k in pairs
        ]
        data = joined(linkage, features, [pairs for _, pairs in self._references])

        lines = [*given_away, *lines, f"Links: {len(references)}", *self._link_lines]
        columns = [column for own in self._encodings for column in own.columns]
        data.giveaways = given_away
        return examples.labelled(data, lines, columns, linkage.edge_types, linkage=linkage)

    def _giveaways(self, name: str, examples: LabelledTable) -> list[str]:
        if not (labels := examples.labels) or self.options.like:
            return []
        train = np.flatnonzero(examples.masks(labels)["train_mask"])
        return giveaways(examples.numbers, self._free(name, examples), labels, train)

    def _follow_links(self) -> dict[Link, Referred]:
        """Add the references between tables, and return the rows that each one leads to."""
        names, found = list(self.sources.tables), {}
        for link in self.links:
            found[link] = referred = Referred.along(link, self.sources)
            rows = np.flatnonzero(referred.rows >= 0)
            label = self.sources.tables[link.source].label(link.column)
            ends = names.index(link.source), names.index(link.target)
            key = self.sources.tables[link.target].label(link.key)
            reference = Reference(self._qualified(link.source, label), *ends, (label,), key)
            self._references.append((reference, Pairs(np.stack([rows, referred.rows[rows]]))))
            self._link_lines += referred.lines(link, self.sources)
            if self.options.like:
                warn_of_unknown(reference, referred.lost, self.options.like)
            else:
                referred.refuse_if_all_lost(link, self.sources)
        return found

    def _qualified(self, table: str, column: str) -> str:
        return column if table == next(iter(self.sources.tables)) else f"{table}.{column}"

    def _labelled_table(self, referred: dict[Link, Referred]) -> LabelledTable:
        """The first table, with a column of row numbers if it has no key, and with the times."""
        options, (name, table) = self.options, next(iter(self.sources.tables.items()))
        if options.time:
            owner, column = self.sources.column(options.time, "--time")
            label = self._qualified(owner, self.sources.tables[owner].label(column))
            if owner != name:
                table = table.beside(label, self._times(owner, column, referred))
            options.time = label
        if (key := self.keys[name]) is None:
            table, key = (
                table.beside("row numbers", pa.array(np.arange(len(table)))),
                len(table.names),
            )
        checked_keys(table, key)
        ignored, forced = (self._listed(option)[name] for option in ("ignore", "categorical"))
        return LabelledTable(table, key, options, ignored, forced)

    def _times(self, owner: str, column: int, referred: dict[Link, Referred]) -> pa.Array:
        """Another table's column, for each labelled row, by the shortest chain of references."""
        first, table = next(iter(self.sources.tables.items()))
        rows = {first: np.arange(len(table))}
        for _, link in itertools.product(self.sources.tables, referred):
            if link.source in rows and link.target not in rows:
                rows[link.target] = np.append(referred[link].rows, -1)[rows[link.source]]
        if owner not in rows:
            raise ValueError(
                f"The rows of {first} do not refer to {owner}, so that has no time for them. Give "
                f"--time a column of {first}, or of a table that it refers to."
            )
        cells = self.sources.tables[owner].text(column)
        return cells.take(pa.array(rows[owner], mask=rows[owner] < 0)).fill_null("")

    def _listed(self, option: str) -> dict[str, list[int]]:
        return self.sources.columns(getattr(self.options, option), f"--{option}")

    def _free(self, name: str, examples: LabelledTable | None) -> list[int]:
        """A table's columns that may become features, or nodes of their own."""
        table, ignored = self.sources.tables[name], self._listed("ignore")[name]
        taken = {
            self.keys[name],
            *(link.column for link in self.links if link.source == name),
            *ignored,
        }
        free = [column for column in range(len(table.names)) if column not in taken]
        chosen = self.sources.columns(self.chosen or (), "--columns")[name]
        if examples and (clash := set(chosen) & set(free) - set(examples.free)):
            raise ValueError(
                f"{table.label(min(clash))!r} is the target or the split. Take it out of --columns."
            )
        if chosen or (examples and self.chosen is not None and not self.chosen):
            free = [c for c in free if c in (*chosen, *self._listed("categorical")[name])]
        if not examples:
            return free
        clock = examples.times.column if examples.times else None
        return [column for column in free if column in examples.free and column != clock]

    def _read_table(self, name: str, examples: LabelledTable | None) -> list[str]:
        """Add a table's type of node, and its shared values'. Returns the summary's lines."""
        options, key, free = self.options, self.keys[name], self._free(name, examples)
        table = examples.table if examples else self.sources.tables[name]
        linking = [link.column for link in self.links if link.source == name]
        numbers = (
            examples.numbers if examples else Numbers(table, options.decimal, (), options.notes)
        )
        numbers.ids += (*linking, *[key] * (key is not None))  # type: ignore[arg-type]
        free = self._without_shared_values(name, numbers, free)
        times = examples.times if examples else None
        if options.like and options.like.linkage:
            stored = options.like.linkage.own_columns(options.like.columns)[len(self._types)]
            encoding = encode_like(numbers, [*free, times.column] if times else free, stored)
        else:
            forced = self._listed("categorical")[name]
            encoding = encode_columns(numbers, free, forced, options.raw_features)
            if times:
                encoding.add(times.as_column(table), times.values)
        encoding.fates["left out, as asked"] = list(map(table.label, self._listed("ignore")[name]))
        self._encodings.append(encoding)
        ids = np.arange(len(table))
        if key is not None and not examples:
            ids = checked_keys(table, key).to_numpy(zero_copy_only=False)
        label = "" if key is None else table.label(key)
        sizes = max(encoding.width, 1), text_width(encoding.columns), len(encoding.columns)
        self._types.append(NodeType(name, ids, *sizes, label))
        known_by = f"by {label}" if label else "numbered from 0"
        heading = f"{name}: {len(table):,} rows from {table.source}, {known_by}"
        return [f"Table {heading}", f"  features: {encoding.width:,}", *encoding.summary()]

    def _without_shared_values(self, name: str, numbers: Numbers, free: list[int]) -> list[int]:
        """Add a type of node for each of a table's shared values, and return its other columns."""
        table, place, like = numbers.table, len(self._types), self.options.like
        if like and (known := like.linkage):
            shared = {
                known.types[own.target].name: table.find_all(own.columns, "the model's links")
                for own in known.references
                if own.source == place and known.types[own.target].key is None
            }
        else:
            forced = self._listed("categorical")[name]
            found = shared_columns(numbers, (c for c in free if c not in forced), not place)
            shared = {self._qualified(name, own): columns for own, columns in found.items()}
        for own, columns in shared.items():
            (ids, ends), labels = shared_values(table, columns), tuple(map(table.label, columns))
            number = len(self.sources.tables) + len(self._values)
            self._values.append(NodeType(own, ids, width=1))
            self._references.append((Reference(own, place, number, labels), Pairs(ends)))
            origin = listing([f"{name}.{label}" for label in labels])
            self._link_lines.append(f"  {origin} -> {len(ids):,} shared values")
        return [column for column in free if not any(column in own for own in shared.values())]

    def _clock(self, examples: LabelledTable) -> int | None:
        """The column of ``x`` that has the times, if they differ."""
        start = 0
        for column in self._encodings[0].columns if examples.times else ():
            if column.name == self.options.time and column.width:
                return start
            start += column.width
        return None
