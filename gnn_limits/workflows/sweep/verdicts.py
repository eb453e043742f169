"""Whether a sweep shows the NTK regime: by how the drifts fall, and by how small they get."""

from typing import NamedTuple

import pandas as pd

from gnn_limits.training.optimizers import is_descent
from gnn_limits.workflows.sweep.analysis import EDGE, LEAST_WIDTHS

FALLING = -0.25  # halfway between the theory's slope of -1/2 or steeper, and no fall at all
SMALL = 0.1
_ROUNDING = 1e-5  # a drift that float32 cannot tell from none
_DRIFTS = ["weight_drift", "ntk_drift"]
_IN, _OUT, _UNCLEAR = "in the NTK regime", "not in the NTK regime", "too few widths to tell"


class Verdict(NamedTuple):
    model: str
    verdict: str
    reason: str


def verdict(
    model: str, runs: pd.DataFrame, slopes: pd.DataFrame, optimizer: str, loss: str = "half_sse"
) -> Verdict:
    """The conclusion for one model, with the figures that it rests on."""
    runs, slopes = runs[runs["model"] == model], slopes[slopes["model"] == model]
    can_diverge = is_descent(optimizer) and loss == "half_sse"  # cross-entropy flattens out
    conclusion, reason = _concluded(runs, slopes.set_index("quantity"), can_diverge)
    reason += _at_the_edge(runs)
    if diverged := int((runs["status"] == "diverged").sum()):
        reason += f" {diverged} of {len(runs)} runs diverged."
    if not is_descent(optimizer):
        reason += f" The theory is for gradient descent, and does not predict {optimizer}'s course."
    return Verdict(model, conclusion, reason)


def _at_the_edge(runs: pd.DataFrame) -> str:
    """A sentence on the widest networks that started below the edge of stability and passed it."""
    passed = runs[(runs["edge_step"] > 0) & (runs["status"] == "finished")]
    if passed.empty:
        return ""
    widths = sorted(passed["width"].unique())
    widest = passed[passed["width"] == widths[-1]]
    oscillates = ", and the loss oscillates" if (widest["loss_rises"] > 1).any() else ""
    narrower = ", ".join(f"{width:,}" for width in widths[:-1])
    return (
        f" At width {widths[-1]:,}, lr · λ_max passes {EDGE:g} by step "
        f"{widest['edge_step'].min():,.0f}{oscillates}: training is at the edge of stability."
    ) + f" It is at width {narrower} too." * bool(narrower)


def _concluded(runs: pd.DataFrame, slopes: pd.DataFrame, can_diverge: bool) -> tuple[str, str]:
    width = int(runs["width"].max())
    widest = runs[runs["width"] == width]
    if can_diverge and (sharpness := widest["lr_times_lambda_max"].mean()) > EDGE:
        limit = 2 * widest["lr"].mean() / sharpness
        return "step above the stability limit", (
            f"lr · λ_max is {sharpness:.3g}, above 2, so descent under a fixed NTK diverges. "
            f"Use a learning rate below {limit:.3g}."
        )
    if (widest["status"] == "diverged").any():
        return _OUT, "Training diverged at the largest width. Try a smaller learning rate."

    sizes = widest[[*_DRIFTS, "loss_distance"]].mean().dropna()
    at_widest = _sizes_in_words(sizes, width)
    if (runs["ntk_drift"] < _ROUNDING).all():
        return _IN, f"The NTK does not move at any width. {at_widest}"
    if not set(_DRIFTS) <= set(slopes.index):
        return _UNCLEAR, f"{at_widest} Slopes need drift at {LEAST_WIDTHS} widths or more."

    drifts = slopes.loc[_DRIFTS]
    figures = f"{at_widest} " + " and ".join(
        f"{row.Index} goes as width^{row.slope:.2f} [{row.low:.2f}, {row.high:.2f}]"
        for row in drifts.itertuples()
    )
    if (drifts["low"] > FALLING).any():
        return _OUT, f"{figures}: not both fall as fast as width^{FALLING}."
    if not (drifts["high"] < FALLING).all():
        return _UNCLEAR, f"{figures}: add widths or seeds to clear {FALLING}."
    if (sizes <= SMALL).all():
        return _IN, f"{figures}: both fall faster than width^{FALLING}, and are small."
    # The loss strays because the NTK moves, so it is taken to fall as that does.
    falls = drifts["slope"].reindex(sizes.index, fill_value=drifts["slope"]["ntk_drift"])
    needed = width * ((sizes / SMALL) ** (-1 / falls)).max()
    return "approaching the NTK regime", (
        f"{figures}: at those rates, all would be within {SMALL:.0%} from about width "
        f"{float(f'{needed:.2g}'):,.0f}."
    )


def _sizes_in_words(sizes: pd.Series, width: int) -> str:
    words = (
        f"At width {width:,} the weights move by {_percent(sizes['weight_drift'])} and the NTK by "
        f"{_percent(sizes['ntk_drift'])}."
    )
    if "loss_distance" in sizes:
        share = _percent(sizes["loss_distance"])
        words += f" The loss is up to {share} of its start from the predicted one."
    return words


def _percent(share: float) -> str:
    return f"{share:,.0%}" if share >= 1 else f"{100 * share:.3g}%"
