"""A traced model reads a graph as PyG does. These are linear, so autograd gives their limit."""

import pytest
import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import coalesce

import gnn_limits as gl

pytestmark = pytest.mark.filterwarnings("ignore:The graph's edge weights", "ignore:Sparse")
CONVOLUTIONS = {
    "GCN": lambda: pyg.GCNConv(4, 1),
    "GCN without loops": lambda: pyg.GCNConv(4, 1, add_self_loops=False),
    "GCN without norm": lambda: pyg.GCNConv(4, 1, normalize=False),
    "SGC": lambda: pyg.SGConv(4, 1, K=2),
    "SAGE": lambda: pyg.SAGEConv(4, 1),
    "GraphConv": lambda: pyg.GraphConv(4, 1),
    "GraphConv, mean": lambda: pyg.GraphConv(4, 1, aggr="mean"),
    "GIN": lambda: pyg.GINConv(nn.Linear(4, 1)),
    "TAG": lambda: pyg.TAGConv(4, 1),
    "SSGC": lambda: pyg.SSGConv(4, 1, alpha=0.2, K=3),
    "MixHop": lambda: pyg.MixHopConv(4, 1, powers=[2]),
}
FORMS = "repeats", "weighted repeats", "adj_t", "weighted adj_t"


def graph(form, seed=0):
    """A directed graph with self-loops, and unless it is a matrix with repeats of all its edges."""
    torch.manual_seed(seed)
    edges = coalesce(torch.cat([torch.randint(8, (2, 20)), torch.arange(3).expand(2, 3)], 1))
    data = Data(torch.randn(9, 4).double(), edges)
    if "weighted" in form:
        data.edge_weight = 3 * torch.rand(data.num_edges).double()
    if "adj_t" in form:
        data = ToSparseTensor()(data)
        data.adj_t = data.adj_t.double()
        return data
    again = torch.randint(data.num_edges, (25,))
    data.edge_index = torch.cat([edges, edges[:, again]], 1)
    if "weighted" in form:  # PyG keeps any one of a loop's copies
        factors = torch.where(edges[0, again] == edges[1, again], 1, 0.3)
        data.edge_weight = torch.cat([data.edge_weight, factors * data.edge_weight[again]])
    return data


def by_autograd(model, out):
    used = [p for p in model.parameters() if p.requires_grad]
    rows = [torch.autograd.grad(y, used, retain_graph=True, materialize_grads=True) for y in out]
    jacobian = torch.stack([torch.cat([g.flatten() for g in row]) for row in rows])
    return jacobian @ jacobian.T


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_the_ntk_is_that_of_the_model_on_the_graph_as_given(name, form):
    model, data = CONVOLUTIONS[name]().double(), graph(form)
    edges = [data.adj_t] if "adj_t" in form else [data.edge_index]
    weights = [data.edge_weight] * (form == "weighted repeats" and name not in ("SAGE", "GIN"))
    expected = by_autograd(model, model(data.x, *edges, *weights))
    torch.testing.assert_close(gl.from_pyg(model).kernels(data).ntk, expected)
    torch.testing.assert_close(gl.empirical_ntk(model, data), expected)


class Mine(pyg.MessagePassing):
    """No list of class names has it."""

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return x_j / 2


class Filtered(nn.Module):
    def __init__(self, spread):
        super().__init__()
        self.spread, self.linear = spread, nn.Linear(4, 1)

    def forward(self, x, edge_index):
        return self.linear(self.spread(x, edge_index))


FILTERS = {
    "Chebyshev": lambda: pyg.ChebConv(4, 1, 3),
    "reversed": lambda: pyg.GCNConv(4, 1, flow="target_to_source"),
    "both ways": lambda: pyg.DirGNNConv(pyg.SAGEConv(4, 1)),
    "LightGCN": lambda: Filtered(pyg.LGConv()),
    "simple": lambda: Filtered(pyg.SimpleConv("mean", "sum")),
    "my own": lambda: Filtered(Mine("mean")),
}


@pytest.mark.parametrize("name", FILTERS)
def test_a_fixed_filter_is_found_by_what_it_does(name):
    model, data = FILTERS[name]().double(), graph("repeats")
    expected = by_autograd(model, model(data.x, data.edge_index))
    torch.testing.assert_close(gl.from_pyg(model).kernels(data).ntk, expected)


