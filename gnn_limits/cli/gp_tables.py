"""What ``gnn-limits gp`` prints about a fitted model and its scores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gnn_limits.cli.output import print_table

if TYPE_CHECKING:
    from gnn_limits.gp.model import NodeGP
    from gnn_limits.workflows.gp.evaluation import Scores


def print_model(gp: NodeGP) -> None:
    """The parts of the default prior and their shares, or else all the fitted values."""
    from gnn_limits.gp.prior.learning import learnt_parts, percent

    values = gp.fitted_values
    inference = "Nyström" if "inducing" in values else "Exact"
    if parts := learnt_parts(gp.architecture):
        rows = ([part.name, part.reads, percent(part.share)] for part in parts)
        title = f"{inference} GP with a learnt sum of {gp.kind.upper()}s"
        print_table(title, ["part", "draws on", "share"], rows, words=2)
        print(f"It draws on {gp.summary}.")
        if (error := values.get("kernel_error")) is not None:
            print(f"The approximation's kernel_error is {error:.2g}.")
        print()
        return
    name = f"{inference} GP with the {type(gp.architecture).__name__} {gp.kind.upper()}"
    rows = ([key, _shown(value)] for key, value in values.items())
    print_table(f"{name}, fitted by {gp.method.replace('_', ' ')}", ["", "value"], rows)


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(each)}" for name, each in value.items())
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def print_scores(
    title: str, scores: dict[str, Scores], baselines: dict[str, Any], unit: str
) -> None:
    """The scores on each part of the split, and then those of the last beside the baselines."""
    if scores:
        _print_rows(f"{title}, ± standard error", f"{unit}s", scores)
    if not baselines:
        return
    rivals = {name.replace("_", " "): row for name, row in baselines.items() if name != "nodes"}
    shared = next(iter(rivals.values()))
    ours = {name: scores[baselines["nodes"]][name] for name in shared}
    _print_rows(f"Baselines on the {baselines['nodes']} {unit}s", "", {"this GP": ours} | rivals)


def _print_rows(title: str, corner: str, rows: dict[str, Scores]) -> None:
    names = dict.fromkeys(name for row in rows.values() for name in row if not name.endswith("_se"))
    cells = (
        [label, *(f"{row[n]:.3f} ± {row[f'{n}_se']:.3f}" if n in row else "" for n in names)]
        for label, row in rows.items()
    )
    print_table(title, [corner, *names], cells)
