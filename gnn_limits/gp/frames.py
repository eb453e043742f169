"""A model's answers under the user's own names: predictions, suspects and suggestions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from gnn_limits.data.dataset import Dataset
from gnn_limits.likelihoods.naming import Naming
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.schema.schema import Schema

_SHOWN = "given", "prediction", "confidence", "low", "high"  # of a suspect, in this order


def naming(schema: Schema, index: pd.Index) -> Naming:
    """The naming of rows with these ids, under a model with this schema."""
    return Naming(index, schema.noun, schema.class_values, schema.targets)


def named(prediction: Prediction, dataset: Dataset, ids: np.ndarray, index: pd.Index) -> Prediction:
    """The prediction for the examples ``ids``, with their parts of the split and their labels."""
    own, split = naming(dataset.schema, index), dataset.roles.part_names(ids)
    return replace(prediction, naming=replace(own, split=split, given=dataset.y[ids]))


def all_named(prediction: Prediction, dataset: Dataset) -> Prediction:
    """The ``named`` prediction for every example of the data set, under its schema's ids."""
    every = np.arange(len(dataset))
    return named(prediction, dataset, every, dataset.schema.index(every))


def ranked(index: pd.Index) -> pd.DataFrame:
    """The ``rank`` of each of these ids, from 1."""
    return pd.DataFrame({"rank": np.arange(1, len(index) + 1)}, index)


def suspects(prediction: Prediction, only_disagreeing: bool) -> pd.DataFrame:
    """The labels of a ``named`` prediction beside what it suggests, the most doubtful first.

    Each of several targets has rows of its own. The column ``row`` is the place in ``prediction``.
    """
    if not (targets := prediction.likelihood.apart()):
        return _suspects(prediction, only_disagreeing)
    tables = [_suspects(prediction[:, k], only_disagreeing) for k in range(len(targets))]
    for name, table in zip(targets, tables, strict=True):
        table.insert(0, "target", name)
        table["given"] = table["given"].astype(object)  # so that a 1 is not written as 1.0
    every = pd.concat(tables).sort_values("doubt", ascending=False, kind="stable")
    return every[[*every.columns.drop("doubt"), "doubt"]]


def _suspects(prediction: Prediction, only_disagreeing: bool) -> pd.DataFrame:
    likelihood, moments, y = prediction.likelihood, prediction.moments, prediction.naming.given
    assert y is not None
    rows, doubts = likelihood.has_label(y).nonzero()[:, 0], torch.empty(0)
    if only_disagreeing and len(rows):
        rows = rows[likelihood.disagrees(moments[rows], y[rows])]
    if len(rows):
        doubts = likelihood.suspicions(moments[rows], y[rows])
    doubts, order = doubts.sort(descending=True, stable=True)
    table = prediction[rows[order]].to_frame()
    shown = [name for start in _SHOWN for name in table if name.startswith(start)]
    shown += ["probability"] * ("probability" in table)
    table = table[shown].rename(columns=lambda name: name.replace("prediction", "suggested"))
    return table.assign(row=rows[order].numpy(), doubt=doubts.numpy())


def captioned(table: pd.DataFrame, schema: Schema, ids: np.ndarray) -> pd.DataFrame:
    """The table about the examples ``ids``, after the columns of any names that they have."""
    captions = schema.captions_of(ids).set_axis(table.index)
    clashing = {name: f"{name} (in the table)" for name in captions if name in table}
    return pd.concat([captions.rename(columns=clashing), table], axis=1)
