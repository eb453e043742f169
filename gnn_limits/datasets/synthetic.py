"""A seeded stochastic block model, drawn in time linear in its size."""

import numpy as np

from gnn_limits.datasets.formats import Raw
from gnn_limits.runtime.checks import check_count


def block_model(
    nodes: int,
    seed: int,
    classes: int = 5,
    degree: int = 10,
    features: int = 128,
    homophily: float = 0.7,
) -> Raw:
    """A graph whose edges and noisy features both tell of the classes.

    A share ``homophily`` of the edges is drawn within a class, and the rest between any two nodes.
    """
    check_count("The number of nodes", nodes, minimum=2 * classes)
    rng = np.random.default_rng(seed)
    y = np.arange(nodes) % classes
    source, anywhere = rng.integers(nodes, size=(2, nodes * degree // 2))
    within = rng.integers(nodes // classes, size=len(source)) * classes + y[source]
    target = np.where(rng.random(len(source)) < homophily, within, anywhere)
    x = rng.standard_normal((nodes, features), dtype=np.float32)
    x += rng.standard_normal((classes, features), dtype=np.float32)[y] / np.sqrt(features)
    return Raw(x, np.stack([source, target]), y)
