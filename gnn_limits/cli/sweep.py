"""``gnn-limits sweep``"""

from dataclasses import fields
from pathlib import Path

from gnn_limits.cli import data
from gnn_limits.cli import options as shared
from gnn_limits.cli.output import print_table
from gnn_limits.cluster import scheduler
from gnn_limits.files import ResultFolder, write_csv
from gnn_limits.progress import track

_RESULTS = "runs.csv", "curves.csv", "slopes.csv", "verdicts.csv", "training.png", "widths.png"


def _parser(command: str) -> shared.Parser:
    parser = shared.command_parser(
        command,
        "Train networks of many widths on half the summed squared error, and say whether they are "
        "in the NTK regime. Write lists as [a,b]. Run it again to go on where it stopped, or "
        "with more seeds or widths.",
    )
    data.add_options(parser)
    add = parser.add_argument
    add("--feature-scale", type=float, default=1.0, help="multiply the features by this")
    add(
        "--models",
        type=list[str],
        default=["gcn"],
        help="fcn, gcn, skip-gnn, gat, gat-star, gin, sage, appnp, res-gcn",
    )
    add("--architectures", type=dict[str, dict], default={}, help="your own, as name: class_path")
    add("--adjacencies", type=list[str], help="instead of each model's default")
    add("--widths", type=list[int], default=[64, 256, 1024], help="hidden widths")
    add(
        "--attention-widths",
        type=list[int] | None,
        default=[32, 64, 128],
        help="widths of attention models, which have as many heads as their width",
    )
    add(
        "--learning-rates",
        type=list[float | str],
        default=["auto"],
        help="numbers, or auto for 1 / λ_max of the limit's NTK",
    )
    add("--parameterization", choices=["ntk", "standard"], default="ntk", help="of the networks")
    add("--optimizer", type=str, default="SGD", help="a class in torch.optim")
    add("--seeds", type=int, default=3, help="networks per width")
    add("--steps", type=int, default=200, help="of each training")
    add("--every-n-steps", type=int, default=20, help="between measurements of the drifts")
    add("--out", type=str, default="results/sweep", help="folder for runs, tables and figures")
    shared.add_machine_options(parser)
    shared.add_recipe_options(parser, without="adjacency")
    return parser


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)

    from gnn_limits.description import rebuild_architecture
    from gnn_limits.experiments.sweep import analysis, plots
    from gnn_limits.experiments.sweep.config import SweepConfig
    from gnn_limits.experiments.sweep.runner import Sweep
    from gnn_limits.experiments.sweep.verdicts import Verdict, verdict

    given = {f.name: options[f.name] for f in fields(SweepConfig) if f.name != "options"}
    given["architectures"] = {n: rebuild_architecture(a) for n, a in options.architectures.items()}
    config = SweepConfig(options=shared.recipe_options(options), **given)
    served = {"dataset": options.data, "feature_scale": options.feature_scale}
    results = ResultFolder(out := Path(options.out), _RESULTS, data.input_files(options))
    sweep = Sweep(config, served | data.arguments(options), out, options.device)
    data.tell(sweep.served.data)

    with scheduler(options.scheduler):
        finished = list(track(sweep, len(sweep.keys), "runs"))
    runs, curves = analysis.runs_table(finished), analysis.curves_table(finished)
    slopes = analysis.slopes_table(runs)
    verdicts = [verdict(s.name, runs, slopes, config.optimizer) for s in sweep.series]
    with results.replacing() as folder:
        for name, table in (("runs", runs), ("curves", curves), ("slopes", slopes)):
            cells = table.astype(object).where(table.notna(), None)
            write_csv(folder / f"{name}.csv", list(table), cells.to_numpy())
        write_csv(folder / "verdicts.csv", Verdict._fields, verdicts)
        words = {v.model: v.verdict for v in verdicts}
        plots.training_figure(curves, runs, words).savefig(folder / "training.png")
        plots.width_figure(runs).savefig(folder / "widths.png")

    rows = ([m, q, f"{s:.2f}", f"[{lo:.2f}, {hi:.2f}]"] for m, q, s, lo, hi in slopes.to_numpy())
    print_table("Log-log slopes against width", ["model", "quantity", "slope", "95%"], rows, 2)
    for model, conclusion, reason in verdicts:
        print(f"{model}: {conclusion}. {reason}")
    print(f"\nWrote tables and figures to {out}")
