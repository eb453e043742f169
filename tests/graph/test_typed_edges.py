"""Edges with types. The ``relational`` architecture also goes through every test of all of them."""

import pickle

import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import RGCNConv

import gnn_limits as gl
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.pyg import TYPES
from gnn_limits.layers import Activation, Aggregate, Dense
from tests.helpers.architectures import ARCHITECTURES
from tests.helpers.graphs import random_graph, suited
from tests.helpers.oracles import assert_same, relative_error

RELATIONAL = ARCHITECTURES["relational"]


@pytest.fixture
def data():
    """It is directed, and joins nodes 0 and 1 by edges of two types."""
    drawn = torch.cat([torch.randint(7, (2, 22)), torch.randint(3, (1, 22))])
    *pairs, types = torch.cat([drawn, torch.tensor([[0, 0], [1, 1], [0, 2]])], 1).unique(dim=1)
    return Data(torch.randn(7, 4).double(), torch.stack(pairs), edge_type=types)


class RGCN(nn.Module):
    def __init__(self, width, **options):
        super().__init__()
        self.first, self.second = RGCNConv(4, width, 3, **options), RGCNConv(width, 1, 3, **options)

    def forward(self, x, edge_index, edge_type):
        return self.second(self.first(x, edge_index, edge_type).relu(), edge_index, edge_type)


def test_the_finite_form_computes_what_rgcnconv_does(data):
    net = gl.Architecture(RELATIONAL.layers[:1]).network(4, 5, parameterization="standard").double()
    conv = RGCNConv(4, 5, 3).double()
    root, *by_type = (p for p in net.parameters() if p.ndim == 2)
    conv.root.data, conv.weight.data = root.T, torch.stack([weight.T for weight in by_type])
    expected = conv(data.x, data.edge_index, data.edge_type)
    torch.testing.assert_close(net(data.x, data.edge_index, edge_type=data.edge_type), expected)


@pytest.mark.parametrize("options", [{}, {"aggr": "add", "root_weight": False}])
def test_wide_rgcnconvs_have_the_kernels(options, data):
    limit = gl.from_pyg(RGCN(512, **options)).kernels(data)
    assert not hasattr(limit, "ntk_stderr")
    estimate = gl.monte_carlo_kernels(lambda w: RGCN(w, **options), data, width=512, samples=40)
    assert relative_error(estimate.ntk, limit.ntk) < 0.03
    assert ((estimate.nngp - limit.nngp).abs() <= 4 * estimate.nngp_stderr + 1e-12).all()


def test_one_rgcnconv_has_its_ntk_exactly(data):
    conv = RGCNConv(4, 3, 3).double()
    torch.testing.assert_close(gl.from_pyg(conv).kernels(data).ntk, gl.empirical_ntk(conv, data))


@pytest.mark.filterwarnings("ignore:The kernels of")
def test_shared_bases_are_sampled(data):
    limit = gl.from_pyg(RGCN(128, num_bases=2), tolerance=0.4).kernels(data)
    estimate = gl.monte_carlo_kernels(lambda w: RGCN(w, num_bases=2), data, width=128, samples=40)
    assert limit.ntk.dist(estimate.ntk) < 3 * (limit.ntk_stderr + estimate.ntk_stderr).norm()


@pytest.mark.parametrize("adjacency", ["sym", "mean", "raw", "laplacian"])
@pytest.mark.parametrize("edge_type", [1, 7])
def test_a_type_is_the_graph_of_its_edges_alone(adjacency, edge_type):
    def network(aggregate):
        return gl.Architecture([aggregate, Dense(1.3, 0.2), Activation(), aggregate, Dense()])

    data = suited(random_graph(12, 60), RELATIONAL)
    alone = data.edge_subgraph(data.edge_type == edge_type)
    del alone.edge_type
    typed = network(Aggregate(adjacency, edge_type)).kernels(data)
    assert_same(typed, network(Aggregate(adjacency)).kernels(alone))


def test_types_are_part_of_a_graph_wherever_it_goes(data):
    graph = Graph.read(data, used=TYPES)
    assert pickle.loads(pickle.dumps(graph)).fingerprint() == graph.fingerprint()
    order = torch.randperm(data.num_edges)
    assert Graph.read(data.edge_subgraph(order), used=TYPES).fingerprint() == graph.fingerprint()
    before = graph.fingerprint()
    data.edge_type += 1
    assert Graph.read(data, used=TYPES).fingerprint() != graph.fingerprint() == before


@pytest.mark.parametrize(
    ("types", "message"),
    [
        (lambda count: None, "the graph has none"),
        (lambda count: torch.zeros(count, 3), "argmax"),
        (lambda count: torch.full((count,), 0.5), "holds 0.5"),
        (lambda count: torch.full((count,), -1), "holds -1"),
    ],
)
def test_missing_or_malformed_types_are_refused(types, message, data):
    data.edge_type = types(data.num_edges)
    with pytest.raises(ValueError, match=message):
        RELATIONAL.kernels(data)


def test_a_set_must_have_types_throughout(data):
    plain, lone = random_graph(4, 5), random_graph(1, 0)
    assert RELATIONAL.graph_kernels([data, lone]).ntk.shape == (2, 2)
    with pytest.raises(ValueError, match="Graph 1 has no edge_type"):
        RELATIONAL.graph_kernels([data, plain])


def test_a_network_says_that_it_ignores_types(data):
    with pytest.warns(UserWarning, match="edge_type is not used"):
        gl.empirical_ntk(gl.GCN().network(4, 1, 8), data)
