"""Predictions from which each node's own label is kept out."""

import numpy as np

from gnn_limits.gp.model import NodeGP
from gnn_limits.gp.prediction import Prediction, concatenated
from gnn_limits.graph.field import positions


def out_of_sample(gp: NodeGP, nodes: np.ndarray, variance: bool = True) -> Prediction:
    """The prediction for ``nodes``. A training node is predicted from all the others.

    Classes get no variances, and real targets none without ``variance``.
    """
    trained = gp.training_nodes.numpy()
    is_trained = np.isin(nodes, trained)
    pieces = [gp.predict(nodes[~is_trained], variance=variance and not gp.class_names)]
    if is_trained.any():
        pieces.append(gp.leave_one_out()[positions(nodes[is_trained], trained)])
    return concatenated(pieces)[np.argsort(is_trained, kind="stable").argsort()]
