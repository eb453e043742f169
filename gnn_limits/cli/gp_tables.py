"""What ``gnn-limits gp`` prints about a fitted model and its scores."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gnn_limits.cli.output import print_table

if TYPE_CHECKING:
    from gnn_limits.gp.fitted_model import FittedModel
    from gnn_limits.likelihoods.base import Scores
    from gnn_limits.workflows.gp.report import Report

_SOURCES = 5


def print_report(report: Report) -> None:
    """The model, its scores on each part, the last of those beside the baselines, and remarks."""
    scores, unit = report.outcome.evaluation.scores, report.outcome.given.schema.noun
    _print_model(report.outcome.model)
    if scores:
        _print_rows(f"{report.title}, ± standard error", f"{unit}s", scores)
    if by_target := report.outcome.evaluation.scores_by_target:
        _print_rows(
            f"Each target on the {report.outcome.evaluation.most_telling} {unit}s", "", by_target
        )
    if rivals := {name.replace("_", " "): row for name, row in report.baselines.items()}:
        part = rivals.pop("nodes")
        ours = {name: scores[part][name] for name in next(iter(rivals.values()))}
        _print_rows(f"Baselines on the {part} {unit}s", "", {"this GP": ours} | rivals)
    if (sources := report.importances) is not None:
        top = sources[:_SOURCES]
        errors = map("{:z.3f} ± {:.3f}".format, top["importance"], top["error"])
        title = (
            f"The first {len(top)} of {len(sources)} importances"
            if len(top) < len(sources)
            else "Importances"
        )
        print_table(title, ["without", sources.columns.name], zip(top.index, errors, strict=True))
    for remark in (*report.giveaways, *report.remarks):
        print(remark)
    if gain := report.edge_gain:
        edges = f"{report.outcome.given.schema.edge_noun}s"
        print(f"Did the {edges} help? {gain.verdict}. {gain.in_words(edges)}")
    if report.coverage:
        print(report.coverage.words)
    if report.outlook:
        print(report.outlook.words)


def _print_model(model: FittedModel) -> None:
    """The parts of the default prior and their shares, or else all the fitted values."""
    from gnn_limits.priors.offer import learnt_parts, percent

    values, (architecture, kind, _) = model.fitted_values, model.prior
    if parts := learnt_parts(architecture):
        rows = ([part.name, part.reads, percent(part.share)] for part in parts)
        title = f"{model.solver.title} GP with a learnt sum of {kind.upper()}s"
        print_table(title, ["part", "draws on", "share"], rows, words=2)
        print(f"It draws on {model.summary}.")
        if (error := values.get("kernel_error")) is not None:
            print(f"The approximation's kernel_error is {error:.2g}.")
        if window := values.get("window"):
            print(f"Each prediction reads at least {window:,} of the latest labels. See --exact.")
        if (residual := values.get("residual")) is not None:
            print(
                f"The solver's residual is {residual:.2g}, at a tolerance of {values['tolerance']}."
            )
        print()
        return
    name = f"{model.solver.title} GP with the {type(architecture).__name__} {kind.upper()}"
    rows = ([key, _shown(value)] for key, value in values.items())
    method = model.settings.criterion.replace("_", " ")
    print_table(f"{name}, fitted by {method}", ["", "value"], rows)


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(each)}" for name, each in value.items())
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _with_error(score: float, error: float) -> str:
    """Three decimals, unless the target's units make a score very large or very small."""
    form = ",.0f" if abs(score) >= 1000 else ".3g" if 0 < abs(score) < 0.001 else ".3f"
    return f"{score:{form}} ± {error:{form}}"


def _print_rows(title: str, corner: str, rows: dict[str, Scores]) -> None:
    names = dict.fromkeys(name for row in rows.values() for name in row if not name.endswith("_se"))
    cells = (
        [label, *(_with_error(row[n], row[f"{n}_se"]) if n in row else "" for n in names)]
        for label, row in rows.items()
    )
    print_table(title, [corner, *names], cells)
