"""Kernels between whole graphs."""

import pytest
import torch
from torch_geometric.data import Batch, Data

import gnn_limits as gl
from gnn_limits.engine import merged_tiles, pooled
from tests.helpers.architectures import ARCHITECTURES, VARIANCES
from tests.helpers.graphs import GRAPHS, random_graph, rings_and_paths, suited
from tests.helpers.oracles import assert_same, autograd_ntk


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_they_are_the_pooled_node_kernels_however_they_are_cut(name, monkeypatch):
    architecture = ARCHITECTURES[name]
    batch = Batch.from_data_list(graphs := [suited(graph, architecture) for graph in GRAPHS])
    pool = torch.nn.functional.one_hot(batch.batch).double()
    sums = [pool.T @ kernel @ pool for kernel in architecture.kernels(batch)]
    assert_same(architecture.graph_kernels(batch), sums)
    monkeypatch.setattr(pooled, "TILE_BYTES", 1000)
    monkeypatch.setattr(merged_tiles, "TILE_ENTRIES", 30)
    assert_same(architecture.graph_kernels(graphs), sums)
    assert_same(architecture.graph_kernels(graphs, diag=True), [k.diag() for k in sums])
    means = [kernel / torch.outer(pool.sum(0), pool.sum(0)) for kernel in sums]
    cross = architecture.graph_kernels(graphs[:3], graphs[2:], "mean")
    assert_same(cross, [kernel[:3, 2:] for kernel in means])


@pytest.mark.parametrize("name", ["gin", "gat-star"])
def test_node_order_and_a_small_budget_change_nothing(name):
    data, order = random_graph(60, 90), torch.randperm(60)
    shuffled = Data(data.x[order], order.argsort()[data.edge_index], edge_weight=data.edge_weight)
    expected = ARCHITECTURES[name].graph_kernels([data, GRAPHS[0]])
    assert_same(ARCHITECTURES[name].graph_kernels([shuffled, GRAPHS[0]]), expected)
    assert_same(ARCHITECTURES[name].graph_kernels([data, GRAPHS[0]], max_memory="55kB"), expected)


@pytest.mark.parametrize(
    ("name", "pooling"), [("gin", "sum"), ("sage", "mean"), ("gat-star", "sum")]
)
def test_they_are_the_limits_of_pooled_networks(name, pooling):
    batch, draws = Batch.from_data_list(GRAPHS), []
    for _ in range(50):
        net = ARCHITECTURES[name].network(4, 48, 96, heads=48, pooling=pooling).double()
        out = net(batch.x, batch.edge_index, batch.edge_weight, batch.batch)
        draws.append(
            torch.stack([out.detach() @ out.detach().T / 48, autograd_ntk(net, out[:, :1])])
        )
    std, mean = torch.std_mean(torch.stack(draws), dim=0)
    limit = torch.stack(ARCHITECTURES[name].graph_kernels(GRAPHS, pooling=pooling))
    size = limit.diagonal(dim1=1, dim2=2).sqrt()
    # Sampling error, plus the bias of order 1/width that deep networks have.
    assert (
        (mean - limit).abs() <= 4 * std / 50**0.5 + 0.02 * size[:, None] * size[..., None]
    ).all()


def test_graphs_without_features():
    (first, second, *_), _ = rings_and_paths()
    star = Data(edge_index=torch.tensor([[1, 2, 3, 4], [0, 0, 0, 0]]), num_nodes=5)
    architecture = gl.GIN(**VARIANCES)
    joint = architecture.graph_kernels([first, second, star])
    assert_same(architecture.graph_kernels([first], [second]), [k[:1, 1:2] for k in joint])
    linear = gl.FCN(depth=1).graph_kernels
    assert linear([first], [star, second]).nngp[0].tolist() == pytest.approx([0, 2 * 5])
    assert linear([first], [star], featureless="constant").nngp.item() == pytest.approx(4 * 5)


@pytest.mark.parametrize(
    ("graphs", "message"),
    [
        ([], "is empty"),
        ([GRAPHS[0], random_graph(3, 2, features=5)], "Graph 1: it has 5 features"),
        ([GRAPHS[0], Data(num_nodes=2)], "Graph 1: it has 0 features"),
        ([Data(x=torch.empty(0, 4))], "Graph 0: it has no nodes"),
        ([Data(torch.ones(2, 4), torch.tensor([[0], [2]])), GRAPHS[0]], "Graph 0: Edge 0"),
    ],
)
def test_bad_graphs(graphs, message):
    with pytest.raises(ValueError, match=message):
        gl.GIN().graph_kernels(graphs)


def test_fourteen_layers_of_sums_are_finite_or_refused():
    clique = Data(x=torch.rand(100, 3), edge_index=torch.ones(100, 100).nonzero().T)
    assert 1e50 < gl.GIN(depth=14).graph_kernels([clique]).ntk.item() < torch.inf
    with pytest.raises(OverflowError, match="float64"):
        gl.GIN(depth=14).graph_kernels([clique], dtype=torch.float32)
