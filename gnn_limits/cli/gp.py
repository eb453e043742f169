"""``gnn-limits gp``"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from jsonargparse import Namespace

from gnn_limits.cli import data, gp_tables
from gnn_limits.cli import options as shared
from gnn_limits.cluster import scheduler
from gnn_limits.files import ResultFolder
from gnn_limits.progress import say, status

if TYPE_CHECKING:
    from torch_geometric.data import Data

    from gnn_limits.experiments.gp.runs import Outcome
    from gnn_limits.gp.model import NodeGP

_FEW = 10  # training nodes


def _parser(command: str) -> shared.Parser:
    parser = shared.command_parser(command, "Fit a GP, and predict every node with uncertainty.")
    data.add_options(parser)
    add = parser.add_argument
    add("--model", type=str, help=f"{shared.KERNEL_NAMES}, which learns a sum and is the default")
    shared.add_kernel_options(parser, method=None)
    add("--log-target", action="store_true", help="model the logarithm of a skewed target")
    add("--exact", action="store_true", help="do not approximate, however many the labels")
    add("--fixed-variances", action="store_true", help="fit scale and noise only, which is faster")
    add("--load", type=str, help="predict with this model.npz instead of fitting")
    add(
        "--graph",
        choices=["same", "other"],
        help="with --load: whether this is the model's graph, perhaps grown, if that is unclear",
    )
    add("--out", type=str, default="results/gp", help="folder for the results")
    shared.add_machine_options(parser)
    shared.add_recipe_options(parser)
    return parser


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)
    _check(options)

    from gnn_limits.experiments.gp.report import RESULTS, write_report

    results = ResultFolder(Path(options.out), RESULTS, data.input_files(options))
    with scheduler(options.scheduler):
        outcome = (_reuse if options.load else _fit)(options, results)
        with status("Scoring the baselines"):
            baselines = outcome.evaluation.baselines(outcome.gp, outcome.scored)
        metrics = {
            "dataset": outcome.title,
            "fitted": outcome.gp.fitted_values,
            **outcome.evaluation.scores,
        }
        metrics |= {"baselines": baselines, "summary": outcome.gp.summary}
        written = write_report(results, outcome, metrics)

    gp_tables.print_model(outcome.gp)
    gp_tables.print_scores(outcome.title, outcome.evaluation.scores, baselines)
    for remark in outcome.remarks:
        print(remark)
    print(f"Wrote {', '.join(written[:-1])} and {written[-1]} to {results.path}")


def _fit(options: Namespace, results: ResultFolder) -> Outcome:
    from gnn_limits.experiments.gp import runs

    title, graph = data.load(options.data, options)
    gp = _unfitted(graph, options)
    results.prepare()
    return runs.fitted(title, gp, graph)


def _reuse(options: Namespace, results: ResultFolder) -> Outcome:
    from gnn_limits.experiments.gp import runs
    from gnn_limits.gp.model import NodeGP
    from gnn_limits.gp.model_file import WITH_GRAPH, stored_header

    path, machine = Path(options.load), {key: options[key] for key in ("max_memory", "device")}
    if (number := stored_header(path)["format"]) >= WITH_GRAPH:
        gp = NodeGP.load(path, **machine)
        title, graph = data.load(options.data, options, gp.names if gp.names.columns else None)
    else:
        title, graph = data.load(options.data, options)
        gp = NodeGP.load(path, graph, **machine)
    results.prepare()
    is_same = None if options.graph is None else options.graph == "same"
    return runs.reused(title, gp, graph, is_same, number)._replace(loaded_from=path)


def _check(options: Namespace) -> None:
    """Refuse options that rule each other out."""
    from gnn_limits.checks import check_choice
    from gnn_limits.experiments.models import AUTO, KERNELS

    check_choice("model", options.model or AUTO, (*KERNELS, AUTO))
    if options.load and (shared.recipe_options(options) or options.log_target):
        raise ValueError("A loaded model has its own architecture. Leave those options out.")
    if options.graph and not options.load:
        raise ValueError("--graph is for a saved model. Pass --load, or leave it out.")
    if options.exact and options.inducing is not None:
        raise ValueError("--exact rules out --inducing. Leave one of them out.")


def _unfitted(graph: Data, options: Namespace) -> NodeGP:
    import torch

    from gnn_limits.experiments.models import AUTO, gp_arguments
    from gnn_limits.gp.logarithms import suits_logarithms
    from gnn_limits.gp.model import NodeGP
    from gnn_limits.graph.task import Task

    task = Task.read(graph, needs=("train",))
    if "names" in graph and len(task.y[task.train].unique()) < 2:
        raise ValueError("All training nodes have the same target. Label some with another one.")
    if len(task.train) < _FEW:
        say(f"With {len(task.train)} training nodes, the uncertainties are themselves uncertain.")
    if not options.log_target and suits_logarithms(task.y[task.train]):
        say(
            "The target is skewed and never negative. Try --log-target, which models its logarithm."
        )

    recipe = shared.recipe_options(options)
    model = options.model or ("gnngp" if recipe or options.fixed_variances else AUTO)
    given = gp_arguments(model, task.classes, recipe)
    given |= {key: options[key] for key in ("method", "log_target", "max_memory", "device")}
    given["inducing"] = "exact" if options.exact else "auto"
    if options.inducing is not None:
        given["inducing"] = options.inducing
    if options.fixed_variances:
        given["learn"] = ()
    return NodeGP(dtype=getattr(torch, options.dtype), **given)
