"""Models as people write them. Each takes the features, the width and the outputs."""

import torch
from torch import nn
from torch.nn import functional as F
from torch_geometric import nn as pyg


class Residual(nn.Module):
    def __init__(self, features, width, outputs):
        super().__init__()
        self.enter, self.leave = nn.Linear(features, width), nn.Linear(width, outputs)
        self.convs = nn.ModuleList(pyg.GCNConv(width, width) for _ in range(2))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x, edges):
        h = self.enter(x)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            h = h + conv(F.relu(norm(h)), edges)
        return self.leave(h)


class Tutorial(nn.Module):
    """It takes the whole graph, and keeps the first one that it sees."""

    def __init__(self, features, width, outputs):
        super().__init__()
        self.second = pyg.GCNConv(width, outputs, add_self_loops=False)
        self.first = pyg.GCNConv(features, width, cached=True)

    def forward(self, data):
        h = F.dropout(self.first(data.x, data.edge_index).relu_(), training=self.training)
        return self.second(h, data.edge_index, data.edge_weight)


class Densely(nn.Module):
    """Each layer reads the features and all layers before it, which have unequal widths."""

    def __init__(self, features, width, outputs):
        super().__init__()
        self.first = pyg.GraphConv(features, width)
        self.second = pyg.SAGEConv(features + width, width // 2, aggr="sum", root_weight=False)
        self.leave = nn.Linear(features + width + width // 2, outputs, bias=False)

    def forward(self, x, edge_index, edge_weight=None):
        first = torch.tanh(0.5 * self.first(x, edge_index, edge_weight))
        second = F.leaky_relu(self.second(torch.cat([x, first], dim=-1), edge_index), 0.3)
        return self.leave(torch.cat([x, first, second], 1)).squeeze(-1)


class Propagated(nn.Module):
    """It has an initialisation of its own, a frozen layer, and a sum after activations."""

    def __init__(self, features, width, outputs):
        super().__init__()
        self.enter, self.inner = pyg.SGConv(features, width, K=2), nn.Linear(width, width)
        self.leave, self.spread = nn.Linear(width, outputs), pyg.APPNP(K=3, alpha=0.2)
        nn.init.kaiming_normal_(self.inner.weight)
        self.enter.requires_grad_(False)

    def forward(self, x, edge_index):
        h = F.gelu(self.enter(x, edge_index))
        h = sum([h, -self.inner(h).relu() / 2])
        return self.spread(self.leave(h), edge_index)


class GCNII(nn.Module):
    def __init__(self, features, width, outputs):
        super().__init__()
        self.enter, self.leave = nn.Linear(features, width), nn.Linear(width, outputs)
        self.convs = nn.ModuleList(pyg.GCN2Conv(width, 0.1, 0.5, k) for k in (1, 2))

    def forward(self, x, edge_index):
        h = first = self.enter(x).relu()
        for conv in self.convs:
            h = conv(h, first, edge_index).relu()
        return self.leave(h)


class Stream(nn.Module):
    """A residual stream whose channels have a mean, which LayerNorm takes out."""

    def __init__(self, features, width, outputs):
        super().__init__()
        self.enter, self.leave = nn.Linear(features, width), nn.Linear(width, outputs)
        self.spread, self.inner = pyg.SimpleConv("mean"), nn.Linear(width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x, edge_index):
        h = F.silu(self.enter(x))
        h = h + F.elu(self.inner(self.spread(self.norms[0](h), edge_index)))
        return self.leave(self.norms[1](h))


class Ranked(GCNII):
    """It has no limit."""

    def forward(self, x, edge_index):
        return self.leave(self.enter(x).softmax(1))


class Classifier(nn.Module):
    """A model of whole graphs, which ends in a linear map."""

    def __init__(self, features, width, outputs):
        super().__init__()
        self.body, self.leave = pyg.GCN(features, width, 2), nn.Linear(width, outputs)

    def forward(self, x, edge_index, batch, edge_weight=None):
        h = pyg.global_mean_pool(self.body(x, edge_index, edge_weight), batch)
        return self.leave(F.dropout(h, training=self.training))


class Readouts(nn.Module):
    """It pools the features and each layer, in several ways, and goes on with a hidden layer."""

    def __init__(self, features, width, outputs):
        super().__init__()
        self.first = pyg.GINConv(pyg.MLP([features, width, width], norm=None))
        self.second, self.mean = pyg.SAGEConv(width, width // 2), pyg.aggr.MeanAggregation()
        self.head = pyg.MLP(
            [features + width + width // 2, width, outputs],
            norm="layer_norm",
            norm_kwargs={"mode": "node"},
        )

    def forward(self, data):
        first = self.first(data.x, data.edge_index).relu()
        second = self.second(first, data.edge_index).tanh()
        sums = [pyg.global_add_pool(h, data.batch) for h in (data.x, first)]
        return self.head(torch.cat([*sums, self.mean(second, data.batch)], 1))


def sequential(features, width, outputs):
    steps = [(pyg.GCNConv(features, width, normalize=False), "x, edge_index -> x"), nn.Sigmoid()]
    return pyg.Sequential("x, edge_index", [*steps, nn.Dropout(), pyg.Linear(width, outputs)])


MODELS = {
    "residual": Residual,
    "tutorial": Tutorial,
    "densely": Densely,
    "propagated": Propagated,
    "sequential": sequential,
    "GCN": lambda d, width, c: pyg.GCN(d, width, 2, c, dropout=0.5),
    "jumping knowledge": lambda d, width, c: pyg.GCN(d, width, 3, c, jk="cat"),
    "GraphSAGE": lambda d, width, c: pyg.GraphSAGE(d, width, 2, c, act="gelu"),
    "GIN": lambda d, width, c: pyg.GIN(d, width, 2, jk="last", out_channels=c, eps=0.3),
    "MLP": lambda d, width, c: pyg.MLP([d, width, width, c], act="softplus", norm=None),
    "stream": Stream,
    "Chebyshev": lambda d, width, c: pyg.Sequential(
        "x, e", [(pyg.ChebConv(d, width, 3), "x, e -> x"), nn.ELU(), nn.Linear(width, c)]
    ),
}
GRAPH_MODELS = {"classifier": Classifier, "readouts": Readouts}
