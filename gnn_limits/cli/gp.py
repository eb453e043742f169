"""``gnn-limits gp``"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from jsonargparse import Namespace

from gnn_limits.cli import data
from gnn_limits.cli import options as shared
from gnn_limits.cli.output import print_table
from gnn_limits.cluster import scheduler
from gnn_limits.files import prepare_folder
from gnn_limits.progress import say, status

if TYPE_CHECKING:
    from torch_geometric.data import Data

    from gnn_limits.gp.model import NodeGP

_FEW = 10  # training nodes


def _parser(command: str) -> shared.Parser:
    parser = shared.command_parser(command, "Fit a GP, and predict every node with uncertainty.")
    data.add_options(parser)
    add = parser.add_argument
    add("--model", type=str, default="gnngp", help=shared.KERNEL_NAMES)
    shared.add_kernel_options(parser, "marginal_likelihood")
    add("--exact", action="store_true", help="do not approximate, however many the labels")
    add("--fixed-variances", action="store_true", help="fit scale and noise only, which is faster")
    add("--load", type=str, help="predict with this model.npz instead of fitting")
    add("--out", type=str, default="results/gp", help="folder for the results")
    shared.add_machine_options(parser)
    shared.add_recipe_options(parser)
    return parser


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)

    from gnn_limits.checks import check_choice
    from gnn_limits.experiments.gp_report import write_report
    from gnn_limits.experiments.models import AUTO, KERNELS, chosen_model
    from gnn_limits.gp.model import NodeGP

    check_choice("model", options.model, (*KERNELS, AUTO))
    if options.load and shared.recipe_options(options):
        raise ValueError("A loaded model has its own architecture. Leave those options out.")
    if options.exact and options.inducing is not None:
        raise ValueError("--exact rules out --inducing. Leave one of them out.")
    title, graph = data.load(options.data, options)
    with scheduler(options.scheduler):
        if options.load:
            gp = NodeGP.load(
                options.load, graph, max_memory=options.max_memory, device=options.device
            )
        else:
            gp = _model(graph, options)
        prepare_folder(out := Path(options.out))
        if not options.load:
            with status(f"Fitting on {int(graph.train_mask.sum()):,} nodes"):
                gp.fit(graph)
            if options.model == AUTO:
                print(f"auto chose {chosen_model(gp)}")
        with status(f"Predicting {graph.num_nodes:,} nodes"):
            scores = write_report(out, title, gp, graph)

    values = ([name, _shown(value)] for name, value in gp.fitted_values.items())
    inference = "Nyström" if "inducing" in gp.fitted_values else "Exact"
    name = f"{inference} GP with the {type(gp.architecture).__name__}"
    print_table(
        f"{name} {gp.kind.upper()}, fitted by {gp.method.replace('_', ' ')}", ["", "value"], values
    )
    if scores:
        rows = ([part, *(f"{v:.3f}" for v in row.values())] for part, row in scores.items())
        print_table(title, ["nodes", *next(iter(scores.values()))], rows)
    plot = ", calibration.png" * bool(scores)
    print(f"Wrote predictions.csv, metrics.json{plot} and model.npz to {out}")


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(each)}" for name, each in value.items())
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _model(graph: Data, options: Namespace) -> NodeGP:
    import torch

    from gnn_limits.experiments.models import gp_arguments
    from gnn_limits.gp.model import NodeGP
    from gnn_limits.graph.task import Task

    task = Task.read(graph, needs=("train", "val")[: 1 + (options.method == "validation")])
    if "names" in graph and len(task.y[task.train].unique()) < 2:
        raise ValueError("All training nodes have the same target. Label some with another one.")
    if len(task.train) < _FEW:
        say(f"With {len(task.train)} training nodes, the uncertainties are themselves uncertain.")
    given = gp_arguments(options.model, task.classes, shared.recipe_options(options))
    given |= {key: options[key] for key in ("method", "inducing", "max_memory", "device")}
    if options.inducing is None and not options.exact:
        given["inducing"] = "auto"
    if options.fixed_variances:
        given["learn"] = ()
    return NodeGP(dtype=getattr(torch, options.dtype), **given)
