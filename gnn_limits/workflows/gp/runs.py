"""From a data set to scores and predictions: with a GP that is fitted now, or with a saved one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gnn_limits.data.changes import Changes, Identity
from gnn_limits.data.dataset import Dataset
from gnn_limits.gp import fitting
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.settings import Settings
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.runtime.progress import say, status
from gnn_limits.workflows.gp.evaluation import Evaluation
from gnn_limits.workflows.gp.forecast import foresee

_FEW = 10  # training labels


class Outcome(NamedTuple):
    """A model, with its predictions and its scores on a data set.

    Attributes:
        given: The data set with the labels that the user gave.
        prediction: The prediction for every example, without its own label.
        remarks: Sentences on which labels were used.
        is_updated: Whether a loaded model has taken in anything new.
        is_own_graph: Whether this is the graph that the model was fitted on, perhaps grown.
    """

    model: FittedModel
    given: Dataset
    evaluation: Evaluation
    prediction: Prediction
    remarks: Sequence[str] = ()
    is_updated: bool = False
    is_own_graph: bool = True


def fitted(settings: Settings, dataset: Dataset, split_is_ours: bool) -> Outcome:
    """Fit a GP and score it. If the split was drawn for that alone, then take in every label."""
    unit, train = dataset.schema.noun, dataset.roles.train
    if len(train) < _FEW:
        say(f"With {len(train)} training {unit}s, the uncertainties are themselves uncertain.")
    with status(f"Fitting on {len(train):,} {unit}s"):
        model = fitting.fit(
            settings, dataset, split_is_ours, partial(foresee, dataset, split_is_ours)
        )
    if dataset.times is not None:
        model = fitting.with_every_label(model, dataset)
    if dataset.times is not None or not split_is_ours:
        prediction = _every_example(model)
        evaluation = Evaluation.of(dataset, prediction.__getitem__, model, keeps_test=True)
        return Outcome(model, dataset, evaluation, prediction, _on_unused_labels(dataset))

    with status("Scoring it on the held-out labels"):
        evaluation = Evaluation.of(dataset, model.out_of_sample, model)
    every = dataset.roles.in_split
    with status(f"Taking in all {len(every):,} labels"):
        model = fitting.with_every_label(model, dataset)
    remark = (
        f"The predictions and the saved model use all {len(every):,} labels. "
        f"A labelled {unit} is predicted from the others."
    )
    return Outcome(model, dataset, evaluation, _every_example(model), [remark])


def reused(
    model: FittedModel, dataset: Dataset, split_is_ours: bool, is_same: bool | None
) -> Outcome:
    """Apply a saved model to its own graph, perhaps grown, or to another.

    ``is_same`` says which of the two it is, if the user knows.
    """
    with status("Comparing the data with the model's"):
        foresee(dataset, False, model.solver, 0.0)
    if not (_is_its_own_graph(model, dataset) if is_same is None else is_same):
        return _on_another_graph(model, dataset)

    scored = _under_the_models_split(model, dataset)
    model, news = fitting.updated(model, scored)
    prediction, roles = _every_example(model), scored.roles
    remarks = ([news] if news else []) + _on_unused_labels(scored)
    if only_stored := int(roles.labelled.sum() - dataset.roles.labelled.sum()):
        remarks.append(f"The model keeps {only_stored:,} labels that the table no longer has.")
    if not split_is_ours and not np.array_equal(dataset.roles.test, roles.test):
        unit = dataset.schema.noun
        remarks.append(f"The model's {unit}s keep their parts of its split. Fit again for another.")
    if dataset.times is None and np.isin(roles.train, np.union1d(roles.val, roles.test)).any():
        remarks.append("The model holds the scored labels, so each is predicted from the others.")
    evaluation = Evaluation.of(scored, prediction.__getitem__, model, not split_is_ours)
    return Outcome(model, dataset, evaluation, prediction, remarks, is_updated=bool(news))


def _is_its_own_graph(model: FittedModel, dataset: Dataset) -> bool:
    """Whether ``dataset`` is the model's, perhaps grown. If that is unclear, an error asks."""
    changes = Changes.between(model.dataset, dataset)
    if changes.is_same or dataset.examples.links is None:  # a known graph gets a note instead
        return bool(changes.is_same)
    if model.schema.has_row_numbers and 2 * changes.shared < len(dataset):  # some equal by chance
        return False
    is_trained = model.dataset.roles.masks()["train"]
    sources = Identity.of(model.dataset).sources(Identity.of(dataset), is_trained)
    if ((sources >= 0) & (sources != dataset.schema.places_in(model.schema))).any():
        raise ValueError(
            "These nodes have the features of the model's own, under other ids, as when a "
            "spreadsheet turns 007 into 7. Restore the ids. If they are other nodes, pass "
            "--graph other."
        )
    if changes.is_same is None:
        raise ValueError(
            f"This may or may not be the graph that the model was fitted on. It has "
            f"{changes.shared:,} of the model's {len(changes.places):,} nodes, {changes.changed:,} "
            f"of them with other features, and {changes.kept_edges:,} of the "
            f"{changes.kept_edges + changes.cut_edges:,} edges between them. Pass --graph same if "
            "an id means the same node as before, or else --graph other."
        )
    return False


