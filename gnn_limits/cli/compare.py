"""``gnn-limits compare``"""

from __future__ import annotations

import shlex
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from jsonargparse import Namespace

from gnn_limits.cli import data
from gnn_limits.cli import options as shared
from gnn_limits.cli.output import print_table
from gnn_limits.runtime.checks import check_choice, check_count
from gnn_limits.runtime.cluster import scheduler
from gnn_limits.runtime.progress import track
from gnn_limits.runtime.results import ResultFolder

if TYPE_CHECKING:
    from torch_geometric.data import Data


def _parser(command: str) -> shared.Parser:
    parser = shared.command_parser(command, "Score models side by side on the same split.")
    data.add_options(parser, str | list[str], f"{data.SET_NAMES}; several with commas between")
    add = parser.add_argument
    add(
        "--models",
        type=str | list[str],
        metavar="A,B",
        help=f"networks: {', '.join(shared.NETWORKS)}; kernels: {', '.join(shared.KERNELS)}; or "
        "the paper's networks, kernels or all (the default, but GIN's three for graph sets)",
    )
    add(
        "--preset",
        choices=["default", "paper"],
        default="default",
        help="the paper neither centres the targets nor tries a unit-diagonal kernel",
    )
    shared.add_kernel_options(parser, "validation")
    add("--uncertainty", action="store_true", help="add test NLL, calibration error and coverage")
    add("--seeds", type=int, default=5, help="trainings of each network")
    add("--splits", type=int, default=1, metavar="N", help="average over so many splits of nodes")
    add("--epochs", type=int, help="of each training (300, and 50 on graph sets)")
    add("--training", type=dict, default={}, help="changes to the networks, such as '{lr: 0.001}'")
    add("--pooling", choices=["sum", "mean"], default="sum", help="for graph sets")
    add("--folds", type=int, default=10, help="for graph sets")
    add("--repeats", type=int, default=1, help="of the cross-validation, with other folds")
    add("--no-report", action="store_true", help="leave out the alignments and report.html")
    add("--out", type=str, default="results", help="folder for results.csv and report.html")
    shared.add_machine_options(parser)
    shared.add_recipe_options(parser)
    return parser


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)
    for name in shared.listed(options.models or "all"):
        check_choice("model", name.lower(), (*shared.NETWORKS, *shared.KERNELS, *shared.GROUPS))
    data.check(options)

    import torch

    from gnn_limits.data.kinds import examples_of
    from gnn_limits.workflows.compare.diagnostics import Diagnostics
    from gnn_limits.workflows.compare.graphs import GraphComparison
    from gnn_limits.workflows.compare.nodes import NodeComparison
    from gnn_limits.workflows.compare.protocol import Protocol, Result
    from gnn_limits.workflows.compare.report import RESULTS, Section, write_results
    from gnn_limits.workflows.models import model_names

    folder = ResultFolder(out := Path(options.out), RESULTS, data.input_files(options))
    folder.check()
    asked = None if options.models is None else model_names(shared.listed(options.models))
    given = {field.name: options.get(field.name) for field in fields(Protocol)}
    given |= {"options": shared.recipe_options(options), "dtype": getattr(torch, options.dtype)}
    protocol, data_sets = Protocol(**given), []
    for name in shared.listed(options.data):
        graph, title = data.load(name, options), data.title(name, options)
        kind = {"node": NodeComparison, "graph": GraphComparison}[examples_of(graph).unit]
        if options.splits > 1 and kind.cross_validates:
            raise ValueError(f"{title} is cross-validated. Use --repeats in place of --splits.")
        models = asked or model_names(kind.default_models)
        splits = [graph, *_further_splits(name, graph, options)]
        data_sets.append([kind(title, split, models, protocol) for split in splits])

    sections = []
    with scheduler(options.scheduler):
        folder.prepare()
        for comparisons in data_sets:
            first, count = comparisons[0], len(comparisons)
            every = (row for comparison in comparisons for row in comparison)
            rows = list(track(every, count * len(first.models), first.name))
            results = [Result.mean([r for r in rows if r.model == model]) for model in first.models]
            diagnostics = None if options.no_report else Diagnostics.of(first)
            setting = first.setting + f", mean of {count} splits" * (count > 1)
            last = options.seed + max(count, options.repeats) - 1
            seeds = f"Seeds {options.seed} to {last}" if last > options.seed else f"Seed {last}"
            settings = first.settings() | {"splits and folds": seeds}
            sections.append(section := Section(first.name, setting, results, diagnostics, settings))
            for table in section.tables():
                print_table(*table)
            for choice in section.choices():
                print(choice)
    write_results(
        folder, sections, not options.no_report, shlex.join(["gnn-limits", command, *arguments])
    )
    print(f"Wrote {out / 'results.csv'}" + f" and {out / 'report.html'}" * (not options.no_report))


def _further_splits(name: str, first: Data, options: Namespace) -> list[Data]:
    """The graph under each of the seeds after ``--seed`` that ``--splits`` asks for."""
    from gnn_limits.loading import load_graph

    check_count("splits", options.splits)
    graphs: list[Data] = []
    given = data.arguments(options)
    for _ in range(options.splits - 1):
        given["seed"] += 1
        graphs.append(load_graph(name, **given))
        if graphs[-1].train_mask.equal(first.train_mask):
            raise ValueError(
                f"--splits asks for {options.splits}, but these data and options give only "
                f"{len(graphs)}. Lower it."
            )
    return graphs
