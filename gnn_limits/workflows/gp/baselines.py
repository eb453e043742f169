"""What a user could have had without the graph, without the features, or without either."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.gp.graph_model import GraphGP
from gnn_limits.gp.model import NodeGP
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.pyg import with_edge_index
from gnn_limits.graph.task import Task
from gnn_limits.priors.node_parts import table_and_words
from gnn_limits.workflows.gp.out_of_sample import out_of_sample

_FOLDS = 10
_PROPAGATION_STEPS = 50

Predictor = Callable[[np.ndarray], Tensor]  # from training nodes to outputs for all nodes


def baseline_outputs(gp: NodeGP, data: Data, nodes: np.ndarray) -> dict[str, Tensor]:
    """Each baseline's targets or class probabilities, of shape ``(nodes, outputs)``.

    Args:
        gp: The GP on the features alone takes its inducing nodes and its machine's options.
        data: They are fitted to its training nodes.
        nodes: Any training nodes among them are predicted from other training nodes.
    """
    task, graph = (
        Task.read(data, needs=("train",), graphs=True),
        Graph.read(data, gp.dtype, typed=True),
    )

    def outputs(predictor: Predictor) -> Tensor:
        values = predictor(task.train).clone()
        if np.isin(nodes, task.train).any():
            for fold in np.array_split(np.random.default_rng(0).permutation(task.train), _FOLDS):
                values[fold] = predictor(np.setdiff1d(task.train, fold))[fold]
        return values[nodes]

    constant = outputs(lambda train: task.targets(train).mean(0).expand(len(task.y), -1))
    baselines = {"majority" if task.classes else "mean": constant}
    if isinstance(gp, GraphGP):  # no edge leads from one label to another
        return baselines | {"features_alone": _features_alone(gp, data, task, nodes)}
    alone = _features_alone(gp, data, task, nodes) if _has_features(graph, task) else constant
    spread = outputs(lambda train: propagated_labels(graph, task, train))
    return baselines | {"features_alone": alone, "label_propagation": spread}


def constant_outputs(gp: NodeGP, y: Tensor) -> dict[str, Tensor]:
    """The mean or the class rates of the labels that ``gp`` has, once for each row of ``y``."""
    targets = gp._fitted.targets
    unseen = max(int(y.max()) + 1 - targets.classes, 0) if targets.classes else 0
    constant = torch.nn.functional.pad(targets.centre, (0, unseen)).expand(len(y), -1)
    return {"majority" if targets.classes else "mean": constant}


def propagated_labels(graph: Graph, task: Task, train: np.ndarray) -> Tensor:
    """Each other node takes the mean of its own and its neighbours' values, again and again.

    All start from the mean target. The limit is the harmonic function of Zhu et al. 2003.
    """
    centre = (targets := task.targets(train)).mean(0)
    values, average = targets.new_zeros(len(graph), task.outputs), graph.topology.operator("row")
    for _ in range(_PROPAGATION_STEPS):
        values[train] = targets - centre
        values = average @ values
    values += centre
    return values.clamp(0, 1) if task.classes else values


def _has_features(graph: Graph, task: Task) -> bool:
    """Whether the features tell any training nodes apart, and are more than their ids."""
    columns, has_words = table_and_words(graph)
    rows = graph.features.stored_sparse()[task.train]
    rows = rows if has_words else rows[:, columns]
    return bool((rows[1:] != rows[:-1]).nnz)


def _features_alone(gp: NodeGP, data: Data, task: Task, nodes: np.ndarray) -> Tensor:
    """The default prior on the same nodes without their edges."""
    apart = with_edge_index(data, used=["edge_type"])
    apart.edge_index, apart.edge_weight, apart.edge_type = apart.edge_index[:, :0], None, None
    options = {key: getattr(gp, key) for key in ("max_memory", "dtype", "device")}
    inducing = gp.inducing if isinstance(gp.inducing, int) else "auto"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The noise ended")  # its score shows that
        alone = type(gp)(inducing=inducing, **options).fit(apart)
    prediction = out_of_sample(alone, nodes, variance=False)
    if prediction.probabilities is None:
        return prediction.mean.reshape(len(prediction.mean), -1)
    unseen = task.classes - prediction.probabilities.shape[1]
    return torch.nn.functional.pad(prediction.probabilities, (0, unseen))
