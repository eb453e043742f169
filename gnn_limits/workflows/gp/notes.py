"""What ``gnn-limits gp`` has to tell of how it fitted and scored, and of single graphs."""

import numpy as np

from gnn_limits.data.examples import unseen_in_words, unseen_notes
from gnn_limits.reader.sets.members import LeftOut
from gnn_limits.workflows.gp.runs import Outcome


def on_the_fit(outcome: Outcome) -> list[str]:
    """Remarks on the target's scale, times, a second stage, and on amended and hidden labels."""
    dataset, evaluation, remarks = outcome.model.dataset, outcome.evaluation, []
    unit, train = dataset.schema.noun, outcome.model.solver.train
    if scale := dataset.likelihood.scale_words:
        remarks.append(f"The target is modelled {scale}.")
    if dataset.times is not None:
        remarks.append(
            f"Each {unit} is predicted from the labels that are strictly earlier in "
            f"{dataset.schema.time}, those of the test part too. No test label tuned the model. "
            "The constant guess and boosting are at a disadvantage, as they read no scored label."
        )
    if stage := outcome.model.stage:
        remarks.append(
            "A second stage, which reads the predictions at each node's neighbours, did better on "
            f"held-out labels. It has a share of {max(stage.values.shares):.0%} in the predictions."
        )
    if dataset.amended is not None:
        is_moved = (
            ((dataset.amended[train] - dataset.y[train]).abs() > 0).reshape(len(train), -1).any(1)
        )
        remarks.append(
            f"Labels so far off that the fit takes them as less extreme: {int(is_moved.sum()):,}. "
            "The scores take them as given. See suspects.csv."
        )
    if not (folds := evaluation.folds.get(evaluation.most_telling or "")):
        return remarks
    if not np.isnan(folds.support).all():
        remarks.append(
            f"The unlabelled {unit}s lie further from labels than the labelled ones do. So each "
            f"scored {unit} is predicted without its nearest labels, to be as hard as they are."
        )
    elif dataset.groups is None:
        remarks.append(
            f"Some labelled {unit}s look like copies. Each is scored without its copies' labels."
        )
    return remarks


def notes_and_remarks(outcome: Outcome, left_out: LeftOut | None) -> tuple[list[str], list[str]]:
    """A note for each example, and a remark on each kind of note. Nodes get neither."""
    model, given, remarks = outcome.model, outcome.given, []
    unseen = model.unseen(np.arange(len(given)), None if outcome.is_own_graph else given)
    if not (notes := unseen_notes(unseen, noun := given.schema.noun)):
        return [], []
    if remark := unseen_in_words(unseen, noun):
        remarks.append(f"{remark} See the column note.")
    hashes = given.examples.hashes
    trained = model.dataset.examples.hashes[model.solver.train]
    if not outcome.is_own_graph and (repeats := np.isin(hashes, trained)).any():
        known = f"the model has a label for this {noun}"
        notes = [known if is_repeat else n for n, is_repeat in zip(notes, repeats, strict=True)]
        remarks.append(
            f"The model has labels for {repeats.sum():,} of these {noun}s, and their predictions "
            "use them. That flatters any score."
        )
    if left_out and left_out.rows:
        count = len(left_out.rows)
        remarks.append(
            f"Rows that give no {noun}, and so no prediction: {count:,}. See the column note."
        )
    return notes, remarks