def _under_the_models_split(model: FittedModel, dataset: Dataset) -> Dataset:
    """The data set with the model's split, and with any labels that only the model still has.

    An example keeps its part, and a newly labelled one trains. Only a split that the table itself
    states can put one in another part, and none can take a label away from the model.
    """
    places = model.schema.places_in(dataset.schema)[model.solver.train]
    y, stored = dataset.y.clone(), model.training_labels[places >= 0].to(dataset.y)
    given = y[places := places[places >= 0]]
    is_gap = given.isnan() if y.is_floating_point() else given < 0  # in each of several targets
    y[places] = stored.view_as(given).where(is_gap, given)
    dataset = replace(dataset, y=y, likelihood=dataset.likelihood.covering(y))
    labelled = dataset.likelihood.has_label(y).numpy()
    before = model.dataset.roles.carried(dataset.schema.places_in(model.schema))
    if not dataset.schema.split:
        return replace(dataset, roles=before.continued(labelled, "train"))
    earlier, stated = before.masks(), dataset.roles.masks()
    masks = {part: np.where(earlier["train"], earlier[part], stated[part]) for part in stated}
    return replace(dataset, roles=before.of_masks(masks | {"labelled": labelled}))


def _on_another_graph(model: FittedModel, dataset: Dataset) -> Outcome:
    """The outcome on a graph that the model has not seen, all of whose labels are tested."""
    ids, whole = np.arange(len(dataset)), dataset.examples.whole
    with status(f"Predicting {len(ids):,} {dataset.schema.noun}s"):
        prediction = model.predict(ids, dataset.likelihood.needs_variance, other=dataset)
    scored = dataset.with_roles(train=ids[:0], val=ids[:0], test=ids[dataset.roles.labelled])
    remark = (
        f"This is another {whole} than the model's. It is predicted from the model's "
        f"{len(model.solver.train):,} labels, and its own labels serve only for the scores. The "
        f"uncertainties cannot allow for every way in which the two {whole}s differ."
    )
    evaluation = Evaluation.of(scored, prediction.__getitem__)
    return Outcome(model, dataset, evaluation, prediction, [remark], is_own_graph=False)


def _on_unused_labels(dataset: Dataset) -> list[str]:
    """A remark, if the split of a user's table leaves out any labels."""
    unused = len(np.setdiff1d(np.flatnonzero(dataset.roles.labelled), dataset.roles.in_split))
    if not (unused and dataset.schema.split):
        return []
    return [
        f"{unused:,} labels have no part in the split, so the model does not use them. To change "
        f"that, mark them as train in {dataset.schema.split}."
    ]


def _every_example(model: FittedModel) -> Prediction:
    with status(f"Predicting {len(model.dataset):,} {model.schema.noun}s"):
        return model.out_of_sample(np.arange(len(model.dataset)))