class Reweighted(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.conv, self.change = pyg.GraphConv(4, 1), change

    def forward(self, x, edge_index, edge_weight, edge_type):
        return self.conv(x, edge_index, self.change(edge_weight, edge_index, edge_type))


CHANGES = {
    "absolute": lambda w, e, t: w.abs(),
    "a floor": lambda w, e, t: w.clamp(min=0.1),
    "a threshold": lambda w, e, t: w * (w > 0.1),
    "by the largest": lambda w, e, t: w / w.max(),
    "by the largest degree": lambda w, e, t: w / e[1].bincount().max(),
    "one type": lambda w, e, t: w * (t == 0),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_step_that_does_nothing_on_a_usual_graph_still_counts(name):
    model, data = Reweighted(CHANGES[name]), graph("repeats")
    data.x, data.edge_weight = data.x.float(), 3 * torch.randn(data.num_edges)
    data.edge_type = torch.arange(data.num_edges) % 3
    ntk, expected = gl.from_pyg(model).kernels(data).ntk, gl.empirical_ntk(model, data)
    assert ntk.dist(expected) < 0.05 * expected.norm()


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(count, 1) for count in (3, 2, 5, 4))
        self.spread = pyg.LGConv()

    def forward(self, x, edge_index):
        return self.spread(sum(self.tables[k](x[:, k]) for k in range(x.shape[1])), edge_index)


def test_embeddings_are_dense_maps_of_one_hot_codes():
    model, data = Embedded().double(), graph("repeats")
    data.x = torch.randint(2, (9, 4))
    architecture, expected = gl.from_pyg(model), by_autograd(model, model(data.x, data.edge_index))
    torch.testing.assert_close(architecture.kernels(data).ntk, expected)
    with pytest.raises(ValueError, match=r"column 0 of x.*from 0 to 2"):
        architecture.kernels(data.update({"x": data.x + torch.tensor([2, 0, 0, 0])}))


def test_a_lazy_model_takes_its_size_from_each_graph():
    lazy, data = gl.from_pyg(model := pyg.GraphSAGE(-1, 16, 2, 3)), graph("repeats")
    for features in (4, 3):
        data.x = data.x[:, :features]
        sized = gl.from_pyg(pyg.GraphSAGE(features, 16, 2, 3))
        torch.testing.assert_close(lazy.kernels(data), sized.kernels(data))
    assert any(map(nn.parameter.is_lazy, model.parameters()))


class Branching(nn.Module):
    def __init__(self, pools=False):
        super().__init__()
        self.conv, self.spread, self.pools = pyg.GCNConv(4, 1), pyg.APPNP(2, 0.1), pools

    def forward(self, x, edge_index, edge_weight=None, batch=None):
        if edge_weight is None:
            x = 2 * self.spread(x, edge_index)
            edge_weight = x.new_ones(edge_index.shape[1])
        out = self.conv(x, edge_index, edge_weight)
        return pyg.global_mean_pool(out, batch) if self.pools else out


@pytest.mark.parametrize("form", FORMS)
def test_a_forward_that_asks_for_weights_is_followed_both_ways(form):
    class Either(Branching):
        def forward(self, x, edge_index, edge_weight=None):
            x = 2 * self.spread(x, edge_index) if edge_weight is None else x
            return self.conv(x, edge_index, edge_weight)

    model, data = (Either if "adj_t" in form else Branching)().double(), graph(form)
    architecture, expected = gl.from_pyg(model), gl.empirical_ntk(model, data)
    torch.testing.assert_close(architecture.kernels(data).ntk, expected)
    if "repeats" in form:
        torch.testing.assert_close(
            gl.empirical_ntk(architecture.network(4, 1).double(), data), expected
        )


@pytest.mark.parametrize("form", FORMS[:2])
def test_a_set_of_graphs_keeps_its_repeats_and_its_form(form):
    model, graphs = Branching(pools=True).double(), [graph(form, seed) for seed in range(3)]
    expected = gl.empirical_ntk(model, Batch.from_data_list(graphs))
    torch.testing.assert_close(gl.from_pyg(model).graph_kernels(graphs).ntk, expected)


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_model_keeps_how_its_edges_were_given(form, tmp_path):
    data = graph(form).update({"y": torch.randn(9), "train_mask": torch.arange(9) < 7})
    gp = gl.NodeGP(gl.from_pyg(pyg.GCNConv(4, 1)), "ntk", learn=()).fit(data)
    gp.save(tmp_path / "model.npz")
    torch.testing.assert_close(
        gl.NodeGP.load(tmp_path / "model.npz").predict().mean, gp.predict().mean
    )


def test_a_graph_that_pyg_could_read_in_two_ways_is_refused():
    architecture, plain = gl.from_pyg(Branching()), graph("repeats")
    with pytest.raises(ValueError, match="both as edge_index and as adj_t"):
        architecture.kernels(plain, other=graph("adj_t"))
    with pytest.raises(ValueError, match="Only some of the edges come with edge_weight"):
        architecture.kernels(plain, other=graph("weighted repeats"))
    with pytest.raises(ValueError, match="several self-loops of different weights"):
        architecture.kernels(plain.update({"edge_weight": torch.rand(plain.num_edges)}))


def test_every_copy_of_an_edge_gets_its_gradient():
    data, architecture = graph("weighted repeats"), gl.from_pyg(pyg.GraphConv(4, 1))

    def ntk(weights):
        return architecture.kernels(Data(data.x, data.edge_index, edge_weight=weights)).ntk

    assert torch.autograd.gradcheck(ntk, data.edge_weight.requires_grad_(), fast_mode=True)


def test_an_estimate_leaves_out_a_final_softmax():
    def estimate(*last):
        def model(_):
            return pyg.Sequential("x, e", [(pyg.GCNConv(4, 3), "x, e -> x"), *last])

        return gl.monte_carlo_kernels(model, graph("repeats"), samples=2)

    with pytest.warns(UserWarning, match="logits"):
        torch.testing.assert_close(estimate(nn.LogSoftmax(1)), estimate())


@pytest.mark.parametrize("edge_dim", [None, 1])
def test_a_flat_edge_attr_is_a_column_of_features_or_is_not_used(edge_dim):
    data = graph("repeats")
    flat = torch.rand(data.num_edges)

    def estimate(edge_attr):
        given = Data(data.x, data.edge_index, edge_attr)
        return gl.monte_carlo_kernels(
            lambda w: model(4, w, edge_dim=edge_dim), given, width=2, samples=2
        )

    model = pyg.TransformerConv if edge_dim else pyg.GATv2Conv
    torch.testing.assert_close(estimate(flat), estimate(flat[:, None] if edge_dim else None))
