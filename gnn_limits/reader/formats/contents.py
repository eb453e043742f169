"""The bytes and the text of a user's file, within limits."""

import gzip
import io
import re
import zipfile
from contextlib import AbstractContextManager
from pathlib import Path

import chardet

from gnn_limits.runtime import memory
from gnn_limits.runtime.files import parsing
from gnn_limits.runtime.text import listing

MOST_BYTES = 32 * 10**9  # of one file, unpacked
MOST_NODES = 10**8
_WORKSPACE = 8  # bytes of memory per byte of a file, while it is parsed
_SMALLER = "Leave out rows or columns, or use a machine with more memory."
ZIP = b"PK\x03\x04"
_UNICODE = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
_PART_OF_A_FORMAT = re.compile(r"^(\[Content_Types]\.xml|mimetype|[^/]+\.npy|.*/data\.pkl)$")
_BESIDE_THE_DATA = re.compile(r"(?i)__MACOSX|(^|/)(readme|licen[sc]e)[^/]*$")


def check_size(name: str, size: int, known: bool = True) -> None:
    """Refuse a file of this unpacked size, or of at least this size, if it is too large."""
    what = f"{name} holds {'' if known else 'more than '}{memory.format_size(size)}"
    if size > MOST_BYTES:
        raise ValueError(
            f"{what} and would need {memory.format_size(_WORKSPACE * size)} of memory. The limit "
            f"for one file is {memory.format_size(MOST_BYTES)}. Leave out rows or columns."
        )
    memory.require(_WORKSPACE * size, f"{what}. Reading it", _SMALLER)


def damage(name: str, kind: str, *errors: type[Exception]) -> AbstractContextManager[None]:
    """Turn a parser's errors into one that names the file."""
    return parsing(f"{name} is cut short, damaged or no {kind}", "Save it again.", *errors)


def check_node_count(name: str, count: int) -> None:
    if not 0 < count <= MOST_NODES:
        raise ValueError(f"{name} has {count:,} nodes, but there must be 1 to {MOST_NODES:,}.")


def read_bytes(path: Path, member: str | None = None) -> bytes:
    """The contents, unpacked if they are gzipped, or are the only file or ``member`` of a zip."""
    if path.is_dir() or not path.exists():
        what = "a folder" if path.is_dir() else "no file"
        raise FileNotFoundError(f"There is {what} at {path}. Give the path of a file.")
    check_size(str(path), path.stat().st_size)
    contents = _gunzipped(str(path), path.read_bytes())
    if contents.startswith(ZIP):
        contents = _gunzipped(str(path), _unzipped(str(path), contents, member))
    if not contents:
        raise ValueError(f"{path} is empty. Check that it was saved whole.")
    return contents


def _gunzipped(name: str, contents: bytes) -> bytes:
    if not contents.startswith(b"\x1f\x8b"):
        return contents
    size = 0
    with damage(name, "gzip file", gzip.BadGzipFile), gzip.open(io.BytesIO(contents)) as stream:
        while chunk := stream.read(2**26):  # its own record of the size ends at 4 GB
            check_size(name, size := size + len(chunk), known=False)
        return gzip.decompress(contents)


def _unzipped(name: str, contents: bytes, member: str | None) -> bytes:
    """One file of an archive. A format that is itself a zip, such as xlsx, stays whole."""
    with damage(name, "zip archive", RuntimeError):
        archive = zipfile.ZipFile(io.BytesIO(contents))
        sizes = {m.filename: m.file_size for m in archive.infolist() if m.file_size}
        check_size(name, sum(sizes.values()))
        if any(map(_PART_OF_A_FORMAT.search, sizes)):
            return contents
        files = [file for file in sizes if not _BESIDE_THE_DATA.search(file)]
        found = [file for file in files if member in (None, file, file.rpartition("/")[2])]
        if len(found) == 1:
            return archive.read(found[0])
    raise ValueError(
        f"{name} holds the files: {listing(files) or 'none'}. Name the one to read, as in "
        f"{name}::FILE."
    )


def decode(name: str, contents: bytes, encoding: str | None, notes: list[str]) -> str:
    """The text, with ``\\n`` at the ends of its lines. ``notes`` tell if it is no Unicode."""
    found = encoding or chardet.detect(
        contents, max_bytes=len(contents), include_encodings=[*_UNICODE, "cp1252"]
    ).get("encoding")
    remedy = "Save it as CSV in UTF-8, as xlsx or as Parquet, or name its encoding with --encoding."
    if found is None:
        raise ValueError(f"{name} is not text in Unicode or Windows-1252. {remedy}")
    if not encoding and found == "Windows-1252":
        notes.append(f"{name} is not UTF-8, and was read as Windows-1252 (see --encoding).")
    try:
        return io.TextIOWrapper(io.BytesIO(contents), found).read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{name} cannot be read as text ({error}). {remedy}") from error
