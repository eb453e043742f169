"""The tables of an SQLite file, with the keys that it declares."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gnn_limits.reader.formats.contents import check_size, damage
from gnn_limits.runtime.text import listing

SQLITE = b"SQLite format 3\0"


class ForeignKey(NamedTuple):
    """``columns`` refer to ``keys`` of ``table``. A key of ``None`` is that table's primary one."""

    columns: list[str]
    table: str
    keys: list[str | None]


class Declared(NamedTuple):
    """A table's columns, those of its primary key, and its foreign keys."""

    columns: list[str]
    key: list[str]
    foreign: list[ForeignKey]


class Database:
    """An SQLite file, which is only ever read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        check_size(str(path), path.stat().st_size)
        with self._connected() as database:
            listed = (
                "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
            )
            names = [name for (name,) in database.execute(listed)]
            self.tables = {name: _declared(database, name) for name in names}

    @classmethod
    def at(cls, source: Any) -> "Database | None":
        """The database at a path, which may end in ``::TABLE``, or ``None`` for anything else."""
        if not isinstance(source, str | os.PathLike):
            return None
        if not (path := Path(os.fspath(source).partition("::")[0]).expanduser()).is_file():
            return None
        with path.open("rb") as file:
            return cls(path) if file.read(len(SQLITE)) == SQLITE else None

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        address = f"{self.path.absolute().as_uri()}?mode=ro"
        with (
            damage(str(self.path), "SQLite database", sqlite3.Error, pd.errors.DatabaseError),
            closing(sqlite3.connect(address, uri=True)) as database,
        ):
            yield database

    def find(self, name: str | None) -> str:
        """The table of this name in any letter case or, without a name, the only one."""
        found = [own for own in self.tables if name is None or own.lower() == name.lower()]
        if len(found) != 1:
            raise ValueError(
                f"{self.path} holds the tables: {listing(list(self.tables), 20) or 'none'}. Name "
                f"the one to read, as in {self.path}::TABLE."
            )
        return found[0]

    def frame(self, name: str) -> pd.DataFrame:
        """A table's rows, without any columns of raw bytes."""
        quoted = name.replace('"', '""')
        with self._connected() as database:
            frame = pd.read_sql(
                f'SELECT * FROM "{quoted}"', database, dtype_backend="numpy_nullable"
            )
        return frame.loc[:, [pd.api.types.infer_dtype(own) != "bytes" for _, own in frame.items()]]


def _declared(database: sqlite3.Connection, name: str) -> Declared:
    columns = database.execute("SELECT name, pk FROM pragma_table_info(?)", [name]).fetchall()
    foreign: dict[int, ForeignKey] = {}
    listed = (
        'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq'
    )
    for number, table, column, key in database.execute(listed, [name]):
        own = foreign.setdefault(number, ForeignKey([], table, []))
        own.columns.append(column)
        own.keys.append(key)
    return Declared([c for c, _ in columns], [c for c, pk in columns if pk], list(foreign.values()))
