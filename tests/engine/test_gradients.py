"""Kernels and networks are differentiable in the graph's features and edge weights."""

import re

import pytest
import torch
from torch.autograd import gradcheck
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.graph.adjacency import ADJACENCIES
from tests.helpers.architectures import ARCHITECTURES, VARIANCES
from tests.helpers.graphs import random_graph, suited
from tests.helpers.oracles import assert_same


def learnt(graph):
    graph.edge_weight.requires_grad_()
    return graph


def agrees(function, *inputs):
    """gradcheck moves its inputs in place, as an optimiser does."""
    return gradcheck(lambda *_: function(), inputs, fast_mode=True)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_blocks_and_diagonals(name):
    """The graph has self-loops, repeated edges, and a node that hears none."""
    data = suited(random_graph(9, 20, seed=3), architecture := ARCHITECTURES[name])
    requests = {}, {"rows": [0, 4], "cols": [4, 7, 2]}, {"rows": [1, 8], "diag": True}
    constant = [architecture.kernels(data, **request) for request in requests]
    learnt(data)
    for request, expected in zip(requests, constant, strict=True):
        assert_same(architecture.kernels(data, **request), expected)

    def entries():  # with the weights, since an architecture may read no edge
        kernels = (k for request in requests for k in architecture.kernels(data, **request))
        return torch.cat([data.edge_weight, *(kernel.flatten() for kernel in kernels)])

    assert agrees(entries, data.edge_weight)


@pytest.mark.parametrize(
    "adjacency", [name for name in ADJACENCIES if not re.search("unweighted|reversed_l", name)]
)
def test_each_adjacency_under_sparse_features(adjacency):
    data = learnt(random_graph(7, 16, features=30, density=0.15))
    if adjacency in (
        "pyg_sym",
        "pyg_reversed_sym",
    ):  # which refuses a node with two unequal self-loops
        data.edge_index[1] = (data.edge_index[0] + 1 + data.edge_index[1] % 6) % 7
    architecture = gl.GCN(activation="erf", adjacency=adjacency, **VARIANCES)
    assert agrees(lambda: architecture.kernels(data).ntk + data.edge_weight[0], data.edge_weight)


def test_an_edge_of_weight_0_has_a_gradient():
    data, architecture = random_graph(6, 11), gl.GCN(adjacency="raw", **VARIANCES)
    data.edge_index = torch.tensor([[0, 1, 2, 3], [1, 2, 0, 0]])
    data.edge_weight = torch.tensor([0.7, 0.0, -1.2, 0.0], dtype=torch.float64, requires_grad=True)
    assert gradcheck(lambda _: architecture.kernels(data).ntk, data.edge_weight)


def test_across_graphs_and_between_whole_graphs():
    graphs = [learnt(random_graph(4 + seed, 9, seed=seed)) for seed in range(3)]
    weights, gin = [graph.edge_weight for graph in graphs], gl.GIN(**VARIANCES)
    assert agrees(lambda: gin.kernels(graphs[0], other=graphs[1]).ntk, *weights[:2])
    assert agrees(lambda: gin.graph_kernels(graphs).ntk, *weights)
    kernel, ids = gl.GraphKernel(gin, graphs).double(), torch.arange(3)
    assert agrees(lambda: kernel(ids).to_dense(), *weights, kernel.raw_weight_var)


def test_a_node_kernel_follows_the_weights_that_its_data_has_now(tiny):
    architecture, ids = gl.GCN(**VARIANCES), torch.tensor([0, 2, 5])
    tiny.x.requires_grad_()
    kernel = gl.NodeKernel(architecture, learnt(tiny), ard_num_dims=4).double()
    inputs = tiny.x, tiny.edge_weight, kernel.raw_lengthscale
    assert gradcheck(lambda *_: kernel(ids).to_dense(), inputs)
    tiny.edge_weight = tiny.edge_weight.sigmoid()
    expected = architecture.kernels(tiny, ids, ids).ntk
    torch.testing.assert_close(kernel(ids).to_dense(), expected, rtol=1e-6, atol=0)


def test_sparse_tensors_pass_gradients_on(tiny):
    edges, weights = torch.tensor([[0, 1, 2], [1, 2, 0]]), torch.ones(3).double().requires_grad_()

    def ntk(x, weights):
        adj = torch.sparse_coo_tensor(edges, weights, (6, 6), check_invariants=True)
        return gl.GCN(**VARIANCES).kernels(Data(x=x.to_sparse(), adj=adj)).ntk

    assert gradcheck(ntk, (tiny.x.requires_grad_(), weights))


@pytest.mark.parametrize("architecture", [gl.APPNP(), gl.GATStar(), gl.GAT(adjacency="raw")])
def test_finite_networks(architecture):
    data, net = random_graph(7, 16, features=30, density=0.15), architecture.network(30, 2, 5)
    inputs = data.x, data.edge_index, data.edge_weight
    expected = net.double()(*inputs)
    learnt(data)
    torch.testing.assert_close(net(*inputs), expected)
    assert agrees(lambda: net(*inputs), data.edge_weight)


def test_a_gp_takes_the_weights_as_they_are(tiny):
    tiny.update({"y": torch.tensor([0, 1, 0, 1, 1, 0]), "train_mask": torch.arange(6) < 4})
    expected = gl.NodeGP(gl.GCN()).fit(tiny).predict().mean
    torch.testing.assert_close(gl.NodeGP(gl.GCN()).fit(learnt(tiny)).predict().mean, expected)
