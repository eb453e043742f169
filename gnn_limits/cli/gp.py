"""``gnn-limits gp``"""

from __future__ import annotations

import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from jsonargparse import Namespace

from gnn_limits.cli import data, gp_tables
from gnn_limits.cli import options as shared
from gnn_limits.cluster import scheduler
from gnn_limits.files import prepare_folder
from gnn_limits.progress import say, status

if TYPE_CHECKING:
    from torch_geometric.data import Data

    from gnn_limits.experiments.gp.evaluation import Evaluation
    from gnn_limits.gp.model import NodeGP
    from gnn_limits.gp.prediction import Prediction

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
    add("--out", type=str, default="results/gp", help="folder for the results")
    shared.add_machine_options(parser)
    shared.add_recipe_options(parser)
    return parser


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)
    _check(options)
    title, graph = data.load(options.data, options)

    from gnn_limits.experiments.gp.report import write_report

    with scheduler(options.scheduler):
        gp = _loaded(graph, options) if options.load else _unfitted(graph, options)
        prepare_folder(out := Path(options.out))
        if not options.load:
            with status(f"Fitting on {int(graph.train_mask.sum()):,} nodes"):
                gp.fit(graph)
        takes_all = getattr(graph, "split_is_ours", False) and not options.load
        evaluation, prediction = _score_and_predict(gp, graph, takes_all)
        with status("Scoring the baselines"):
            baselines = evaluation.baselines(gp, graph)
        metrics = {"dataset": title, "fitted": gp.fitted_values, **evaluation.scores}
        metrics |= {"baselines": baselines, "summary": gp.summary}
        write_report(out, gp, graph, prediction, evaluation, metrics)

    gp_tables.print_model(gp)
    gp_tables.print_scores(title, evaluation.scores, baselines)
    if takes_all:
        print(
            f"The predictions and the saved model use all {len(gp.training_nodes):,} labels. "
            "A labelled node is predicted from the others."
        )
    elif any(gp._taken_in.values()):
        print("The model holds the labels that are scored, so each is predicted from the others.")
    plot = ", calibration.png" * bool(evaluation.parts)
    print(f"Wrote predictions.csv, metrics.json{plot} and model.npz to {out}")


def _check(options: Namespace) -> None:
    """Refuse options that rule each other out."""
    from gnn_limits.checks import check_choice
    from gnn_limits.experiments.models import AUTO, KERNELS

    check_choice("model", options.model or AUTO, (*KERNELS, AUTO))
    if options.load and (shared.recipe_options(options) or options.log_target):
        raise ValueError("A loaded model has its own architecture. Leave those options out.")
    if options.exact and options.inducing is not None:
        raise ValueError("--exact rules out --inducing. Leave one of them out.")


def _loaded(graph: Data, options: Namespace) -> NodeGP:
    from gnn_limits.gp.model import NodeGP

    return NodeGP.load(options.load, graph, max_memory=options.max_memory, device=options.device)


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


def _score_and_predict(gp: NodeGP, graph: Data, takes_all: bool) -> tuple[Evaluation, Prediction]:
    """The scores of ``gp`` as it is, and then a prediction for every node.

    With ``takes_all``, it takes in the validation and test labels between the two.
    """
    import numpy as np

    from gnn_limits.experiments.gp.evaluation import Evaluation
    from gnn_limits.experiments.gp.out_of_sample import out_of_sample

    def predict_all() -> Prediction:
        with status(f"Predicting {graph.num_nodes:,} nodes"):
            return out_of_sample(gp, np.arange(graph.num_nodes))

    if not takes_all:
        prediction = predict_all()
        evaluation = Evaluation.of(gp, graph, prediction.__getitem__)
        if not gp._taken_in:  # an older file gives the predictions that were written with it
            prediction = gp.predict(variance=not gp.class_names)
        return evaluation, prediction
    with status("Scoring it on the held-out nodes"):
        evaluation = Evaluation.of(gp, graph, partial(out_of_sample, gp))
    whole = copy.copy(graph)
    whole.train_mask = graph.train_mask | graph.val_mask | graph.test_mask
    with status(f"Taking in all {int(whole.train_mask.sum()):,} labels"):
        gp.update(whole)
    return evaluation, predict_all()
