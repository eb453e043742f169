"""``gnn-limits compare``"""

from pathlib import Path

from gnn_limits.cli import data
from gnn_limits.cli import options as shared
from gnn_limits.cli.output import print_table
from gnn_limits.files import prepare_folder, write_csv
from gnn_limits.progress import track


def _parser(command: str) -> shared.Parser:
    parser = shared.command_parser(command, "Score models side by side on the same split.")
    data.add_options(parser, str | list[str], "; several with commas between")
    parser.add_argument(
        "--models",
        type=str | list[str],
        default="all",
        metavar="A,B",
        help="networks: fcn, gcn, skip-gnn, gat, gat-star; kernels: nngp, ntk, gnngp, gntk, "
        "sgnngp, sgntk, gat-star-gp, gat-star-ntk; or networks, kernels, all",
    )
    parser.add_argument(
        "--preset",
        choices=["default", "paper"],
        default="default",
        help="the paper neither centres the targets nor tries a unit-diagonal kernel",
    )
    parser.add_argument(
        "--dtype", choices=["float32", "float64"], default="float64", help="of kernels"
    )
    parser.add_argument("--max-memory", type=str, help="working memory for kernels, such as 4GB")
    shared.add_method_option(parser, "validation")
    parser.add_argument(
        "--uncertainty",
        action="store_true",
        help="add test NLL, calibration error and coverage, for networks and GPs",
    )
    parser.add_argument("--seeds", type=int, default=5, help="trainings of each network")
    parser.add_argument("--epochs", type=int, default=300, help="of each training")
    parser.add_argument(
        "--training",
        type=dict,
        default={},
        help="changes to the networks' recipe, such as '{width: 64, lr: 0.001}'",
    )
    parser.add_argument("--no-report", action="store_true", help="do not write report.html")
    parser.add_argument("--out", type=str, default="results", help="folder for results.csv")
    shared.add_recipe_options(parser)
    return parser


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)

    import torch

    from gnn_limits.experiments.compare import Comparison, Protocol, Result
    from gnn_limits.experiments.models import NETWORKS, model_names

    models = model_names(shared.listed(options.models))
    dtype = getattr(torch, options.dtype)
    plain = {
        key: options[key]
        for key in ("preset", "max_memory", "method", "uncertainty", "seeds", "epochs", "training")
    }
    protocol = Protocol(options=shared.recipe_options(options), dtype=dtype, **plain)
    comparisons = [
        Comparison(*data.load(name, options), models, protocol)
        for name in shared.listed(options.data)
    ]
    prepare_folder(out := Path(options.out))

    results: list[Result] = []
    for comparison in comparisons:
        rows = list(track(comparison, len(models), comparison.name))
        rows.sort(key=lambda row: models.index(row.model))
        results += rows
        task = comparison.task
        print_table(
            f"{comparison.name}: {'accuracy' if task.classes else 'R²'} with {len(task.train):,} "
            f"training, {len(task.val):,} validation and {len(task.test):,} test nodes",
            ["model", "validation", "test", "± std", "seconds", *rows[0].extra],
            (
                [
                    *(
                        r.model,
                        f"{r.val:.3f}",
                        f"{r.test:.3f}",
                        f"{r.std:.3f}" * (r.model in NETWORKS),
                    ),
                    *(f"{r.seconds:.2f}", *(f"{v:.3f}" for v in r.extra.values())),
                ]
                for r in rows
            ),
        )
    header = [*Result._fields[:-1], *results[0].extra]
    write_csv(out / "results.csv", header, ([*r[:-1], *r.extra.values()] for r in results))
    print(f"Wrote {out / 'results.csv'}")
