"""From a graph to scores and predictions: with a GP that is fitted now, or with a saved one."""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from gnn_limits.gp.model import NodeGP
from gnn_limits.gp.model_file import WITH_GRAPH
from gnn_limits.gp.prediction import Prediction
from gnn_limits.graph.roles import Roles
from gnn_limits.runtime.progress import status
from gnn_limits.schema.matching import matched_to
from gnn_limits.schema.schema import Names
from gnn_limits.workflows.gp import reuse
from gnn_limits.workflows.gp.evaluation import Evaluation
from gnn_limits.workflows.gp.out_of_sample import out_of_sample

_LAST_IN_SAMPLE = 3  # up to this format, a training node's row read its own label too


class Outcome(NamedTuple):
    """All that ``gnn-limits gp`` reports.

    Attributes:
        given: The graph with the labels that the user gave.
        scored: The same under the split of ``evaluation``.
        prediction: That of every node, without its own label.
        remarks: Sentences on which labels were used.
        is_updated: Whether a loaded model has taken in anything new.
        is_own_graph: Whether this is the graph that the model was fitted on, perhaps grown.
        as_stored: For an old format, the predictions that its release wrote.
        notes: For each graph of a set, what to know of its prediction.
    """

    title: str
    gp: NodeGP
    given: Data
    scored: Data
    evaluation: Evaluation
    prediction: Prediction
    remarks: Sequence[str] = ()
    is_updated: bool = False
    loaded_from: Path | None = None
    is_own_graph: bool = True
    as_stored: Prediction | None = None
    notes: Sequence[str] = ()


def fitted(title: str, gp: NodeGP, data: Data) -> Outcome:
    """Fit and score ``gp``. If the split was drawn for that alone, it then takes in every label."""
    with status(f"Fitting on {int(data.train_mask.sum()):,} {gp._unit}s"):
        gp.fit(data)
    if not getattr(data, "split_is_ours", False):
        prediction = _every_node(gp, data)
        evaluation = Evaluation.of(data, prediction.__getitem__)
        return Outcome(title, gp, data, data, evaluation, prediction, _on_unused_labels(data))

    with status("Scoring it on the held-out labels"):
        evaluation = Evaluation.of(data, partial(out_of_sample, gp))
    whole = copy.copy(data)
    whole.train_mask = data.train_mask | data.val_mask | data.test_mask
    with status(f"Taking in all {int(whole.train_mask.sum()):,} labels"):
        gp._take_in(whole)
    remark = (
        f"The predictions and the saved model use all {len(gp.training_nodes):,} labels. "
        f"A labelled {gp._unit} is predicted from the others."
    )
    return Outcome(title, gp, data, data, evaluation, _every_node(gp, data), [remark])


def reused(title: str, gp: NodeGP, data: Data, is_same: bool | None, number: int) -> Outcome:
    """Apply a model of the format ``number`` to its own graph, perhaps grown, or to another."""
    data = matched_to(gp.names, data)
    if not (reuse.is_its_own_graph(gp, data) if is_same is None else is_same):
        return _on_another_graph(title, gp, data)

    scored, only_stored = reuse.under_the_models_split(gp, data)
    news = gp._take_in(scored)
    prediction = _every_node(gp, data)
    evaluation = Evaluation.of(scored, prediction.__getitem__)
    as_stored = gp.predict(variance=not gp.class_names) if number <= _LAST_IN_SAMPLE else None

    remarks = ([news] if news else []) + _on_unused_labels(scored)
    if only_stored:
        remarks.append(f"The model keeps {only_stored:,} labels that the table no longer has.")
    was_asked_for = not getattr(data, "split_is_ours", False)
    if was_asked_for and not torch.equal(data.test_mask, scored.test_mask):
        remarks.append(
            f"The model's {gp._unit}s keep their parts of its split. Fit again for another."
        )
    if (scored.train_mask & (scored.val_mask | scored.test_mask)).any():
        remarks.append("The model holds the scored labels, so each is predicted from the others.")
    if number < WITH_GRAPH and gp.names.has_ids and not gp.names.split:
        remarks.append("An earlier release's model cannot tell new labels. Fit again to use any.")
    return Outcome(
        title, gp, data, scored, evaluation, prediction, remarks, bool(news), as_stored=as_stored
    )


def _on_another_graph(title: str, gp: NodeGP, data: Data) -> Outcome:
    with status(f"Predicting {len(Names.of(data).nodes):,} {gp._unit}s"):
        prediction = gp.predict(data=data, variance=not gp.class_names)
    scored = reuse.all_tested(data)
    whole = "set" if gp._unit == "graph" else "graph"
    remark = (
        f"This is another {whole} than the model's. It is predicted from the model's "
        f"{len(gp.training_nodes):,} labels, and its own labels serve only for the scores. The "
        f"uncertainties do not allow for how the two {whole}s differ."
    )
    evaluation = Evaluation.of(scored, prediction.__getitem__)
    return Outcome(title, gp, data, scored, evaluation, prediction, [remark], is_own_graph=False)


def _on_unused_labels(data: Data) -> list[str]:
    """A remark, if the split of a user's table leaves out any labelled nodes."""
    roles = Roles.of(data)
    unused = int((roles.labelled & ~(roles.train | roles.val | roles.test)).sum())
    if not (unused and roles.names.split):
        return []
    return [
        f"{unused:,} labels have no part in the split, so the model does not use them. To change "
        f"that, mark them as train in {roles.names.split}."
    ]


def _every_node(gp: NodeGP, data: Data) -> Prediction:
    with status(f"Predicting {len(Names.of(data).nodes):,} {gp._unit}s"):
        return out_of_sample(gp, np.arange(len(Names.of(data).nodes)))
