"""``gnn-limits gp``"""

from pathlib import Path

from gnn_limits.checks import check_choice
from gnn_limits.cli import data
from gnn_limits.cli import options as shared
from gnn_limits.cli.output import print_table
from gnn_limits.files import prepare_folder
from gnn_limits.progress import status


def _parser(command: str) -> shared.Parser:
    parser = shared.command_parser(command, "Fit a GP, and predict every node with uncertainty.")
    data.add_options(parser)
    parser.add_argument(
        "--model",
        type=str,
        default="gnngp",
        help="nngp, ntk, gnngp, gntk, sgnngp, sgntk, gat-star-gp or gat-star-ntk",
    )
    shared.add_method_option(parser, "marginal_likelihood")
    parser.add_argument("--load", type=str, help="predict with this model.npz instead of fitting")
    parser.add_argument("--max-memory", type=str, help="working memory for kernels, such as 4GB")
    parser.add_argument("--out", type=str, default="results/gp", help="folder for the results")
    shared.add_recipe_options(parser)
    return parser


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)

    from gnn_limits.experiments.gp_report import write_report
    from gnn_limits.experiments.models import KERNELS
    from gnn_limits.gp.model import NodeGP
    from gnn_limits.graph.splits import Task

    check_choice("model", options.model, KERNELS)
    if options.load and shared.recipe_options(options):
        raise ValueError("A loaded model has its own architecture. Leave those options out.")
    title, graph = data.load(options.data, options)
    task, model = Task.read(graph, needs=()), KERNELS[options.model]
    if options.load:
        gp = NodeGP.load(options.load, graph, max_memory=options.max_memory)
    else:
        architecture = model.architecture(task.classes, shared.recipe_options(options))
        gp = NodeGP(architecture, model.kind, method=options.method, max_memory=options.max_memory)
    prepare_folder(out := Path(options.out))
    if not options.load:
        with status(f"Fitting on {len(task.train):,} nodes"):
            gp.fit(graph)
    with status(f"Predicting {len(task.y):,} nodes"):
        scores = write_report(out, title, gp, graph)

    values = (
        [k, f"{v:.4g}" if isinstance(v, float) else str(v)] for k, v in gp.fitted_values.items()
    )
    name = f"{type(gp.architecture).__name__} {gp.kind.upper()}"
    print_table(
        f"Exact GP with the {name}, fitted by {gp.method.replace('_', ' ')}", ["", "value"], values
    )
    if scores:
        rows = ([part, *(f"{v:.3f}" for v in row.values())] for part, row in scores.items())
        print_table(title, ["nodes", *next(iter(scores.values()))], rows)
    plot = ", calibration.png" * bool(scores)
    print(f"Wrote predictions.csv, metrics.json{plot} and model.npz to {out}")
