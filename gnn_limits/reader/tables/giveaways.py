"""Columns from which the target can be read off, as a race's result can from the points."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy

from gnn_limits.data.splits import sample
from gnn_limits.reader.infer.targets import Labels
from gnn_limits.reader.numbers import Numbers, gaps
from gnn_limits.runtime.text import listing

_SAMPLE, _FEWEST = 5000, 30  # labelled rows
_EXPLAINED = 0.98  # share of the variance of the target's ranks, or of its classes
_LEAST_FILLED = 0.25  # share of the labelled rows


def giveaways(
    numbers: Numbers, columns: Iterable[int], labels: Labels, train: np.ndarray
) -> list[str]:
    """A sentence on the columns that nearly decide a target of the ``train`` rows, if any do."""
    table, rows = numbers.table, sample(train, _SAMPLE)
    targets, found = labels.y.numpy().reshape(len(table), -1)[rows].T, []
    for column in columns:
        if pa.types.is_nested(table.columns[column].type) or len(rows) < _FEWEST:
            continue
        cells = table.text(column).take(rows)
        values, codes = numbers.parse(column).values[rows], cells.dictionary_encode().indices
        codes = np.where(gaps(cells), np.nan, codes.to_numpy())
        if any(_decides(values, codes, y, bool(labels.classes)) for y in targets):
            found.append(table.label(column))
    if not found:
        return []
    verb, pronoun = ("give", "them") if len(found) > 1 else ("gives", "it")
    return [
        f"{listing(found)} {verb} {labels.name} away. Unless you will know {pronoun} when you "
        f"predict, leave {pronoun} out with --ignore, or name the columns to use with --columns."
    ]


def _decides(values: np.ndarray, codes: np.ndarray, y: np.ndarray, are_classes: bool) -> bool:
    """Whether the target follows a column's order, or is the same wherever the column is."""
    least = max(_LEAST_FILLED * len(y), _FEWEST)
    both = pd.DataFrame({"value": values, "y": y}).dropna()
    has_order = len(both) >= least and (both.nunique() > 1).all()
    if has_order and scipy.stats.spearmanr(both["value"], both["y"]).statistic ** 2 > _EXPLAINED:
        return True
    both = pd.DataFrame({"code": codes, "y": y}).dropna()
    both = both[both.duplicated("code", keep=False)]  # a value that one row has tells nothing
    groups = both["code"].nunique()
    if len(both) < least or both["y"].nunique() < 2 or 4 * groups > len(both):
        return False
    table = pd.get_dummies(both["y"], dtype=float) if are_classes else both[["y"]].rank()
    within = (table - table.groupby(both["code"]).transform("mean")).pow(2).sum().sum()
    return bool(within / (len(both) - groups) < (1 - _EXPLAINED) * table.var().sum())
