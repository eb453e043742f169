"""The bytes and the text of a user's file, within limits."""

import gzip
import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gnn_limits import memory

MOST_BYTES = 32 * 10**9  # of one file, unpacked
_WORKSPACE = 8  # bytes of memory per byte of a file, while it is parsed
_SMALLER = "Leave out rows or columns, or use a machine with more memory."


def check_size(name: str, size: int, known: bool = True) -> None:
    """Refuse a file of this unpacked size, or of at least this size, if it is too large."""
    what = f"{name} holds {'' if known else 'more than '}{memory.format_size(size)}"
    if size > MOST_BYTES:
        raise ValueError(
            f"{what} and would need {memory.format_size(_WORKSPACE * size)} of memory. The limit "
            f"for one file is {memory.format_size(MOST_BYTES)}. Leave out rows or columns."
        )
    memory.require(_WORKSPACE * size, f"{what}. Reading it", _SMALLER)


@contextmanager
def damage(name: str, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a parser's ``errors`` into one that names the file."""
    errors += EOFError, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile
    try:
        yield
    except errors as error:
        raise ValueError(
            f"{name} is cut short, damaged or no {kind} ({str(error)[:200]}). Save it again."
        ) from error


def read_bytes(path: Path) -> bytes:
    """The contents, unpacked if they are gzipped, or zipped alone."""
    if path.is_dir() or not path.exists():
        raise FileNotFoundError(f"There is no file at {path}. Check the path.")
    check_size(str(path), path.stat().st_size)
    contents = path.read_bytes()
    if contents.startswith(b"\x1f\x8b"):
        size = 0
        with damage(str(path), "gzip file"), gzip.open(io.BytesIO(contents)) as stream:
            while chunk := stream.read(2**26):  # its own record of the size ends at 4 GB
                check_size(str(path), size := size + len(chunk), known=False)
            contents = gzip.decompress(contents)
    if contents.startswith(b"PK\x03\x04"):
        with damage(str(path), "zip archive", RuntimeError):
            archive = zipfile.ZipFile(io.BytesIO(contents))
            members = [
                m for m in archive.infolist() if m.file_size and "__MACOSX" not in m.filename
            ]
            check_size(str(path), sum(member.file_size for member in members))
            contents = archive.read(members[0]) if len(members) == 1 else contents
    if not contents:
        raise ValueError(f"{path} is empty. Check that it was saved whole.")
    return contents


def decode(name: str, contents: bytes, encoding: str | None, notes: list[str]) -> str:
    """Unicode in any of its encodings, or else Windows-1252, which ``notes`` then tell."""
    try:
        try:
            text = contents.decode(encoding or json.detect_encoding(contents))
        except UnicodeDecodeError:
            if encoding:
                raise
            text = contents.decode("cp1252")
            notes.append(f"{name} is not UTF-8, and was read as Windows-1252 (see --encoding).")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{name} cannot be read as text ({error}). Save it as CSV in UTF-8, as xlsx or as "
            "Parquet, or name its encoding with --encoding."
        ) from error
    if "\0" in text:
        raise ValueError(f"{name} is not text. Save it as CSV, xlsx or Parquet.")
    return text.removeprefix("\ufeff")
