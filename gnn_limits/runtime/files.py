"""Writing files so that none is ever seen in part, and naming those that cannot be read."""

import csv
import json
import os
import re
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

_BATCH_ROWS = 10_000
_STAGING = ".gnn-limits-staging-"
_FORMULA = re.compile(r"'*\s*[-=+@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?|-")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{staging_prefix()}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def parsing(problem: str, remedy: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn what a parser raises on a damaged file into a ValueError with this problem and remedy.

    Args:
        errors: The exceptions to catch beside those that a cut or edited file of any format gives.
    """
    errors += LookupError, TypeError, AttributeError, EOFError, zlib.error, zipfile.BadZipFile
    try:
        yield
    except errors as error:
        raise ValueError(f"{problem} ({type(error).__name__}: {error!s:.200}). {remedy}") from error


def staging_prefix() -> str:
    """The start of a temporary file's name, which holds the id of the process that writes it."""
    return f"{_STAGING}{os.getpid()}-"


def _clear_abandoned(folder: Path) -> None:
    """Delete the temporary files and folders of runs that were killed."""
    for path in folder.glob(f"{_STAGING}*"):
        owner = path.name.removeprefix(_STAGING).partition("-")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)


def prepare_folder(folder: Path) -> None:
    """Create an output folder now, so that a bad one fails before the work and not after it."""
    remedy = "Choose another output folder."
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"Cannot create {folder}: {error.strerror}. {remedy}") from error
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write in {folder}. {remedy}")
    _clear_abandoned(folder)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    _write_rows(path, header, (map(_inert, row) for row in rows))


def _write_rows(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with atomic(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_inert, header))
        writer.writerows(rows)


def write_columns(path: Path, columns: Mapping[str, Any]) -> None:
    """Write tensors or arrays of one length as a CSV file, under their keys."""
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    write_csv(path, list(columns), rows)


def _inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Numbers stay."""
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def write_table(path: Path, table: Any) -> None:
    """A pandas table without its index, and with an empty cell for each gap."""
    batches = (table.iloc[i : i + _BATCH_ROWS] for i in range(0, len(table), _BATCH_ROWS))
    columns = ([_cells(column) for _, column in batch.items()] for batch in batches)
    _write_rows(path, list(table), (row for cells in columns for row in zip(*cells, strict=True)))


def _cells(column: Any) -> Iterable[object]:
    """A pandas column as it is written. Arrow spells floats several times as fast as Python."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if column.dtype.kind != "f":
        return map(_inert, column.astype(object).where(column.notna(), None))
    floats = pa.array(column, from_pandas=True).cast(pa.float64())
    texts = floats.cast(pa.string())
    if pc.any(pc.equal(pc.floor(floats), floats)).as_py():
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)$", r"\1.0")
    return texts.to_numpy(zero_copy_only=False)


def write_json(path: Path, value: object) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1, allow_nan=False) + "\n", encoding="utf-8")
