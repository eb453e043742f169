"""``gnn-limits gp``"""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from jsonargparse import Namespace

from gnn_limits.cli import data, gp_tables
from gnn_limits.cli import options as shared
from gnn_limits.runtime import progress
from gnn_limits.runtime.checks import check_batch, check_choice, check_level
from gnn_limits.runtime.cluster import scheduler
from gnn_limits.runtime.progress import say, status
from gnn_limits.runtime.results import ResultFolder
from gnn_limits.runtime.text import listing

if TYPE_CHECKING:
    import numpy as np
    from torch_geometric.data import Data

    from gnn_limits.data.dataset import Dataset
    from gnn_limits.gp.settings import Settings
    from gnn_limits.workflows.gp.runs import Outcome


def _parser(command: str) -> shared.Parser:
    parser = shared.command_parser(
        command, "Fit a GP, and predict every node or graph with uncertainty."
    )
    data.add_options(parser, more=data.SET_NAMES)
    data.add_set_options(parser)
    data.add_table_options(parser)
    add = parser.add_argument
    add(
        "--model",
        type=str,
        default="auto",
        help=f"{', '.join(shared.KERNELS)}. The last learns a sum and is the default",
    )
    shared.add_kernel_options(parser, method=None)
    add("--pooling", choices=["sum", "mean"], help="of a --model's outputs over a graph (sum)")
    add("--log-target", action="store_true", help="model the logarithm of a skewed target")
    add("--plain-target", action="store_true", help="model the target itself, however skewed")
    add("--exact", action="store_true", help="do not approximate, however many the labels")
    add("--iterative", action="store_true", help="exact means in little memory, for many labels")
    add("--fixed-variances", action="store_true", help="fit scale and noise only, which is faster")
    add("--load", type=str, help="predict with this model.npz instead of fitting")
    add(
        "--graph",
        choices=["same", "other"],
        help="with --load: whether this is the model's graph, perhaps grown, if that is unclear",
    )
    add("--suggest", type=int, metavar="N", help="choose N nodes to label next, even the first")
    add("--coverage", type=float, metavar="LEVEL", help="add conformal sets that cover, say, 0.9")
    add("--no-importances", action="store_true", help="spare the time to tell what drives it")
    add("--out", type=str, default="results/gp", help="folder for the results")
    shared.add_machine_options(parser)
    shared.add_recipe_options(parser)
    return parser


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)
    _check(options)
    data.check(options, needs_target=not (options.load or options.suggest))

    from gnn_limits.reader.infer.targets import NothingToLearn
    from gnn_limits.workflows.gp.report import RESULTS, Report
    from gnn_limits.workflows.model_folder import result_folder

    loaded_from = Path(options.load) if options.load else None
    results = result_folder(Path(options.out), RESULTS, data.input_files(options), loaded_from)
    may_lack_labels = options.suggest and not (options.data or options.load)
    if not may_lack_labels:
        results.check()
    with scheduler(options.scheduler):
        try:
            if may_lack_labels and options.target is None:
                raise NothingToLearn(data.NO_TARGET)
            with progress.run():
                graph, outcome = (_reuse if options.load else _fit)(options, results)
                title, with_drivers = data.title(options.data, options), not options.no_importances
                report = Report(
                    title, graph, outcome, options.coverage, options.suggest, with_drivers
                )
                with status("Writing the results"):
                    written = report.write(results, shlex.join(["gnn-limits", command, *arguments]))
        except NothingToLearn as why:
            if not may_lack_labels:
                raise
            say(f"Nothing is fitted or predicted yet. {why}")
            _suggest_first_labels(options, results, why.labelled)
            return
        gp_tables.print_report(report)
    if options.suggest and not outcome.is_own_graph:
        print(
            "There are no suggestions for other data than the model's. Ask for them without --load."
        )
    print(f"Wrote {', '.join(written[:-1])} and {written[-1]} to {results.path}")


def _fit(options: Namespace, results: ResultFolder) -> tuple[Data, Outcome]:
    from gnn_limits.reader.infer.targets import NothingToLearn
    from gnn_limits.workflows.gp import runs

    settings, dataset = _problem(graph := data.load(options.data, options), options)
    dataset.require(*["train"] * (not options.suggest))
    if dataset.schema.target and len(dataset.y[dataset.roles.train].unique()) < 2:
        raise NothingToLearn(
            f"All training {dataset.schema.noun}s have the same target. Label some with another.",
            dataset.roles.labelled,
        )
    results.prepare()
    return graph, runs.fitted(settings, dataset, graph.get("split_is_ours", False))


