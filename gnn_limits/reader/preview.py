"""A look at the first rows of a command's files, which shows a misspelt column without torch.

It refuses only what the readers would refuse too, and leaves all doubtful cases to them.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gnn_limits.reader.formats.opening import first_lines_of
from gnn_limits.reader.infer import exports, headers
from gnn_limits.reader.options import Options
from gnn_limits.reader.table import Grid, Table
from gnn_limits.runtime.text import key

_OF_EXAMPLES = "target", "id", "ignore", "categorical", "columns", "split", "smiles", "node_type"
_OF_EDGES = "ends", "weight", "edge_type"
_LISTS = "target", "ignore", "categorical", "columns", "ends"
# What the reader takes without finding it in a header: a word of ours, a column's number, a
# pattern, a property of atoms, or a column that the reader adds.
_NO_PLAIN_NAME = re.compile(
    r"none|scaffold|(column )?\d+|.*[*?\[].*|element|atom's.*|row numbers|source|target", re.I
)


class _Head(NamedTuple):
    """The first rows of a table."""

    rows: Table | Grid
    has_edges: bool

    def cells(self) -> set[str]:
        """The key of all that may be a column's name, also in a header that is a comment."""
        rows = [self.rows.names] if isinstance(self.rows, Table) else self.rows.head
        remarks = (" ".join(row) for row in rows if row and row[0].startswith(("#", "%")))
        words = [word for remark in remarks for word in re.split(r"[#%\s,]+", remark)]
        return {key(cell) for row in [*rows, words] for cell in row}

    def table(self, options: Options) -> Table:
        rows = self.rows
        if self.has_edges:
            if isinstance(rows, Table):
                return rows
            return headers.edge_table(rows, None, options.edge_header)
        if isinstance(rows, Grid):
            rows = headers.node_table(rows, options.target_name, options.node_header)
        return exports.as_node_table(rows)


def check_files(arguments: Mapping[str, Any], edges_have_times: bool = False) -> None:
    """Refuse a file that is missing or of no use, and a column's name that no file has.

    ``arguments`` are those of a reader. Any that it lacks are taken as not given.
    """
    plain = ("target", "decimal", "encoding", "separator", "node_header", "edge_header")
    given: dict[str, Any] = {name: arguments.get(name) for name in plain}
    options = Options("node", **given)
    graphs, nodes, edges = (
        [_head(path, role, options) for path in [arguments.get(name)] if path]
        for name, role in (("graphs", "nodes"), ("nodes", "nodes"), ("edges", "edges"))
    )
    tables = [_head(path, "nodes", options) for path in arguments.get("table") or ()]
    if None in (every := [*graphs, *nodes, *tables, *edges]):
        return  # a database or a graph, whose columns show only once it is read
    cells = {cell for head in every if head for cell in head.cells()}
    examples = graphs or nodes or tables
    for names, heads in (
        (_OF_EXAMPLES, examples),
        (_OF_EDGES, edges),
        (["time"], edges if edges_have_times else examples),
        (["graph_id"], nodes or edges),
    ):
        if heads and (first := heads[0]):
            for flag, name in _unseen(arguments, names, cells):
                if (table := _table_or_none(first, options)) is not None:
                    table.find(name, flag)


def _head(path: str, role: str, options: Options) -> _Head | None:
    """The first rows, or ``None`` if the file is no table or they cannot be told from the rest."""
    if (start := first_lines_of(path, role, options.encoding)) is None:
        return None
    with contextlib.suppress(ValueError):
        return _Head(start.rows(None, options.separator), role == "edges")
    return None


def _table_or_none(head: _Head, options: Options) -> Table | None:
    """The table, if these rows alone show its header."""
    with contextlib.suppress(ValueError):
        table = head.table(options)
        if table.has_header and not table.names[0].startswith(("#", "%")):
            return table
    return None


def _unseen(
    arguments: Mapping[str, Any], options: Sequence[str], cells: set[str]
) -> Iterator[tuple[str, str]]:
    """Each flag with a column's name that is none of ``cells``, not even as ``table.column``."""

    def is_seen(name: str) -> bool:
        ends = (name[dot.end() :] for dot in re.finditer(r"^|\.", name))
        return bool(_NO_PLAIN_NAME.fullmatch(name)) or any(key(end) in cells for end in ends)

    for option in options:
        given = arguments.get(option)
        is_a_time = option == "split" and arguments.get("time")
        if not given or is_a_time or (isinstance(given, str) and is_seen(given)):
            continue
        if isinstance(given, str):
            given = given.split(",") if option in _LISTS else [given]
        flag = f"--{option.replace('_', '-')}"
        yield from ((flag, name) for name in given if name and not is_seen(name))
