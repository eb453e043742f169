"""``gnn-limits sweep``"""

from collections import Counter
from dataclasses import fields
from pathlib import Path
from typing import Any

from gnn_limits.cli import data
from gnn_limits.cli import options as shared
from gnn_limits.cli.output import print_table
from gnn_limits.runtime.cluster import scheduler
from gnn_limits.runtime.results import ResultFolder


def _parser(command: str) -> shared.Parser:
    parser = shared.command_parser(
        command,
        "Train networks of many widths, and say whether they are in the NTK regime. Write lists as "
        "[a,b]. Run it again to go on where it stopped, or with more seeds or widths.",
    )
    data.add_options(parser)
    add = parser.add_argument
    add("--feature-scale", type=float, default=1.0, help="multiply the features by this")
    add(
        "--models",
        type=list[str],
        default=["gcn"],
        help="fcn, gcn, skip-gnn, gat, gat-star, gin, sage, appnp, res-gcn; or FILE.py:NAME, which "
        "builds your own model from the width or from (features, width, outputs)",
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
        help="numbers, or auto for half the largest stable one",
    )
    add(
        "--parameterization",
        type=str | list[str],
        default="ntk",
        help="ntk, standard or mup, or a list to set them side by side",
    )
    add(
        "--loss",
        choices=["half_sse", "cross_entropy"],
        default="half_sse",
        help="half the summed squared error, or the mean cross-entropy",
    )
    add("--optimizer", type=str, default="SGD", help="a class in torch.optim")
    add("--seeds", type=int | list[int], default=3, help="networks per width, or their seeds")
    add("--steps", type=int, default=200, help="of each training")
    add("--every-n-steps", type=int, default=20, help="between measurements of the drifts")
    add("--out", type=str, default="results/sweep", help="folder for runs, tables and figures")
    shared.add_machine_options(parser)
    shared.add_recipe_options(parser, without="adjacency")
    return parser


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)
    data.check(options)

    from gnn_limits.models.description import rebuild_architecture
    from gnn_limits.workflows.sweep.config import SweepConfig
    from gnn_limits.workflows.sweep.factories import imported
    from gnn_limits.workflows.sweep.result import FILES, SweepResult
    from gnn_limits.workflows.sweep.runner import Sweep

    given: dict[str, Any] = {
        field.name: options.get(field.name) for field in fields(SweepConfig)
    } | {
        "models": [name for name in options.models if ":" not in name],
        "architectures": {n: rebuild_architecture(a) for n, a in options.architectures.items()},
        "factories": {name: imported(place) for name, place in _own_models(options.models).items()},
        "options": shared.recipe_options(options),
    }
    config = SweepConfig(**given)
    served = {"dataset": options.data, "feature_scale": options.feature_scale}
    results = ResultFolder(out := Path(options.out), FILES, data.input_files(options))
    sweep = Sweep(config, served | data.arguments(options), results, options.device)
    data.tell(sweep.served.data)

    with scheduler(options.scheduler):
        result = SweepResult.of(sweep)
    with results.replacing() as folder:
        result.write(folder)

    slopes = result.slopes.to_numpy()
    rows = ([m, q, f"{s:.2f}", f"[{lo:.2f}, {hi:.2f}]"] for m, q, s, lo, hi in slopes)
    if len(slopes):
        print_table("Log-log slopes against width", ["model", "quantity", "slope", "95%"], rows, 2)
    print(result)
    print(f"\nWrote tables and figures to {out}")


def _own_models(models: list[str]) -> dict[str, str]:
    """Map each ``NAME`` to its ``FILE.py:NAME``. Where two share a name, the key is in full."""
    names = {place: place.rpartition(":")[2] for place in models if ":" in place}
    counts = Counter(names.values())
    return {name if counts[name] == 1 else place: place for place, name in names.items()}
