"""The options that say which graph to work on. Every command has them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from jsonargparse import Namespace

from gnn_limits.cli.options import Parser, listed
from gnn_limits.datasets import names
from gnn_limits.reader.kinds import are_a_set, are_linked_tables
from gnn_limits.runtime.checks import check_choice, check_count
from gnn_limits.runtime.memory import parse_size

if TYPE_CHECKING:
    from torch_geometric.data import Data

    from gnn_limits.schema.schema import Schema

NO_TARGET = "Name the column to predict with --target."
_NAMES = f"{', '.join(names.GRAPHS)}[:NODES]"
SET_NAMES = f"; or a set of graphs: {', '.join(names.SETS)} or TU:NAME"
_DATA_SET = re.compile(r"[\w-]+(:[\w-]+)?")
_COLUMNS = str | list[str]
# name: (type, placeholder, help)
_COMMON: dict[str, tuple[Any, str, str]] = {
    "root": (str, "DIR", "the folder of the named data sets, if not GNN_LIMITS_DATA"),
    "directed": (bool, "", "do not add reverse edges"),
    "train_size": (int, "N", "the number of training nodes"),
    "seed": (int, "N", "for drawn splits, graphs and samples; it picks among standard splits"),
}
_FILES: dict[str, tuple[Any, str, str]] = {
    "nodes": (str, "FILE", "a row per node: CSV, TSV, Parquet, xlsx or SQLite, perhaps gzipped"),
    "edges": (str, "FILE", "an edge list in one of those forms, a graph file or a matrix"),
    "target": (_COLUMNS, "COLUMN", "what to predict, or several; an empty cell means no label"),
    "id": (str, "COLUMN", "the ids, if they are not in the first column, or none"),
    "features": (str, "FILE", "more features: MUSAE's JSON, or a matrix"),
    "ignore": (_COLUMNS, "A,B", "columns to leave out"),
    "categorical": (_COLUMNS, "A,B", "columns whose numbers are categories"),
    "raw_features": (bool, "", "do not standardise numeric columns"),
    "task": (str, "TASK", "classification or regression, instead of the inferred one"),
    "missing": (str, "TEXT", "what stands for a missing label, such as NA"),
    "split": (
        str,
        "COLUMN",
        "says train, val or test, or holds groups; scaffold; for --data, a number",
    ),
    "ends": (_COLUMNS, "A,B", "the edge list's columns of sources and targets"),
    "node_header": (bool | None, "yes|no", "whether the node table has a header"),
    "edge_header": (
        bool | Literal["comment"] | None,
        "yes|no|comment",
        "whether the edge list has a header, or has it in a comment",
    ),
    "weight": (str, "COLUMN", "the edges' weights, or none"),
    "edge_type": (str, "COLUMN", "the edges' types, such as relations"),
    "separator": (str, "SIGN", "tab, space, a comma, ; or |, if the wrong one was found"),
    "decimal": (str, "MARK", ". or , where the file does not show it"),
    "encoding": (str, "NAME", "of text that is neither Unicode nor Windows-1252"),
}
_SPARSIFY: dict[str, tuple[Any, str, str]] = {
    "sparsify": (float, "KEEP", "keep this share of the edges"),
    "sparsifier": (str, "NAME", "sample by effective resistance (the default), or uniform"),
    "unit_weights": (bool, "", "give the kept edges weight 1"),
    "keep_connected": (bool, "", "keep a spanning tree among them"),
}
_SETS: dict[str, tuple[Any, str, str]] = {
    "graphs": (str, "FILE", "a row per molecule or graph, with its target"),
    "smiles": (str, "COLUMN", "the molecules, if no column has smiles in its name"),
    "graph_id": (str, "COLUMN", "says which graph a row of --nodes and --edges belongs to"),
    "columns": (_COLUMNS, "A,B", "the columns of --graphs, or of tables, to use as features"),
}
_TABLES: dict[str, tuple[Any, str, str]] = {
    "table": (list, "FILE", "a further table, which is linked by its key's name; may be repeated"),
    "join": (list, "A.B=C", "column B of table A refers to table C; may be repeated"),
    "time": (str, "COLUMN", "split by these times, and predict each row from earlier ones"),
}
_ALL = _COMMON | _FILES | _SPARSIFY
WITHOUT_LABELS = [
    n for n in (*_FILES, "directed") if n not in ("target", "task", "missing", "split")
]


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_options(parser: Parser, data_type: Any = str, more: str = "") -> None:
    for title, table in (("data", _COMMON), ("your own files", _FILES), ("sparsifier", _SPARSIFY)):
        group = parser.add_argument_group(title)
        if table is _COMMON:
            group.add_argument("--data", type=data_type, metavar="NAME", help=_NAMES + more)
        _add_to(group, table)
    parser.set_defaults(seed=0)


def add_set_options(parser: Parser) -> None:
    _add_to(parser.add_argument_group("your own set of graphs"), _SETS)


def add_files_without_labels(group: Any) -> None:
    """The options of ``read_links`` that ``read_graph`` has too."""
    _add_to(group, {name: _ALL[name] for name in WITHOUT_LABELS})


def add_table_options(parser: Parser) -> None:
    _add_to(
        parser.add_argument_group("linked tables, given --nodes without --edges, and time"), _TABLES
    )


def _add_to(group: Any, table: dict[str, tuple[Any, str, str]]) -> None:
    for name, (kind, metavar, text) in table.items():
        shape = {"action": "store_true"} if kind is bool else {"type": kind, "metavar": metavar}
        shape = {"action": "append", "metavar": metavar} if kind is list else shape
        group.add_argument(_flag(name), help=text, **shape)


def arguments(options: Namespace, needs_target: bool = True) -> dict[str, Any]:
    """The arguments of ``load_graph`` that the options give, but for the data set's name."""
    own = options.nodes or options.edges or options.get("graphs")
    if bool(options.data) == bool(own):
        raise ValueError("Pass either --data NAME, or your own --nodes, --edges and --target.")
    if own and needs_target and options.target is None:
        raise ValueError(NO_TARGET)
    unset = {name: False if kind is bool else None for name, (kind, *_) in _ALL.items()}
    given = {name: options[name] for name in _SETS | _TABLES if options.get(name) is not None}
    return given | {
        name: options[name] for name in _ALL if name in _COMMON or options[name] is not unset[name]
    }


