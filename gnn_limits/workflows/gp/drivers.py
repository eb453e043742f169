"""What drives a model's predictions: edges, columns, relations, and a molecule's atoms."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from gnn_limits.gp.atoms import AtomEffects, atom_effects
from gnn_limits.gp.importances import Unscorable, importances
from gnn_limits.likelihoods.base import Scores
from gnn_limits.likelihoods.bootstrap import with_standard_errors
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.workflows.gp.runs import Outcome

CLEAR = 2  # standard errors, beyond which a difference is taken as real
SCORE_NAMES = {
    "accuracy": "accuracy",
    "average_precision": "average precision",
    "auc": "AUC",
    "r2": "R²",
    "log_r2": "R² of logarithms",
}
_LOPSIDED = 0.75  # share of one class, above which accuracy hardly tells two models apart
_SMALL_GAIN = 0.04  # in a score
_FEWEST_LABELS = 20
_MOST_ENTRIES = 2**25  # non-zero features and edges, which each source's kernel has to go through
_LEGIBLE = 60  # atoms


class EdgeGain(NamedTuple):
    """What a model gains over one on the features alone, on the same examples.

    Attributes:
        gains: The gain in each score, and then their paired standard errors.
        score: The name of the one that decides.
    """

    gains: Scores
    score: str

    @classmethod
    def of(cls, prediction: Prediction, without_edges: Tensor, y: Tensor) -> "EdgeGain":
        """``without_edges`` has the other model's outputs for the examples of ``prediction``."""
        likelihood = prediction.likelihood
        with_edges = likelihood.expected(prediction.moments)

        def gains(rows: np.ndarray, y: Tensor) -> Scores:
            ours, theirs = (
                likelihood.point_scores(o[rows], y) for o in (with_edges, without_edges)
            )
            return {name: ours[name] - theirs[name] for name in ours if name in theirs}

        found, score = with_standard_errors(gains, np.arange(len(y)), y), likelihood.metric
        if prediction.probabilities is not None:
            rivals = ["r2", *["average_precision"] * bool(likelihood.centre.max() > _LOPSIDED)]
            score = next((name for name in rivals if name in found), score)
        return cls(found, score)

    @property
    def _gain_and_error(self) -> tuple[float, float]:
        return self.gains[self.score], self.gains[f"{self.score}_se"]

    @property
    def verdict(self) -> str:
        """Whether the edges helped. "No" means that any gain is small."""
        gain, error = self._gain_and_error
        if gain > CLEAR * error:
            return "Yes"
        return "No" if gain + CLEAR * error < _SMALL_GAIN else "These labels cannot tell"

    def in_words(self, edges: str) -> str:
        """What the difference is, where ``edges`` is what the user calls them."""
        (gain, error), score = self._gain_and_error, SCORE_NAMES[self.score]
        if round(gain, 3) == round(error, 3) == 0:
            return f"The {score} is the same without the {edges}, on the same labels."
        return (
            f"The {score} is {abs(gain):.3f} ± {error:.3f} {'lower' if gain < 0 else 'higher'} "
            f"than without the {edges}, on the same labels."
        )


def ranked_sources(outcome: Outcome) -> pd.DataFrame | str:
    """The importances of the columns and the relations, or a sentence on why there are none."""
    dataset = outcome.model.dataset
    nodes, x = dataset.examples.nodes, dataset.examples.nodes.features.as_matrix()
    if len(dataset.roles.train) + len(dataset.validation) < _FEWEST_LABELS:
        return "There are too few labels to tell."
    if x.size + nodes.topology.weights.nnz > _MOST_ENTRIES:
        return "On data this large that takes long, so it is left to importances() in Python."
    try:
        found = importances(outcome.model, with_graph=False)
    except Unscorable:
        return "There are too few labels that differ to tell."
    return found if len(found) else "There are no columns or relations to tell apart."


def drawn_molecules(outcome: Outcome) -> dict[int, AtomEffects]:
    """By row, the molecules of the highest and the lowest prediction, unlabelled ones first."""
    given, prediction = outcome.given, outcome.prediction
    if not given.schema.smiles or given.schema.captions is None:
        return {}
    atoms = np.diff(given.examples.graph.starts)
    rows = np.flatnonzero((atoms > 1) & (atoms <= _LEGIBLE))
    rows = unlabelled if len(unlabelled := rows[~given.roles.labelled[rows]]) > 1 else rows
    classes = outcome.model.dataset.class_names
    column = int(len(classes) == 2)
    values = prediction.likelihood.expected(prediction.moments)[rows, column].numpy()
    extremes = rows[[values.argmax(), values.argmin()]].tolist() if len(rows) else []
    output = classes[column] if classes else None
    return {row: atom_effects(outcome.model, given, row, output) for row in extremes}
