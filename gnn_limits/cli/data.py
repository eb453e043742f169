"""The options that say which graph to work on. Every command has them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from jsonargparse import Namespace

from gnn_limits.cli.options import Parser

if TYPE_CHECKING:
    from torch_geometric.data import Data

NO_TARGET = "Name the column to predict with --target."
_NAMES = (
    "KarateClub, Cora, CiteSeer, PubMed, Wiki, Chameleon, Squirrel, Crocodile, Cornell, Texas, "
    "Wisconsin, Facebook, Physics, Photo, Minesweeper, Tolokers, Chameleon-filtered, "
    "Squirrel-filtered or BlockModel[:NODES]"
)
_COLUMNS = str | list[str]
# name: (type, placeholder, help)
_COMMON: dict[str, tuple[Any, str, str]] = {
    "root": (str, "DIR", "the folder of the named data sets, if not GNN_LIMITS_DATA"),
    "directed": (bool, "", "do not add reverse edges"),
    "train_size": (int, "N", "the number of training nodes"),
    "seed": (int, "N", "for drawn splits, graphs and samples; it picks among standard splits"),
}
_FILES: dict[str, tuple[Any, str, str]] = {
    "nodes": (str, "FILE", "a row per node: CSV, TSV, Parquet or xlsx, perhaps gzipped"),
    "edges": (str, "FILE", "an edge list in one of those forms, GraphML, Matrix Market or .npz"),
    "target": (str, "COLUMN", "what to predict; an empty cell means no label"),
    "id": (str, "COLUMN", "the ids, if they are not in the first column"),
    "features": (str, "FILE", "more features: MUSAE's JSON, or a matrix"),
    "ignore": (_COLUMNS, "A,B", "columns to leave out"),
    "categorical": (_COLUMNS, "A,B", "columns whose numbers are categories"),
    "raw_features": (bool, "", "do not standardise numeric columns"),
    "task": (str, "TASK", "classification or regression, instead of the inferred one"),
    "missing": (str, "TEXT", "what stands for a missing label, such as NA"),
    "split": (str, "COLUMN", "says train, val or test; for --data, a standard split's number"),
    "weight": (str, "COLUMN", "the edges' weights, or none"),
    "decimal": (str, "MARK", ". or , where the file does not show it"),
    "encoding": (str, "NAME", "of text that is neither Unicode nor Windows-1252"),
}
_SPARSIFY: dict[str, tuple[Any, str, str]] = {
    "sparsify": (float, "KEEP", "keep this share of the edges"),
    "sparsifier": (str, "NAME", "sample by effective resistance (the default), or uniform"),
    "unit_weights": (bool, "", "give the kept edges weight 1"),
    "keep_connected": (bool, "", "keep a spanning tree among them"),
}
_ALL = _COMMON | _FILES | _SPARSIFY


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_options(parser: Parser, data_type: Any = str, more: str = "") -> None:
    for title, table in (("data", _COMMON), ("your own files", _FILES), ("sparsifier", _SPARSIFY)):
        group = parser.add_argument_group(title)
        if table is _COMMON:
            group.add_argument("--data", type=data_type, metavar="NAME", help=_NAMES + more)
        for name, (kind, metavar, text) in table.items():
            shape = {"action": "store_true"} if kind is bool else {"type": kind, "metavar": metavar}
            group.add_argument(_flag(name), help=text, **shape)
    parser.set_defaults(seed=0)


def arguments(options: Namespace, needs_target: bool = True) -> dict[str, Any]:
    """Those of ``load_graph``, but for the data set's name."""
    own = options.nodes or options.edges
    if bool(options.data) == bool(own):
        raise ValueError("Pass either --data NAME, or your own --nodes, --edges and --target.")
    if own and needs_target and options.target is None:
        raise ValueError(NO_TARGET)
    given = {name: options[name] for name in _ALL}
    return {k: v for k, v in given.items() if k in _COMMON or not (v is None or v is False)}


def load(name: str | None, options: Namespace, needs_target: bool = True) -> tuple[str, Data]:
    """A title for the graph, and the graph."""
    given = arguments(options, needs_target)

    from gnn_limits.loading import load_graph

    tell(data := load_graph(name, **given))
    return name or Path(options.nodes or options.edges).name, data


def tell(data: Data) -> None:
    if "summary" in data:
        print(data.summary, end="\n\n", flush=True)


def merged(words: list[str]) -> list[str]:
    """A command line in which a repeated ``--ignore`` or ``--categorical`` adds to the last."""
    lists: dict[str, list[str]] = {}
    rest, remaining = [], iter(words)
    for word in remaining:
        flag, joined, value = word.partition("=")
        if flag in ("--ignore", "--categorical"):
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
    return [
        renamed.get(flag, flag) + "".join(rest) for flag, *rest in (w.partition("=") for w in words)
    ]
