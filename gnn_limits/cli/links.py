"""``gnn-limits links``"""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jsonargparse import Namespace

from gnn_limits.cli import data
from gnn_limits.cli import options as shared
from gnn_limits.cli.output import print_table
from gnn_limits.runtime.checks import check_count, check_level
from gnn_limits.runtime.progress import say, status

if TYPE_CHECKING:
    from gnn_limits.gp.link_model import LinkModel
    from gnn_limits.gp.settings import Settings
    from gnn_limits.links.known import KnownGraph
    from gnn_limits.schema.schema import Schema

_OF_LINKS = "time", "node_type", "bipartite"
_OF_A_FIT = {"missing_share": "missing", "relation": "edge_type", "seed": "seed"}


def _parser(command: str) -> shared.Parser:
    parser = shared.command_parser(command, "Predict the edges that a graph lacks.")
    data.add_files_without_labels(files := parser.add_argument_group("your graph"))
    add = files.add_argument
    add("--time", type=str, metavar="COLUMN", help="the edges' times: predict the next edges")
    add("--node-type", type=str, metavar="COLUMN", help="the nodes' types")
    add("--bipartite", action="store_true", help="sources and targets differ even with equal ids")
    add = parser.add_argument
    add("--pairs", type=str, metavar="FILE", help="pairs of nodes to give the chance of")
    add("--top", type=int, default=10, metavar="N", help="edges to propose for each node, or 0")
    add("--overall", action="store_true", help="propose the whole graph's --top edges instead")
    add("--relation", type=str, metavar="NAME", help="the one type of --edge-type to predict")
    add("--missing-share", type=float, help="of all true edges, which the graph lacks (0.1)")
    add("--seed", type=int, metavar="N", help="for the hidden edges and the drawn pairs")
    add("--load", type=str, help="apply this model.npz, to its own graph or to a later one")
    add("--out", type=str, default="results/links", help="folder for the results")
    add("--max-memory", type=str, help="working memory for kernels, such as 4GB")
    add("--device", type=str, default="cpu", help="cpu, cuda or cuda:N")
    return parser


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)
    _check(options)
    data.check_files(options, by_a_model=bool(options.load), edges_have_times=True)

    from gnn_limits.gp.link_model import LinkModel
    from gnn_limits.reader.read_links import read_pairs
    from gnn_limits.workflows.links import report as findings
    from gnn_limits.workflows.links.scoring import checked
    from gnn_limits.workflows.model_folder import result_folder

    loaded_from = Path(options.load) if options.load else None
    results = result_folder(
        Path(options.out), findings.RESULTS, data.input_files(options), loaded_from
    )
    results.check()
    settings, loaded = _settings(options)
    known, names, summary = _graph(options, settings, loaded)
    text = {name: options[name] for name in ("separator", "encoding")}
    pairs = read_pairs(options.pairs, names, **text) if options.pairs else None
    results.prepare()

    with status("Fitting"):
        if loaded:
            model, news = loaded.updated(known, names)
        else:
            model, news = LinkModel.fit(settings, known, names), ""
    if news:
        say(news)
    with status("Scoring on hidden edges"):
        check = checked(model, options.nodes is not None, keeps_prior=bool(loaded))
    with status("Looking for missing edges, and for wrong ones"):
        report = findings.Report(
            Path(options.edges or options.load).name,
            summary,
            model,
            bool(loaded),
            check,
            findings.proposed(model, options.top, options.overall) if options.top else None,
            None if pairs is None else findings.asked(model, pairs),
            *findings.suspects(model),
        )
    written = report.write(results, shlex.join(["gnn-limits", command, *arguments]), bool(news))
    print(f"The GP draws on {model.fitted.summary}.\n")
    if check:
        print_table(*report.scores)
    print(*report.remarks, sep="\n")
    print(f"Wrote {', '.join(written[:-1])} and {written[-1]} to {results.path}")


def _settings(options: Namespace) -> tuple[Settings, LinkModel | None]:
    """The settings, and any loaded model that has them."""
    from gnn_limits.gp import model_file
    from gnn_limits.gp.link_model import LinkModel
    from gnn_limits.gp.settings import Settings

    machine = {name: options[name] for name in ("max_memory", "device")}
    if not options.load:
        given = {own: options[name] for name, own in _OF_A_FIT.items() if options[name] is not None}
        return Settings(learn=(), **given, **machine), None
    model = model_file.load(Path(options.load), lambda: None, **machine)
    if (unit := model.schema.unit) != "pair":
        raise ValueError(f"{options.load} predicts {unit}s. Give it to gnn-limits gp.")
    if model.schema.linkage:
        raise ValueError(f"{options.load} was fitted to a HeteroData. Open it with LinkGP.load.")
    return model.settings, LinkModel(model)


def _graph(
    options: Namespace, settings: Settings, loaded: LinkModel | None
) -> tuple[KnownGraph, Schema, str]:
    """The graph of the files with its schema and the reader's summary, or else the model's."""
    from gnn_limits.links.reading import known_graph
    from gnn_limits.reader.read_links import read_links

    if loaded and not options.edges:
        return loaded.known, loaded.names, ""
    given: dict[str, Any] = {name: options[name] for name in (*data.WITHOUT_LABELS, *_OF_LINKS)}
    given = {name: value for name, value in given.items() if value is not None}
    like = loaded.names if loaded and loaded.names.is_from_tables else None
    data.tell(graph := read_links(**given, like=like))
    known = known_graph(graph, settings.edge_type, settings.dtype, settings.device, settings.used)
    return known, graph.names, graph.summary


def _check(options: Namespace) -> None:
    """Refuse options that are out of range, or rule each other out."""
    check_count("--top", options.top, minimum=0)
    if options.missing_share is not None:
        check_level("--missing-share", options.missing_share, usual=0.1)
    if not options.edges and not options.load:
        raise ValueError("Links are predicted from known edges. Pass --edges.")
    of_files = [name for name in (*data.WITHOUT_LABELS, *_OF_LINKS) if options[name]]
    if not options.edges and (unread := set(of_files) - {"separator", "encoding"}):
        raise ValueError(
            f"--{min(unread).replace('_', '-')} needs --edges. Pass them, or leave it out."
        )
    if options.load and (given := [name for name in _OF_A_FIT if options[name] is not None]):
        raise ValueError(
            f"A loaded model has its own --{given[0].replace('_', '-')}. Leave it out."
        )
