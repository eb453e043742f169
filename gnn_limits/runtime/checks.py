"""Checks of plain arguments, shared so that the same mistake always reads the same."""

import difflib
import math
from collections.abc import Collection
from numbers import Integral, Real

MOST_LAYERS = 1000
_MOST_SUGGESTIONS = 1000


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    """Refuse a name that is not one of ``choices``, and suggest the nearest."""
    if isinstance(value, str) and value in choices:
        return
    nearest = difflib.get_close_matches(str(value), list(choices), n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    raise ValueError(f"Unknown {what} {value!r}. {hint}Choose from: {', '.join(choices)}.")


def check_count(what: str, value: object, minimum: int = 1) -> None:
    """Refuse anything but a whole number of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{what} must be a whole number of at least {minimum}, not {value!r}.")


def check_depth(what: str, value: int) -> None:
    """Refuse anything but a count of layers or hops up to ``MOST_LAYERS``."""
    check_count(what, value)
    if value > MOST_LAYERS:
        raise ValueError(f"{what} is {value:,}, and the limit is {MOST_LAYERS:,}. Lower it.")


def check_batch(what: str, count: int) -> None:
    """Refuse a number of suggestions below 1 or above the limit."""
    check_count(what, count)
    if count > _MOST_SUGGESTIONS:
        raise ValueError(
            f"At most {_MOST_SUGGESTIONS:,} nodes are suggested at once, not {count:,}. Label "
            "those, and ask again."
        )


def check_number(what: str, value: object, *, positive: bool = False) -> None:
    """Refuse anything but a finite, non-negative number, which may be a 0-d tensor."""
    number = value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value
    if (
        not isinstance(number, Real)
        or not 0 <= float(number) < math.inf
        or (positive and not number)
    ):
        bound = "above 0" if positive else "of at least 0"
        raise ValueError(f"{what} must be a finite number {bound}, not {value!r}.")


def check_level(what: str, level: object, usual: float = 0.95) -> None:
    """Refuse anything but a probability strictly between 0 and 1."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"{what} must lie between 0 and 1, such as {usual}, not {level!r}.")


def check_format(what: str, found: object, newest: int) -> None:
    """Refuse a stored file that this release did not, or could not, write."""
    if not isinstance(found, int) or found < 1:
        raise ValueError(f"This is no gnn_limits {what}: it has no format version. Check the path.")
    if found > newest:
        raise ValueError(
            f"This {what} has format {found}, and this release reads up to {newest}. "
            "Upgrade gnn_limits."
        )
