"""Gradient boosting on each node's columns, and on their summaries over its neighbours."""

import numpy as np
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from torch import Tensor

from gnn_limits.graph.graph import Graph
from gnn_limits.graph.neighbourhoods import Neighbourhoods
from gnn_limits.priors.node_parts import narrow_table

FEWEST_LABELS = 100  # with fewer, trees of 20 labels a leaf can hardly branch
_COMPONENTS = 32  # that stand for words, or for a wide table
_ROUNDS, _RATE = 100, 0.1  # scikit-learn's defaults
_MOST_TREES, _FEWEST_ROUNDS = 1000, 20  # a round grows a tree for each class


def boosting_rows(graph: Graph, ids: np.ndarray) -> np.ndarray:
    """Each node's columns and degree, and their mean, least and greatest over its neighbours."""
    around = Neighbourhoods(graph.topology)
    own = [table := narrow_table(graph), around.counts]
    if graph.features.width > table.shape[1] + _COMPONENTS:
        x = graph.features.as_matrix()
        own.append(torch.from_numpy(TruncatedSVD(_COMPONENTS, random_state=0).fit_transform(x)))
    columns = torch.cat(own, 1)
    return torch.cat([columns[ids], around.summaries(columns, ids)], 1).numpy()


def boosted(labelled: np.ndarray, targets: Tensor, rows: np.ndarray, are_classes: bool) -> Tensor:
    """The outputs for ``rows``, from the ``labelled`` rows and their real or one-hot targets."""
    options = {"early_stopping": False, "random_state": 0}
    if not are_classes:
        fits = (
            HistGradientBoostingRegressor(**options).fit(labelled, y) for y in targets.numpy().T
        )
        return torch.from_numpy(np.stack([fit.predict(rows) for fit in fits], 1))
    rounds = int(np.clip(_MOST_TREES // targets.shape[1], _FEWEST_ROUNDS, _ROUNDS))
    fit = HistGradientBoostingClassifier(
        max_iter=rounds,
        learning_rate=_RATE * _ROUNDS / rounds,
        l2_regularization=1.0,  # without it, rare classes make the steps diverge
        **options,
    ).fit(labelled, targets.argmax(1).numpy())
    outputs = targets.new_zeros(len(rows), targets.shape[1])
    outputs[:, fit.classes_] = torch.from_numpy(fit.predict_proba(rows)[:, : len(fit.classes_)])
    return outputs
