"""A graph's features that are its target over again, and would give every label away."""

import math

import numpy as np
import pandas as pd
import torch
from scipy.special import gammaln
from torch_geometric.data import Data

from gnn_limits.graph.features import Features
from gnn_limits.runtime.text import key
from gnn_limits.schema.columns import Block, Categorical, Column, Numeric, dense
from gnn_limits.schema.schema import Schema

_CHANCE = 0.01  # that any unrelated column matches the labels, above which none is taken for them
_MANY_LEVELS = 10


def copies_of_the_target(data: Data) -> list[str]:
    """The columns that have a target's name, or its values in any spelling, unit or scale."""
    names, rows = Schema.of(data), np.flatnonzero(data.train_mask)
    targets = set(map(key, names.target_columns))
    columns = names.linkage.own_columns(names.columns)[0] if names.linkage else names.columns
    x, start, found = Features.read(data.x, torch.empty(0)).as_matrix()[rows], 0, []
    labels = data.y[rows].reshape(len(rows), -1).T.numpy()
    for column in columns:
        values, start = _values(column, x[:, start : start + column.width]), start + column.width
        has_the_classes = names.classes and set(names.classes) <= set(getattr(column, "levels", ()))
        chance = 1.0 if has_the_classes else _CHANCE / len(columns)
        if key(column.name) in targets or any(_matches(values, y, chance) for y in labels):
            found.append(column.name)
    return found


def _values(column: Column, block: Block) -> np.ndarray:
    """A number for each row, which tells the values of a numeric or a categorical column apart."""
    if column.width and isinstance(column, Numeric):
        return dense(block)[:, 0]
    if isinstance(column, Categorical):
        return column.decode(block).codes
    return np.zeros(block.shape[0])


def _matches(values: np.ndarray, y: np.ndarray, chance: float) -> bool:
    """Whether the values group the rows as the labels do, or put many labels in their order.

    It is never so if shuffled labels would fall into the same order with more than this ``chance``.
    """
    values, y = values[~np.isnan(y)], y[~np.isnan(y)]
    _, counts = np.unique_counts(y)
    log_orders = gammaln(len(y) + 1) - gammaln(counts + 1).sum()
    if len(counts) < 2 or log_orders < -math.log(chance):
        return False
    groups_alike = np.array_equal(pd.factorize(values)[0], pd.factorize(y)[0])
    if groups_alike and 2 * len(counts) <= len(y):
        return True
    steps = np.sign(np.diff(values[np.argsort(y, kind="stable")]))
    is_in_order = abs(steps.sum()) == abs(steps).sum() > len(counts) / 2  # float32 may merge a few
    return bool(is_in_order and len(counts) >= _MANY_LEVELS)
