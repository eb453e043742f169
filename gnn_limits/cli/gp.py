"""``gnn-limits gp``"""

from __future__ import annotations

import shlex
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from jsonargparse import Namespace

from gnn_limits.cli import data, gp_tables
from gnn_limits.cli import options as shared
from gnn_limits.runtime.cluster import scheduler
from gnn_limits.runtime.files import ResultFolder
from gnn_limits.runtime.progress import say, status

if TYPE_CHECKING:
    import numpy as np
    from torch_geometric.data import Data

    from gnn_limits.gp.model import NodeGP
    from gnn_limits.graph.task import Task
    from gnn_limits.workflows.gp.runs import Outcome

_FEW = 10  # training nodes
_NAMED_DEFAULT = {"node": "gnngp", "graph": "gin-gp"}  # where options speak of an architecture


def _parser(command: str) -> shared.Parser:
    parser = shared.command_parser(
        command, "Fit a GP, and predict every node or graph with uncertainty."
    )
    data.add_options(
        parser, more=", or a set of graphs: MUTAG, PTC_MR, PROTEINS, IMDB-BINARY, NCI1 or TU:NAME"
    )
    data.add_set_options(parser)
    add = parser.add_argument
    add("--model", type=str, help=f"{shared.KERNEL_NAMES}, which learns a sum and is the default")
    shared.add_kernel_options(parser, method=None)
    add("--pooling", choices=["sum", "mean"], help="of a --model's outputs over a graph (sum)")
    add("--log-target", action="store_true", help="model the logarithm of a skewed target")
    add("--exact", action="store_true", help="do not approximate, however many the labels")
    add("--fixed-variances", action="store_true", help="fit scale and noise only, which is faster")
    add("--load", type=str, help="predict with this model.npz instead of fitting")
    add(
        "--graph",
        choices=["same", "other"],
        help="with --load: whether this is the model's graph, perhaps grown, if that is unclear",
    )
    add("--suggest", type=int, metavar="N", help="choose N nodes to label next, even the first")
    add("--coverage", type=float, metavar="LEVEL", help="add conformal sets that cover, say, 0.9")
    add("--out", type=str, default="results/gp", help="folder for the results")
    shared.add_machine_options(parser)
    shared.add_recipe_options(parser)
    return parser


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)
    _check(options)

    from gnn_limits.gp.graph_model import UnseenWarning
    from gnn_limits.graph.task import NothingToLearn
    from gnn_limits.workflows.gp.report import RESULTS

    results = ResultFolder(Path(options.out), RESULTS, data.input_files(options))
    may_lack_labels = options.suggest and not (options.data or options.load)
    with scheduler(options.scheduler), warnings.catch_warnings():
        warnings.simplefilter("ignore", UnseenWarning)  # the notes tell of each such graph
        try:
            if may_lack_labels and options.target is None:
                raise NothingToLearn(data.NO_TARGET)
            outcome = (_reuse if options.load else _fit)(options, results)
        except NothingToLearn as why:
            if not may_lack_labels:
                raise
            say(f"Nothing is fitted or predicted yet. {why}")
            _suggest_first_labels(options, results, why.labelled)
        else:
            _report(outcome, options, results, shlex.join(["gnn-limits", command, *arguments]))


def _report(outcome: Outcome, options: Namespace, results: ResultFolder, command: str) -> None:
    from gnn_limits.workflows.gp.decisions import Decisions
    from gnn_limits.workflows.gp.notes import with_notes
    from gnn_limits.workflows.gp.report import write_report

    outcome = with_notes(outcome)
    with status("Scoring the baselines"):
        baselines = outcome.evaluation.baselines(outcome.gp, outcome.scored)
    decisions = Decisions.of(outcome, options.coverage, options.suggest)
    written = write_report(results, outcome, decisions, baselines, command)

    gp_tables.print_model(outcome.gp)
    gp_tables.print_scores(
        outcome.title, outcome.evaluation.scores, baselines, outcome.gp.names.unit
    )
    for remark in outcome.remarks:
        print(remark)
    if decisions.coverage:
        print(decisions.coverage.words)
    if options.suggest and not outcome.is_own_graph:
        print(
            "There are no suggestions for other data than the model's. Ask for them without --load."
        )
    print(f"Wrote {', '.join(written[:-1])} and {written[-1]} to {results.path}")


def _suggest_first_labels(
    options: Namespace, results: ResultFolder, labelled: np.ndarray | None
) -> None:
    """Write the suggestions alone, and leave any other results as they are."""
    import torch

    from gnn_limits.workflows.gp.columns import write_columns
    from gnn_limits.workflows.gp.decisions import ranked
    from gnn_limits.workflows.gp.report import SUGGESTIONS

    graph = data.load_without_labels(options)
    if labelled is not None:
        graph.train_mask = torch.from_numpy(labelled)
        graph.y = graph.train_mask.long() - 1
    results.prepare()
    with status(f"Choosing the {graph.names.unit}s to label first"):
        nodes = _unfitted(options, graph, classes=0).suggest(options.suggest, data=graph)
    write_columns(results.path / SUGGESTIONS, ranked(nodes, graph.names))
    print(f"Wrote {SUGGESTIONS} to {results.path}")


