"""Train our networks and PyG's own layers under one recipe, where ours are far from the paper.

PyG's models are trained by a plain loop, which shares only the data and the recipe with ours.
"""

import argparse
from dataclasses import dataclass, field
from typing import Any

import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.metrics import accuracy_score, r2_score
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GCNConv, Linear

import gnn_limits as gl
from gnn_limits.cli.output import print_table
from gnn_limits.data.dataset import Dataset
from gnn_limits.workflows.compare.networks import trained_outputs
from gnn_limits.workflows.models import EPOCHS, NETWORKS

ACTIVATIONS = {"relu": nn.ReLU(), "leaky_relu": nn.LeakyReLU(0.2), "sigmoid": nn.Sigmoid()}


@dataclass(frozen=True)
class Case:
    """A cell of one of the paper's tables.

    Attributes:
        changes: Training options that replace those of the paper's text.
        components: If given, the features are replaced by so many of their singular components.
        torch_init: Start the weights as ``torch.nn.Linear`` does, which ours have no option for.
    """

    dataset: str
    model: str
    activation: str
    paper: float
    changes: dict[str, Any] = field(default_factory=dict)
    components: int | None = None
    torch_init: bool = False
    epochs: int = EPOCHS


_ONE_HEAD = {"output_heads": 1}
_WIDE_HEADS = _ONE_HEAD | {"width": 64, "dropout": 0.6, "input_dropout": 0.0}
_UNSCALED = {"normalize_features": False}
_ADAM = _UNSCALED | {"width": 512, "lr": 0.001, "loss": "mse", "dropout": 0.0, "weight_decay": 0.0}
_SGD = _ADAM | {"optimizer": "SGD"}
CASES = {
    "GCN": Case("Wiki", "gcn", "relu", 0.66),
    "GAT": Case("Wiki", "gat", "leaky_relu", 0.66),
    "GAT, one output head": Case("Wiki", "gat", "leaky_relu", 0.66, _ONE_HEAD),
    "GAT, the paper's code": Case("Wiki", "gat", "relu", 0.66, _WIDE_HEADS),
    "GCN-512, SGD": Case("Wiki", "gcn", "relu", 0.49, _SGD, torch_init=True, epochs=200),
    "GCN-512, Adam": Case("Wiki", "gcn", "relu", 0.73, _ADAM, torch_init=True, epochs=200),
    "FCN": Case("Squirrel", "fcn", "sigmoid", 0.39),
    "FCN, 128 features": Case("Squirrel", "fcn", "sigmoid", 0.39, _UNSCALED, 128),
    "GCN, 128 features": Case("Squirrel", "gcn", "sigmoid", 0.35, _UNSCALED, 128),
}


class PyGModel(nn.Module):
    """Two of PyG's layers, with the normalisation and dropout that ``options`` ask for."""

    def __init__(self, case: Case, features: int, outputs: int, options: dict[str, Any]) -> None:
        super().__init__()
        width, dropout, heads = options["width"], options["dropout"], options.get("heads", 1)
        if case.model == "gat":
            self.first = GATConv(features, width, heads, dropout=dropout)
            last_heads = options.get("output_heads", heads)
            self.last = GATConv(width * heads, outputs, last_heads, concat=False, dropout=dropout)
        elif case.model == "gcn":
            self.first = GCNConv(features, width, cached=True)
            self.last = GCNConv(width, outputs, cached=True)
        else:
            start = {"weight_initializer": "glorot", "bias_initializer": "zeros"}
            self.first = Linear(features, width, **start)
            self.last = Linear(width, outputs, **start)
        if case.torch_init:
            for layer in (self.first, self.last):
                nn.Linear.reset_parameters(layer.lin)
        self.has_edges = case.model != "fcn"
        self.input_dropout = nn.Dropout(options.get("input_dropout", 0.0))
        batch_norm = nn.BatchNorm1d(width, track_running_stats=False)
        self.between = nn.Sequential(
            batch_norm if options.get("batch_norm") else nn.Identity(),
            ACTIVATIONS[case.activation],
            nn.Dropout(dropout),
        )

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        edges = [edge_index] if self.has_edges else []
        return self.last(self.between(self.first(self.input_dropout(x), *edges)), *edges)


def pyg_outputs(case: Case, data: Data, classes: int, options: dict[str, Any], seed: int) -> Tensor:
    """The outputs of a ``PyGModel`` after the last epoch, shape ``(nodes, outputs)``."""
    torch.manual_seed(seed)
    x = data.x.to_dense()
    if options.get("normalize_features", True):
        x = nn.functional.normalize(x, p=1)
    model = PyGModel(case, x.shape[1], classes or 1, options)
    method = getattr(torch.optim, options.get("optimizer", "Adam"))
    optimizer = method(model.parameters(), options["lr"], weight_decay=options["weight_decay"])
    loss = nn.CrossEntropyLoss() if classes and options.get("loss") != "mse" else nn.MSELoss()
    targets = nn.functional.one_hot(data.y).float() if classes else data.y
    for _ in range(case.epochs):
        optimizer.zero_grad()
        outputs = model(x, data.edge_index).squeeze(1)
        loss(outputs[data.train_mask], targets[data.train_mask]).backward()
        optimizer.step()
    return model.eval()(x, data.edge_index).detach()


def score_summary(outputs: Tensor, data: Data, classes: int) -> str:
    """The mean and the standard deviation of the test scores of ``(seeds, nodes, outputs)``."""
    y, runs = data.y[data.test_mask], outputs[:, data.test_mask]
    scores = [accuracy_score(y, run.argmax(1)) if classes else r2_score(y, run) for run in runs]
    std, mean = torch.std_mean(torch.tensor(scores))
    return f"{mean:.3f} ± {std:.3f}"


def both_scores(case: Case, seeds: int) -> list[str]:
    """The ``score_summary`` of our network, or "" if it has no such option, and that of PyG's."""
    data = gl.load_dataset(case.dataset)
    if case.components:
        reduced = TruncatedSVD(case.components, random_state=0).fit_transform(data.x.to_dense())
        data.x = torch.tensor(reduced, dtype=torch.float32)
    dataset = Dataset.of(data)
    task, classes = dataset.likelihood.task, len(dataset.class_names)
    network = NETWORKS[case.model]
    architecture = network.architecture(task, {"activation": case.activation})
    options = network.training(task) | case.changes
    theirs = torch.stack([pyg_outputs(case, data, classes, options, s) for s in range(seeds)])
    if case.torch_init:
        return ["", score_summary(theirs, data, classes)]
    ours, _ = trained_outputs(architecture, data, options, case.epochs, seeds)
    return [score_summary(outputs, data, classes) for outputs in (ours, theirs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="networks of each kind")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error("a standard deviation needs at least two seeds")
    rows = [
        [case.dataset, name, *both_scores(case, options.seeds), f"{case.paper:.2f}"]
        for name, case in CASES.items()
        if options.only in name
    ]
    print_table("Test scores", ["data", "network", "ours", "PyG", "paper"], rows, words=2)


if __name__ == "__main__":
    main()
