"""Gradient boosting on each node's columns, and on their summaries over its neighbours."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_limits.data.examples import Examples
from gnn_limits.data.linked import Linked
from gnn_limits.graph.neighbourhoods import Neighbourhoods
from gnn_limits.priors.node_parts import narrow_table

FEWEST_LABELS = 100  # with fewer, trees of 20 labels a leaf can hardly branch
_COMPONENTS = 32  # that stand for words, or for a wide table
_ROUNDS, _RATE = 100, 0.1  # scikit-learn's defaults
_MOST_TREES, _FEWEST_ROUNDS = 1000, 20  # a round grows a tree for each class


def boosting_rows(examples: Examples, ids: np.ndarray) -> np.ndarray:
    """Each node's columns and degree, and their mean, least and greatest over its neighbours.

    A row of linked tables has the columns of those that it is linked to instead.
    """
    graph = examples.nodes
    if isinstance(examples, Linked):
        table = examples.parts.joined_table
        own = [
            table.features(graph).dense()[ids].numpy(force=True)
            if table
            else np.ones((len(ids), 1))
        ]
        if len(text := examples.linkage.spans[0].text) > _COMPONENTS:
            words = graph.features.as_matrix()[ids][:, text.start : text.stop]
            own.append(_components(words))
        return np.hstack(own)
    around = Neighbourhoods(graph.topology)
    each = [narrow := narrow_table(graph), around.counts]
    if graph.features.width > narrow.shape[1] + _COMPONENTS:
        each.append(torch.from_numpy(_components(graph.features.as_matrix())))
    columns = torch.cat(each, 1)
    return torch.cat([columns[ids], around.summaries(columns, ids)], 1).numpy()


def _components(matrix: Any) -> np.ndarray:
    from sklearn.decomposition import TruncatedSVD

    return TruncatedSVD(_COMPONENTS, random_state=0).fit_transform(matrix)


def boosted(labelled: np.ndarray, targets: Tensor, rows: np.ndarray, are_classes: bool) -> Tensor:
    """The outputs for ``rows``, from the ``labelled`` rows and their real or one-hot targets."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    options = {"early_stopping": False, "random_state": 0}
    if not are_classes:
        outputs = targets.new_zeros(len(rows), targets.shape[1])
        for k, y in enumerate(targets.numpy().T):
            if (known := ~np.isnan(y)).any():
                fit = HistGradientBoostingRegressor(**options).fit(labelled[known], y[known])
                outputs[:, k] = torch.from_numpy(fit.predict(rows))
        return outputs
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
