"""Writing files so that a reader sees the old one or the new one, never a part."""

import csv
import errno
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_FORMULA = re.compile(r"'*\s*[-=+@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?|-")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def together(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder, whose files replace those in ``folder`` once all are written."""
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as staging:
            yield Path(staging)
            for path in list(Path(staging).iterdir()):
                path.replace(folder / path.name)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"Cannot write in {folder}: {error.strerror}. Earlier results there are unchanged. "
            "Free some space, or choose another output folder."
        ) from error


def prepare_folder(folder: Path) -> None:
    """Create an output folder now, so that a bad one fails before the work and not after it."""
    remedy = "Choose another output folder."
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"Cannot create {folder}: {error.strerror}. {remedy}") from error
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write in {folder}. {remedy}")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with atomic(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_inert, header))
        writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Numbers stay."""
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def write_json(path: Path, value: object) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1, allow_nan=False) + "\n", encoding="utf-8")
