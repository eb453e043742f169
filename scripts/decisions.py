"""How good a GP's suggestions, suspects and conformal sets are, and how fast.

Name some of ``suggestions``, ``suspects``, ``coverage`` and ``speed``, or none for all.
"""

import copy
import sys
from collections.abc import Callable

import numpy as np
import torch
from measuring import isolated, timed
from node_tasks import table_arguments
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GCN
from torchmetrics.functional.classification import binary_auroc

import gnn_limits as gl
from gnn_limits.cli.output import print_table
from gnn_limits.likelihoods.base import Moments
from gnn_limits.likelihoods.classes import Classes
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.likelihoods.reals import Reals

_SEEDS, _SPLITS, _LEVEL = 10, 50, 0.9
_PRIORS = {"default": gl.NodeGP, "GCN's NTK": lambda: gl.NodeGP(gl.GCN(), "ntk", learn=())}


def _graph(name: str) -> Data:
    return gl.load_dataset(name) if name == "Cora" else gl.read_graph(**table_arguments(name))


def _order(data: Data, seed: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(seed).permutation(data.num_nodes))


def _labelled(data: Data, train: Tensor, val: Tensor | None = None) -> Data:
    """A copy that has only these nodes' labels."""
    known, everyone = copy.copy(data), torch.arange(data.num_nodes)
    known.train_mask, known.test_mask = torch.isin(everyone, train), None
    known.val_mask = torch.isin(everyone, train[:0] if val is None else val)
    gap = torch.nan if data.y.is_floating_point() else -1
    known.y = data.y.where(known.train_mask | known.val_mask, gap)
    return known


def _means(rows: list[list[float]]) -> list[str]:
    """Of each column, with the standard error."""
    return [f"{np.mean(c):.3f} ± {np.std(c, ddof=1) / len(c) ** 0.5:.3f}" for c in np.array(rows).T]


def _accuracies(
    new_gp: Callable[[], gl.NodeGP], data: Data, first: int, more: int, seed: int
) -> list[float]:
    """With ``more`` suggested labels and with as many random ones, on the nodes in neither."""
    order = _order(data, seed)
    suggested = new_gp().fit(_labelled(data, order[:first])).suggest(more)
    choices = torch.cat([order[:first], suggested]), order[: first + more]
    rest = order[~torch.isin(order, torch.cat(choices))]
    fitted = (new_gp().fit(_labelled(data, train)) for train in choices)
    return [gp.predict(rest, variance=False).scores(data.y[rest])["accuracy"] for gp in fitted]


def suggestions() -> None:
    for name, first, more in (("Cora", 7, 35), ("lastfm", 18, 100)):
        data, rows = _graph(name), []
        for prior, new_gp in _PRIORS.items():
            pairs = (_accuracies(new_gp, data, first, more, seed) for seed in range(_SEEDS))
            rows.append([prior, *_means([[ours, random, ours - random] for ours, random in pairs])])
        title = f"Accuracy on {name}: {first} random labels, and {more} more"
        print_table(title, ["prior", "suggested", "random", "gain"], rows)


def _suspects_auc(data: Data, seed: int, labels: int = 600, changed: int = 30) -> float:
    train, classes = _order(data, seed)[:labels], int(data.y.max()) + 1
    known, wrong = _labelled(data, train), train[:changed]
    shifts = torch.from_numpy(np.random.default_rng(seed).integers(1, classes, changed))
    known.y[wrong] = (known.y[wrong] + shifts) % classes
    worst_first = gl.NodeGP().fit(known).suspects(labels)
    return float(binary_auroc(torch.linspace(1, 0, labels), torch.isin(worst_first, wrong)))


def suspects() -> None:
    rows = []
    for name in ("Cora", "lastfm"):
        data = _graph(name)
        rows.append([name, *_means([[_suspects_auc(data, seed)] for seed in range(_SEEDS)])])
    print_table("Finding 30 changed labels among 600", ["graph", "AUC"], rows)