def _reuse(options: Namespace, results: ResultFolder) -> tuple[Data, Outcome]:
    from gnn_limits.gp import model_file
    from gnn_limits.schema.matching import matched_to
    from gnn_limits.schema.schema import Schema
    from gnn_limits.workflows.gp import runs

    path, machine = Path(options.load), {key: options[key] for key in ("max_memory", "device")}
    model = model_file.load(path, lambda: data.load(options.data, options, quietly=True), **machine)
    if model.schema.unit == "pair":
        raise ValueError(f"{path} predicts links. Give it to gnn-limits links.")
    graph = data.load(options.data, options, model.schema if model.schema.is_from_tables else None)
    if Schema.of(graph).unit != (unit := model.schema.unit):
        raise ValueError(
            f"{path} predicts {unit}s. Give it data of the kind that it was fitted to."
        )
    results.prepare()
    dataset = model.read(matched_to(model.schema, graph))
    is_same = None if options.graph is None else options.graph == "same"
    return graph, runs.reused(model, dataset, graph.get("split_is_ours", False), is_same)


def _suggest_first_labels(
    options: Namespace, results: ResultFolder, labelled: np.ndarray | None
) -> None:
    """Write the suggestions alone, and leave any other results as they are."""
    import torch

    from gnn_limits.gp.suggestions import suggest
    from gnn_limits.workflows.gp.report import SUGGESTIONS, write_suggestions

    graph = data.load(None, options, without_labels=True, quietly=True)
    names = graph.names
    columns = names.linkage.own_columns(names.columns)[0] if names.linkage else names.columns
    if options.target is None and (unfinished := [c.name for c in columns if c.has_gaps]):
        say(
            f"Columns with gaps may be the target, and are left out: {listing(unfinished)}. "
            "Name the target with --target."
        )
        graph = data.load(None, options, without_labels=True, quietly=True, ignore=unfinished)
    data.tell(graph)
    if labelled is not None:
        graph.train_mask = torch.from_numpy(labelled)
        graph.y = torch.where(graph.train_mask, 0.0, torch.nan)
    settings, dataset = _problem(graph, options)
    (results := replace(results, names=[SUGGESTIONS])).prepare()
    with status(f"Choosing the {dataset.schema.noun}s to label first"):
        chosen = suggest(settings, dataset, None, options.suggest)
    with results.replacing() as folder:
        write_suggestions(folder, dataset.schema, chosen)
    print(f"Wrote {SUGGESTIONS} to {results.path}")


def _problem(graph: Data, options: Namespace) -> tuple[Settings, Dataset]:
    """The settings that the options stand for, and the graph as it is read under them."""
    import torch

    from gnn_limits.data.dataset import Dataset
    from gnn_limits.gp.settings import Settings
    from gnn_limits.graph.pyg import TYPES
    from gnn_limits.workflows.models import AUTO, gp_arguments

    dtype = getattr(torch, options.dtype)
    dataset = Dataset.of(graph, dtype, options.device, used=TYPES if options.model == AUTO else ())
    if options.pooling and dataset.examples.links:
        raise ValueError("--pooling is for a set of graphs. Leave it out.")
    given = gp_arguments(options.model, dataset.likelihood.task, shared.recipe_options(options))
    given |= {key: options[key] for key in ("method", "pooling", "max_memory", "device")}
    given |= {"log_target": False if options.plain_target else options.log_target or None}
    given |= {"learn": ()} if options.fixed_variances else {}
    solver = "exact" if options.exact else "iterative" if options.iterative else "auto"
    inducing = solver if options.inducing is None else options.inducing
    return Settings(**given, inducing=inducing, dtype=dtype), dataset


def _check(options: Namespace) -> None:
    """Refuse options that are out of range, or rule each other out."""
    check_choice("model", options.model, shared.KERNELS)
    if options.coverage is not None:
        check_level("--coverage", options.coverage)
    if options.suggest:
        check_batch("--suggest", options.suggest)
    named = list(shared.recipe_options(options))
    named += [name for name in ("pooling", "fixed_variances") if options[name]]
    if options.load and (named or options.log_target or options.plain_target):
        raise ValueError("A loaded model has its own architecture. Leave those options out.")
    if named and options.model == "auto":
        raise ValueError(
            f"--{named[0].replace('_', '-')} is for a named kernel, and the default learns its "
            "own. Leave it out, or name one: --model gnngp, say, or gin-gp for a set of graphs."
        )
    if options.graph and not options.load:
        raise ValueError("--graph is for a saved model. Pass --load, or leave it out.")
    if options.log_target and options.plain_target:
        raise ValueError("--log-target rules out --plain-target. Leave one of them out.")
    solvers = {"--exact": options.exact, "--iterative": options.iterative}
    solvers["--inducing"] = options.inducing is not None
    if len(given := [name for name, is_given in solvers.items() if is_given]) > 1:
        raise ValueError(f"{given[0]} rules out {given[1]}. Leave one of them out.")
