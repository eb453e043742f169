"""Opening the tables that were passed, each under its name."""

import fnmatch
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import pyarrow as pa
import pyarrow.compute as pc
from torch_geometric.data import Data

from gnn_limits.reader.formats.databases import Database
from gnn_limits.reader.formats.frames import from_frame
from gnn_limits.reader.infer.ids import ends_in_sums
from gnn_limits.reader.inputs import node_table, open_input
from gnn_limits.reader.options import Options
from gnn_limits.reader.table import Table
from gnn_limits.runtime.text import key, listing


class Join(NamedTuple):
    """``column`` of the table ``source`` refers to ``target``: to its ``key``, if that is named."""

    source: str
    column: str
    target: str
    key: str | None = None


@dataclass
class Sources:
    """The tables by name, the labelled one first.

    Attributes:
        keys: For a database's table, its declared column of ids, or "" if it has none.
        joins: The references that a database declares, and that the user named.
        declared: The tables of a database that its foreign keys connect.
    """

    tables: dict[str, Table] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    joins: list[Join] = field(default_factory=list)
    declared: set[str] = field(default_factory=set)

    @classmethod
    def opened(cls, rows: Any, others: Any, options: Options) -> "Sources":
        """``rows`` and ``others`` are as ``read_tables`` takes them."""
        if isinstance(others, Mapping):
            named = [(str(name), source) for name, source in others.items()]
        else:
            is_list = isinstance(others, Sequence) and not isinstance(others, str)
            named = [
                (_name_of(own, f"table {k}"), own)
                for k, own in enumerate(others if is_list else [others], 1)
            ]
        is_among = isinstance(others, Mapping) and isinstance(rows, str) and rows in others
        first = (rows, others[rows]) if is_among else (_name_of(rows, "rows"), rows)
        sources, databases = cls(), []
        for name, source in [first, *(own for own in named if not (is_among and own[0] == rows))]:
            if database := Database.at(source):
                sources._add_database(database, os.fspath(source).partition("::")[2], options)
                databases.append(database)
            else:
                found = open_input(source, "nodes", options)
                if isinstance(found.value, nx.Graph | Data):
                    raise ValueError(f"{found.name} is a graph, and no table. Pass it as --edges.")
                found = found._replace(name=name) if found.name == "the nodes" else found
                sources._add(name, node_table(found, options))
        for database in databases:
            sources._note_unread(database, options)
        return sources

    def _add(self, name: str, table: Table) -> None:
        if self.search(name):
            raise ValueError(f"Two tables are called {name!r}. Rename one, or pass it only once.")
        if not len(table):
            raise ValueError(f"{table.source} has no rows. Fill it, or leave it out.")
        is_text = pa.types.is_large_string(table.columns[0].type)
        if (
            is_text
            and ends_in_sums(table, 0)
            and pc.index(first := table.text(0), first[-1]).as_py() == len(table) - 1
        ):
            table.refuse(len(table) - 1, 0, "looks like a row of sums. Remove it, or move it up.")
        self.tables[name] = table

    def _add_database(self, database: Database, name: str, options: Options) -> None:
        """Add a table, by default the target's, and all that foreign keys connect it to."""
        if not name and not self.tables and (target := options.target_name):
            having = [
                own
                for own, declared in database.tables.items()
                if any(
                    key(c) == key(target) or fnmatch.fnmatchcase(c, target)
                    for c in declared.columns
                )
            ]
            name = having[0] if len(having) == 1 else ""
        waiting = [database.find(name or None)]
        for own in waiting:
            if own in self.tables or (own != waiting[0] and not len(frame := database.frame(own))):
                continue
            frame = database.frame(own) if own == waiting[0] else frame
            self._add(own, from_frame(f"{database.path}::{own}", frame))
            if primary := database.tables[own].key:
                self.keys[own] = primary[0] if len(primary) == 1 else ""
            waiting += [other for other in _neighbours(database, own) if other not in waiting]
        for own in filter(self.tables.__contains__, waiting):
            for columns, table, keys in database.tables[own].foreign:
                if len(columns) > 1:
                    options.notes.append(
                        f"{own} refers to {table} by several columns, which is not followed."
                    )
                elif self.search(table):
                    self.joins.append(Join(own, columns[0], self.find(table, "a key"), keys[0]))
        self.declared |= set(waiting) if len(waiting) > 1 else set()

    def _note_unread(self, database: Database, options: Options) -> None:
        if unread := [name for name in database.tables if name not in self.tables]:
            options.notes.append(
                f"No foreign key leads to {listing(unread)}. To read such a table, pass it as "
                f"--table {database.path}::{unread[0]}."
            )

    def search(self, name: str) -> str | None:
        """The table of this name, in any letter case and spacing."""
        return next((own for own in self.tables if key(own) == key(name)), None)

    def find(self, name: str, option: str) -> str:
        if (found := self.search(name)) is None:
            raise ValueError(
                f"There is no table {name!r} for {option}. The tables are "
                f"{listing(list(self.tables), 20)}."
            )
        return found

    def column(self, name: str, option: str) -> tuple[str, int]:
        """The table and the column of ``table.column``, or of a name that one table has."""
        first = next(iter(self.tables))
        if self.tables[first].search(name) is None:
            for own, table in self.tables.items():
                if name.lower().startswith(f"{own.lower()}."):
                    return own, table.find(name[len(own) + 1 :], option)
            having = [own for own, table in self.tables.items() if table.search(name) is not None]
            if len(having) > 1:
                raise ValueError(
                    f"{listing(having)} each have a column {name!r}. Write {having[0]}.{name} for "
                    f"{option}, or likewise."
                )
            first = having[0] if having else first
        return first, self.tables[first].find(name, option)

    def columns(self, names: str | Sequence[str], option: str) -> dict[str, list[int]]:
        """For each table, its columns among those that an option lists."""
        listed = next(iter(self.tables.values())).names_in(names)
        found = [self.column(name, option) for name in listed]
        return {name: [column for own, column in found if own == name] for name in self.tables}

    def add_join(self, text: str) -> None:
        """Add a reference such as ``results.driver=drivers``, or ``…=drivers.code``."""
        left, _, right = (side.strip() for side in text.partition("="))
        if not (left and right):
            raise ValueError(f"Write --join as TABLE.COLUMN=TABLE, not as {text!r}.")
        source, column = self.column(left, "--join")
        if (target := self.search(right)) or "." not in right:
            target, named = self.find(right, "--join"), None
        else:
            target, number = self.column(right, "--join")
            named = self.tables[target].label(number)
        self.joins.append(Join(source, self.tables[source].label(column), target, named))


def _name_of(source: Any, default: str) -> str:
    """A file's name without its suffixes, or the sheet or the member that follows ``::``."""
    if not isinstance(source, str | os.PathLike):
        return default
    return Path(Path(os.fspath(source).rpartition("::")[2].removesuffix(".gz")).stem).name


def _neighbours(database: Database, name: str) -> list[str]:
    """The tables that refer to this one, or that it refers to."""
    refers = {own: {k.table.lower() for k in each.foreign} for own, each in database.tables.items()}
    return [own for own in refers if own.lower() in refers[name] or name.lower() in refers[own]]