def _heavy_tailed() -> Data:
    """The counties, with a smooth target whose noise is Student's t with 2 degrees of freedom."""
    data, random = _graph("counties"), np.random.default_rng(0)
    signal = data.x.double() @ torch.from_numpy(random.normal(size=data.num_features))
    data.y = signal.tanh() * 3 + torch.from_numpy(random.standard_t(2, data.num_nodes))
    return data


def _trained_gcn(known: Data, seed: int) -> Prediction:
    """Two layers of 64 with dropout after 200 steps of Adam, at the best validation loss."""
    torch.manual_seed(seed)
    x, train, val = known.x.float(), known.train_mask, known.val_mask
    is_real = known.y.is_floating_point()
    centre, spread = (known.y[train].mean(), known.y[train].std()) if is_real else (0, 1)
    y = ((known.y - centre) / spread).float()[:, None] if is_real else known.y
    loss = torch.nn.functional.mse_loss if is_real else torch.nn.functional.cross_entropy
    model = GCN(x.shape[1], 64, 2, 1 if is_real else int(y.max()) + 1, dropout=0.5, cached=True)
    optimiser, seen = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4), []
    for _ in range(200):
        optimiser.zero_grad()
        loss(model.train()(x, known.edge_index)[train], y[train]).backward()
        optimiser.step()
        seen.append(model.eval()(x, known.edge_index).detach())
    outputs = min(seen, key=lambda outputs: float(loss(outputs[val], y[val]))).double()
    if is_real:
        mean = outputs[:, 0] * spread + centre
        return Prediction.of(Reals(()), Moments(mean, torch.ones_like(mean)))
    return Prediction.of(Classes(outputs.shape[1:]), Moments(outputs))  # a plain softmax


def _coverages(data: Data, train: int, val: int, seed: int) -> list[float]:
    """Coverage and size: of the GP, of the GP that trains on both parts, and of a GCN."""
    first, second, rest = _order(data, seed).tensor_split([train, train + val])
    known = _labelled(data, first, second)
    rows: list[float] = []
    for given in (known, _labelled(data, torch.cat([first, second]))):
        prediction = gl.NodeGP().fit(given).predict(rest)
        rows += prediction.likelihood.coverage_and_size(prediction.conformal(_LEVEL), data.y[rest])
    network = _trained_gcn(known, seed)
    sets = network[rest].conformal(_LEVEL, held_out=network[second], y=data.y[second])
    return [*rows, *network.likelihood.coverage_and_size(sets, data.y[rest])]


def coverage() -> None:
    graphs = {"Cora": _graph("Cora"), "counties": _graph("counties"), "heavy": _heavy_tailed()}
    for name, data in graphs.items():
        cells = _means([_coverages(data, 200, 300, seed) for seed in range(_SPLITS)])
        models = "GP", "GP, all 500 left out in turn", "trained GCN"
        rows = zip(models, cells[::2], cells[1::2], strict=True)
        title = f"90% sets on {name}, with 200 training and 300 validation labels"
        print_table(title, ["model", "coverage", "mean size"], map(list, rows))


def _seconds() -> list[float]:
    data = _graph("wordnet")
    fitting, gp = timed(gl.NodeGP().fit, _labelled(data, _order(data, 0)[:1000]))
    return [fitting, timed(gp.predict, variance=False)[0], timed(gp.suggest, 100)[0]]


def speed() -> None:
    (fitting, predicting, suggesting), peak = isolated(_seconds)
    figures = fitting, predicting, suggesting, suggesting / (fitting + predicting), peak
    header = ["fit, s", "predict, s", "100 suggestions, s", "ratio", "peak GB"]
    print_table("WordNet with 1,000 labels", header, [[f"{f:.2f}" for f in figures]], 0)


_PARTS: dict[str, Callable[[], None]] = {
    part.__name__: part for part in (suggestions, suspects, coverage, speed)
}

if __name__ == "__main__":
    for asked in sys.argv[1:] or _PARTS:
        _PARTS[asked]()