def check(options: Namespace, needs_target: bool = True) -> None:
    """Refuse what the options and the files' headers show to be wrong, before the slow imports."""
    if options.data or not options.get("load"):
        given = arguments(options, needs_target)
        if not ("table" in options and are_linked_tables(given)):
            are_a_set(given, options.data)
    for name in filter(None, listed(options.data)):
        names.resolved(name)
    if options.task is not None:
        check_choice("task", options.task, ("classification", "regression"))
    check_count("seed", options.seed, minimum=0)
    check_files(options, by_a_model=bool(options.get("load")))


def check_files(options: Namespace, by_a_model: bool, edges_have_times: bool = False) -> None:
    """The part of ``check`` for any command's files. A model's tables may lack its columns."""
    if options.get("max_memory") is not None:
        parse_size(options.max_memory)
    if any(options.get(name) for name in ("nodes", "edges", "graphs")) and not by_a_model:
        from gnn_limits.reader import preview

        preview.check_files(options.as_dict(), edges_have_times)


def load(
    name: str | None,
    options: Namespace,
    like: Schema | None = None,
    *,
    without_labels: bool = False,
    quietly: bool = False,
    ignore: Sequence[str] = (),
) -> Data:
    """The graph that the options describe. It prints what was read, unless ``quietly``.

    Args:
        name: The name of a data set, in the place of files.
        like: A model's schema, by which the files are read.
        without_labels: Leave out the column of any ``--target``.
        ignore: Further columns to leave out.
    """
    from gnn_limits.loading import load_for_a_gp, load_graph, load_graph_or_set

    given = arguments(options, needs_target=not (without_labels or (like and like.target)))
    if without_labels and (target := given.pop("target", None)):
        ignore = [*ignore, *listed(target)]
    if ignore:
        given["ignore"] = [*filter(None, listed(given.get("ignore", ""))), *ignore]
    read = load_graph_or_set if "graphs" in options else load_graph
    data = (load_for_a_gp if "table" in options else read)(name, like=like, **given)
    if not quietly:
        tell(data)
    return data


def title(name: str | None, options: Namespace) -> str:
    """The name of the data set, or of the user's main file."""
    return name or Path(options.get("graphs") or options.nodes or options.edges).name


def input_files(options: Namespace) -> list[Path]:
    """The files that the options name, without any ``::SHEET``."""
    named = [options.get(option) for option in ("nodes", "edges", "features", "graphs", "pairs")]
    named += [*(options.get("table") or []), *(options.get("config") or [])]
    return [Path(os.fspath(name).partition("::")[0]).expanduser() for name in named if name]


def tell(data: Data) -> None:
    if "summary" in data:
        print(data.summary, end="\n\n", flush=True)


def merged(words: list[str]) -> list[str]:
    """A command line in which a repeated list of columns adds to the last."""
    lists: dict[str, list[str]] = {}
    rest, remaining = [], iter(words)
    for word in remaining:
        flag, joined, value = word.partition("=")
        if flag in ("--target", "--ignore", "--categorical", "--columns"):
            lists.setdefault(flag, []).append(value if joined else next(remaining, ""))
        else:
            rest.append(word)
    return rest + [f"{flag}={','.join(values)}" for flag, values in lists.items()]


def for_lightning(words: list[str]) -> list[str]:
    """A command line in which these options are spelt as LightningCLI has them: ``--data.NAME``."""
    renamed = {
        _flag(name): f"--data.{name}" + "=true" * (kind is bool)
        for name, (kind, *_) in _ALL.items()
    }
    spelt = [
        renamed.get(flag, flag) + "".join(rest) for flag, *rest in (w.partition("=") for w in words)
    ]
    for i, word in enumerate(spelt):
        flag, joined, value = word.partition("=")
        # LightningCLI's own --data takes a config, as a file or as text.
        if flag == "--data" and _DATA_SET.fullmatch(
            value if joined else "".join(spelt[i + 1 : i + 2])
        ):
            spelt[i] = f"--data.dataset{joined}{value}"
    return spelt
