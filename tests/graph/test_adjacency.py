import pytest
import torch
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import coalesce, get_laplacian, to_dense_adj

from gnn_limits.graph.adjacency import ADJACENCIES, Topology
from tests.helpers.graphs import random_graph


def operator(name, edge_index, edge_weight=None, nodes=3):
    topology = Topology.read(torch.as_tensor(edge_index), edge_weight, nodes)
    return torch.from_numpy(topology.operator(name).csr.toarray())


@pytest.fixture
def edges():
    data = random_graph(12, 30)
    return coalesce(data.edge_index, data.edge_weight)


def test_sym_is_pygs_normalisation_on_a_directed_graph(edges):
    index, weight = gcn_norm(*edges, num_nodes=12)
    expected = to_dense_adj(index, edge_attr=weight)[0].T
    torch.testing.assert_close(operator("sym", *edges, 12), expected)


@pytest.mark.parametrize(("name", "norm"), [("laplacian", None), ("normalized_laplacian", "sym")])
def test_laplacians_are_pygs(name, norm, edges):
    index, weight = get_laplacian(edges[0].flip(0), edges[1], norm, num_nodes=12)
    torch.testing.assert_close(operator(name, *edges, 12), to_dense_adj(index, edge_attr=weight)[0])


def test_a_small_graph_by_hand():
    edges, weights = [[0, 0, 1, 2], [1, 1, 1, 1]], torch.tensor([1.0, 2.0, 4.0, 2.0])
    assert operator("raw", edges, weights).tolist() == [[0, 0, 0], [2, 4, 2], [0, 0, 0]]
    assert operator("self_loops", edges).tolist() == [[1, 0, 0], [1, 1, 1], [0, 0, 1]]
    assert operator("row", edges, weights).tolist() == [[1, 0, 0], [0.25, 0.5, 0.25], [0, 0, 1]]
    assert operator("col", edges, weights).tolist() == [[1, 0, 0], [2, 0.5, 2], [0, 0, 1]]


@pytest.mark.parametrize("name", [name for name in ADJACENCIES if "pyg" not in name])
def test_repeated_edges_count_once(name, edges):
    twice = operator(name, edges[0].repeat(1, 2), None, 12)
    assert twice.isfinite().all()
    assert torch.equal(twice, operator(name, edges[0], None, 12))
