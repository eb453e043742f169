"""Telling what kind of thing a user passed."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import pandas as pd

from gnn_limits.reader.formats import matrices, text_graphs
from gnn_limits.reader.formats.contents import ZIP, decode, read_bytes
from gnn_limits.reader.formats.databases import SQLITE, Database
from gnn_limits.reader.formats.delimited import read_delimited
from gnn_limits.reader.formats.frames import from_frame, read_parquet
from gnn_limits.reader.formats.workbooks import read_workbook
from gnn_limits.reader.formats.xml_graphs import read_xml
from gnn_limits.reader.table import Grid, Table

_PARQUET = b"PAR1"
_HEAD = 4096  # bytes or characters that tell a format
_FIRST_LINES = 2**18  # bytes
_XML = re.compile(rb"[\xef\xbb\xbf\xff\xfe\s]*<(\?xml|graphml|gexf|graph\b|!)")
_GRAPHS = {
    r"(\s*(#|Creator|Version).*\n)*\s*graph\s*\[": text_graphs.read_gml,
    r"(?i)(\s*%.*\n)*\s*\*(vertices|network)\b": text_graphs.read_pajek,
    r'\s*(\[\s*)?\{\s*"': text_graphs.read_json_graph,
}
_UNSUPPORTED_BYTES = {
    rb"\x80[\x02-\x05]": "a pickle",
    rb"PK\x03\x04.{26}[^/]*/(data\.pkl|\.format_version)": "a pickle from torch.save",
    rb"PK\x03\x04.{26}mimetype": "an OpenDocument file",
    rb"\xd0\xcf\x11\xe0": "an xls workbook",
    rb"RD[XAB]\d\n|X\n\0\0\0": "R's own format, RData or RDS",
    rb"MATLAB \d": "a MATLAB file",
    rb"\x89HDF": "HDF5",
    rb"ARROW1\0\0": "Feather",
    re.escape(SQLITE): "an SQLite database in an archive",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar": "an archive but gzip or zip",
}
_UNSUPPORTED_TEXT = {
    r'(?i)(\s*//.*\n)*\s*(strict\s+)?(di)?graph\s*("[^"]*"|\w+)?\s*\{': "Graphviz DOT",
    r"(?i)\s*nodedef>": "GDF",
    r"(?i)\s*dl[\s,]+n\s*=": "UCINET DL",
    r"(?i)\s*\*node (data|properties)": "Netdraw VNA",
    r"\s*\(tlp\b": "Tulip",
    r"\s*(:begin|BEGIN\n|CREATE (\(|CONSTRAINT)|UNWIND \[)": "Cypher",
}
_UNSUPPORTED_SUFFIXES = {".lgl": "LGL", ".adjlist": "an adjacency list"}


class Opened(NamedTuple):
    """A graph, a matrix or a data frame, or the text or bytes of a file with a table."""

    name: str
    value: Any
    sheet: str | None = None

    @property
    def is_json(self) -> bool:
        return isinstance(self.value, str) and bool(re.match(r"\s*[{\[]", self.value))

    def rows(self, comment: str | None, separator: str | None) -> Table | Grid:
        """The table, if its format names the columns, and else rows in which to look for it."""
        if isinstance(self.value, pd.DataFrame):
            return from_frame(self.name, self.value)
        if isinstance(self.value, str):
            return read_delimited(self.name, self.value, comment, separator)
        if self.value.startswith(_PARQUET):
            return read_parquet(self.name, self.value)
        return read_workbook(self.name, self.value, self.sheet)


def opened(source: Any, role: str, encoding: str | None, notes: list[str]) -> Opened:
    """The contents of the path or object that was passed as "nodes", "edges" or "features"."""
    if not isinstance(source, str | os.PathLike):
        return Opened(f"the {role}", _checked_object(source, role))
    name, _, part = os.fspath(source).partition("::")
    if database := Database.at(source):
        return Opened(os.fspath(source), database.frame(database.find(part or None)))
    return _from_bytes(name, part, _supported_bytes(name, part), role, encoding, notes)


def first_lines_of(source: str, role: str, encoding: str | None) -> Opened | None:
    """The start of a file with a table, or ``None`` for any other kind, and for a pipe.

    A file that is missing, empty or of an unsupported format gets its error.
    """
    name, _, part = source.partition("::")
    path = Path(name).expanduser()
    if (path.exists() and not (path.is_file() or path.is_dir())) or Database.at(source):
        return None
    contents = _supported_bytes(name, part)
    if (end := contents.find(b"\n", _FIRST_LINES)) > 0:
        contents = contents[:end]
    with contextlib.suppress(ValueError):  # only text can be cut
        start = _from_bytes(name, part, contents, role, encoding, [])
        return start if isinstance(start.value, str | bytes) else None
    return None


def _supported_bytes(name: str, part: str) -> bytes:
    contents = read_bytes(Path(name).expanduser(), part or None)
    for start, kind in _UNSUPPORTED_BYTES.items():
        _refuse_if(re.match(start, contents[:_HEAD], re.DOTALL), name, kind)
    return contents


def _from_bytes(
    name: str, part: str, contents: bytes, role: str, encoding: str | None, notes: list[str]
) -> Opened:
    head = contents[:_HEAD]
    if head.startswith(b"\x93NUMPY") or (head.startswith(ZIP) and b".npy" in head[:200]):
        role = "features" if role == "features" else "edges"
        return Opened(name, matrices.read_arrays(name, contents, role, part or None))
    if head.startswith((ZIP, _PARQUET)):
        return Opened(name, contents, part or None)
    if _XML.match(head.replace(b"\0", b"")):
        return Opened(name, read_xml(name, contents))
    text = decode(name, contents, encoding, notes)
    return Opened(name, _from_text(name, text, role, Path((part or name).lower()).suffixes))


def _from_text(name: str, text: str, role: str, suffixes: list[str]) -> Any:
    """The matrix or the graph that the text holds, or else the text itself."""
    if (market := matrices.as_matrix_market(text, ".mtx" in suffixes)) is not None:
        return matrices.read_matrix_market(name, market)
    if role == "features":
        return text
    for start, kind in _UNSUPPORTED_TEXT.items():
        _refuse_if(re.match(start, text[:_HEAD]), name, kind)
    for suffix, kind in _UNSUPPORTED_SUFFIXES.items():
        _refuse_if(suffix in suffixes, name, kind)
    if ".sif" in suffixes:  # it has no mark of its own
        return text_graphs.read_sif(name, text)
    readers = (read for start, read in _GRAPHS.items() if re.match(start, text[:_HEAD]))
    return read(name, text) if (read := next(readers, None)) else text


def _refuse_if(is_that_kind: object, name: str, kind: str) -> None:
    if is_that_kind:
        raise ValueError(
            f"{name} is {kind}, which is not supported. Save it as CSV, Parquet, xlsx or GraphML."
        )


def _checked_object(source: Any, role: str) -> Any:
    import torch
    from torch_geometric.data import Data

    from gnn_limits.graph.features import Features

    if isinstance(source, torch.Tensor):
        return Features.read(source, torch.empty(0)).as_matrix()
    if not isinstance(source, pd.DataFrame | nx.Graph | Data | matrices.Matrix):
        raise TypeError(
            f"{role} cannot be a {type(source).__name__}. Pass a path, a DataFrame, a matrix, a "
            "NetworkX graph or a PyG Data."
        )
    return source