def _fit(options: Namespace, results: ResultFolder) -> Outcome:
    from gnn_limits.workflows.gp import runs

    title, graph = data.load(options.data, options)
    gp = _unfitted(options, graph, _checked_task(graph, options).classes)
    results.prepare()
    return runs.fitted(title, gp, graph)


def _reuse(options: Namespace, results: ResultFolder) -> Outcome:
    from gnn_limits.gp.model_file import WITH_GRAPH, stored_header, unit_of
    from gnn_limits.schema.schema import Names
    from gnn_limits.workflows.gp import runs

    path, machine = Path(options.load), {key: options[key] for key in ("max_memory", "device")}
    header = stored_header(path)
    model_class = _model_class(unit_of(header))
    if (number := header["format"]) >= WITH_GRAPH:
        gp = model_class.load(path, **machine)
        title, graph = data.load(options.data, options, gp.names if gp.names.columns else None)
    else:
        title, graph = data.load(options.data, options)
        gp = model_class.load(path, graph, **machine)
    if Names.of(graph).unit != (unit := gp.names.unit):
        raise ValueError(
            f"{path} predicts {unit}s. Give it data of the kind that it was fitted to."
        )
    results.prepare()
    is_same = None if options.graph is None else options.graph == "same"
    return runs.reused(title, gp, graph, is_same, number)._replace(loaded_from=path)


def _check(options: Namespace) -> None:
    """Refuse options that are out of range, or rule each other out."""
    from gnn_limits.gp.suggestions import check_batch
    from gnn_limits.runtime.checks import check_choice, check_level
    from gnn_limits.workflows.models import AUTO, KERNELS

    check_choice("model", options.model or AUTO, (*KERNELS, AUTO))
    if options.coverage is not None:
        check_level("--coverage", options.coverage)
    if options.suggest:
        check_batch("--suggest", options.suggest)
    if options.load and (shared.recipe_options(options) or options.log_target or options.pooling):
        raise ValueError("A loaded model has its own architecture. Leave those options out.")
    if options.graph and not options.load:
        raise ValueError("--graph is for a saved model. Pass --load, or leave it out.")
    if options.exact and options.inducing is not None:
        raise ValueError("--exact rules out --inducing. Leave one of them out.")


def _checked_task(graph: Data, options: Namespace) -> Task:
    """The graph's labels, once all that a user should know of them is said."""
    from gnn_limits.gp.logarithms import suits_logarithms
    from gnn_limits.graph.task import NothingToLearn, Task, has_label
    from gnn_limits.schema.schema import Names

    task = Task.read(graph, needs=() if options.suggest else ("train",), graphs=True)
    unit = Names.of(graph).unit
    if "names" in graph and len(task.y[task.train].unique()) < 2:
        raise NothingToLearn(
            f"All training {unit}s have the same target. Label some with another one.",
            has_label(task.y).numpy(),
        )
    if len(task.train) < _FEW:
        say(f"With {len(task.train)} training {unit}s, the uncertainties are themselves uncertain.")
    if not options.log_target and suits_logarithms(task.y[task.train]):
        say(
            "The target is skewed and never negative. Try --log-target, which models its logarithm."
        )
    return task


def _model_class(unit: str) -> type[NodeGP]:
    from gnn_limits.gp.graph_model import GraphGP
    from gnn_limits.gp.model import NodeGP

    return GraphGP if unit == "graph" else NodeGP


def _unfitted(options: Namespace, graph: Data, classes: int) -> NodeGP:
    import torch

    from gnn_limits.schema.schema import Names
    from gnn_limits.workflows.models import AUTO, gp_arguments

    recipe, unit = shared.recipe_options(options), Names.of(graph).unit
    if options.pooling and unit == "node":
        raise ValueError("--pooling is for a set of graphs. Leave it out.")
    is_named = recipe or options.fixed_variances or options.pooling
    model = options.model or (_NAMED_DEFAULT[unit] if is_named else AUTO)
    given = gp_arguments(model, classes, recipe, graphs=unit == "graph")
    given |= {"pooling": options.pooling} if options.pooling else {}
    given |= {key: options[key] for key in ("method", "log_target", "max_memory", "device")}
    given["inducing"] = "exact" if options.exact else "auto"
    if options.inducing is not None:
        given["inducing"] = options.inducing
    if options.fixed_variances:
        given["learn"] = ()
    return _model_class(unit)(dtype=getattr(torch, options.dtype), **given)
