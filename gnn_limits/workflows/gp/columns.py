"""The columns of the tables that ``gnn-limits gp`` writes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.gp.prediction import Prediction
from gnn_limits.graph.task import Task
from gnn_limits.runtime.files import write_csv
from gnn_limits.schema.schema import Names

Columns = dict[str, Any]  # tensors or arrays, with an entry for each row


def write_columns(path: Path, columns: Columns) -> None:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    write_csv(path, list(columns), rows)


def predicted(prediction: Prediction, class_names: list[str]) -> Columns:
    """A node's class, confidence and probabilities, or its median, deviation and 95% interval."""
    if (probabilities := prediction.probabilities) is None:
        low, high = prediction.interval()
        return by_target(prediction=prediction.median, std=prediction.std, low=low, high=high)
    confidence, label = probabilities.max(1)
    classes = np.array(class_names, object)
    each = {f"probability_{c}": p for c, p in zip(classes, probabilities.T, strict=True)}
    return {"prediction": classes[label.numpy()], "confidence": confidence, **each}


def given(data: Data) -> Columns:
    """Each node's own label, or an empty cell."""
    task = Task.read(data, needs=(), graphs=True)
    if not task.y.is_floating_point():
        return {"given": np.array([*Names.of(data).class_names(task.classes), ""])[task.y.numpy()]}
    columns = by_target(given=data.y)  # in their own type, which prints the digits that were read
    return {name: np.where(y.isnan(), "", y.numpy().astype(str)) for name, y in columns.items()}


def conformal(sets: Tensor | tuple[Tensor, Tensor], class_names: list[str]) -> Columns:
    """The classes in each node's set as a JSON list, and their number. Or the interval's ends."""
    if not isinstance(sets, Tensor):
        return by_target(conformal_low=sets[0], conformal_high=sets[1])
    distinct, which = sets.unique(dim=0, return_inverse=True)
    classes = np.array(class_names, object)
    lists = [json.dumps(classes[row].tolist(), ensure_ascii=False) for row in distinct.numpy()]
    return {"conformal_set": np.array(lists, object)[which.numpy()], "conformal_size": sets.sum(1)}


def by_target(**tables: Tensor) -> Columns:
    """A column for each target of each table. With several targets, the names end in a number."""
    columns: Columns = {}
    for name, table in tables.items():
        targets = table.T if table.ndim > 1 else table[None]
        columns |= {name + f"_{i}" * (len(targets) > 1): t for i, t in enumerate(targets)}
    return columns
