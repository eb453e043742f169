"""``gnn-limits gp``"""

from pathlib import Path

from gnn_limits.checks import check_choice
from gnn_limits.cli import options as shared
from gnn_limits.cli.output import print_table, status
from gnn_limits.files import prepare_folder, write_json


def _parser(command: str) -> shared.Parser:
    parser = shared.command_parser(command, "Fit a GP, and predict every node with uncertainty.")
    shared.add_data_options(parser)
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

    import numpy as np

    from gnn_limits.experiments.gp_report import draw_calibration, write_predictions
    from gnn_limits.experiments.models import KERNELS
    from gnn_limits.gp.model import NodeGP
    from gnn_limits.graph.splits import PARTS, Task

    check_choice("model", options.model, KERNELS)
    if options.load and shared.recipe_options(options):
        raise ValueError("A loaded model has its own architecture. Leave those options out.")
    data = shared.load_data(options.data, options)
    task, model = Task.read(data, needs=()), KERNELS[options.model]
    if options.load:
        gp = NodeGP.load(options.load, data, max_memory=options.max_memory)
    else:
        architecture = model.architecture(task.classes, shared.recipe_options(options))
        gp = NodeGP(architecture, model.kind, method=options.method, max_memory=options.max_memory)
    prepare_folder(out := Path(options.out))
    if not options.load:
        with status(f"Fitting on {len(task.train):,} nodes"):
            gp.fit(data)
    with status(f"Predicting {len(task.y):,} nodes"):
        prediction = gp.predict()

    split = np.full(len(task.y), "", dtype=object)
    for part in PARTS:
        split[getattr(task, part)] = part
    trained = gp.training_nodes.numpy()
    split[split == "train"], split[trained] = "", "train"  # a loaded model has its own
    scored = {"leave_one_out": (gp.leave_one_out(), task.y[trained])}
    for part in PARTS[1:]:
        if len(nodes := np.flatnonzero(split == part)) > 1:
            scored[part] = prediction[nodes], task.y[nodes]
    scores = {part: p.scores(y) for part, (p, y) in scored.items()}

    gp.save(out / "model.npz")
    write_predictions(out / "predictions.csv", prediction, split.tolist())
    write_json(out / "metrics.json", {"dataset": options.data, "fitted": gp.fitted_values} | scores)
    last = list(scored)[-1]
    draw_calibration(out / "calibration.png", *scored[last], f"{options.data}, {last} nodes")

    values = (
        [k, f"{v:.4g}" if isinstance(v, float) else str(v)] for k, v in gp.fitted_values.items()
    )
    name = f"{type(gp.architecture).__name__} {gp.kind.upper()}"
    print_table(
        f"Exact GP with the {name}, fitted by {gp.method.replace('_', ' ')}", ["", "value"], values
    )
    rows = ([part, *(f"{v:.3f}" for v in row.values())] for part, row in scores.items())
    print_table(options.data, ["nodes", *scores[last]], rows)
    print(f"Wrote predictions.csv, metrics.json, calibration.png and model.npz to {out}")
