import pytest
import torch
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.nn import GAT, GCN, GraphSAGE, global_mean_pool

import gnn_limits as gl
from tests.helpers.architectures import ARCHITECTURES
from tests.helpers.graphs import random_graph, suited
from tests.helpers.oracles import autograd_ntk, outputs_on, relative_error


@pytest.mark.parametrize("name", [*ARCHITECTURES, "gat"])
@pytest.mark.parametrize("width", [3, 48])
def test_our_networks_equal_autograd(name, width):
    architecture = ARCHITECTURES.get(name, gl.GAT(bias_var=0.3))
    data = suited(random_graph(14, 16, 40, density=0.15), architecture)
    net, nodes = architecture.network(40, 2, width, heads=2).double(), [3, 0, 3, 9, 12]
    expected = autograd_ntk(net, outputs_on(net, data)[nodes])
    assert relative_error(gl.empirical_ntk(net, data, nodes), expected) < 1e-12


class Tangled(nn.Module):
    """Uses one weight three times, works in place, pools, and has frozen and idle parameters."""

    def __init__(self):
        super().__init__()
        self.frozen, self.shared = nn.Linear(30, 30).requires_grad_(False), nn.Linear(30, 30)
        self.idle, self.gain = nn.Linear(2, 2), nn.Parameter(torch.tensor(0.7))

    def forward(self, x, edge_index, batch):
        hidden = self.shared(self.shared(self.frozen(x)).relu_()) @ self.shared.weight
        return global_mean_pool(self.gain * hidden, batch)[:, 0]


@pytest.mark.parametrize(("max_memory", "batch_statistics"), [(None, True), ("150kB", False)])
@pytest.mark.parametrize("model", [GCN, GAT, GraphSAGE])
def test_pygs_models_equal_autograd(model, max_memory, batch_statistics):
    data = random_graph(30, 35, 30)
    net = model(30, 40, 2, 3, dropout=0.5, norm="batch_norm").double()
    ours = gl.empirical_ntk(net, data, max_memory=max_memory, batch_statistics=batch_statistics)
    net.eval().norms.train(batch_statistics)
    expected = autograd_ntk(net, net(data.x, data.edge_index, data.edge_weight))
    assert relative_error(ours, expected) < 1e-12


def test_batch_normalisation_couples_all_nodes(tiny):
    net = gl.GCN().network(4, 2, 8, batch_norm=True).double()
    expected = autograd_ntk(net, net(tiny.x, tiny.edge_index, tiny.edge_weight))
    assert relative_error(gl.empirical_ntk(net, tiny), expected) < 1e-12


def test_a_tangled_module_equals_autograd():
    batch = Batch.from_data_list([random_graph(3, 4, 30, seed) for seed in range(4)])
    net = Tangled().double()
    expected = autograd_ntk(net, net(batch.x, batch.edge_index, batch.batch)[:, None])
    assert relative_error(gl.empirical_ntk(net, batch), expected) < 1e-12


def test_the_network_and_the_random_state_are_left_alone(tiny):
    net = gl.GCN().network(4, 2, 8, dropout=0.5, input_dropout=0.5, batch_norm=True)
    net.steps[0].eval()
    state, modes = torch.get_rng_state(), [m.training for m in net.modules()]
    with torch.inference_mode():
        inside = gl.empirical_ntk(net, tiny.clone())
    assert torch.equal(gl.empirical_ntk(net, tiny), inside)
    assert torch.equal(torch.get_rng_state(), state)
    assert [m.training for m in net.modules()] == modes
    assert all(p.grad is None for p in net.parameters())


def test_a_budget_too_small_for_one_node_is_refused(tiny):
    with pytest.raises(MemoryError, match="Raise max_memory"):
        gl.empirical_ntk(gl.GCN().network(4, 2), tiny, max_memory=100)


def test_monte_carlo_errors_are_standard_errors(tiny):
    exact = ARCHITECTURES["gcn"].kernels(tiny)  # with one hidden layer, no bias at any width
    estimate = gl.monte_carlo_kernels(ARCHITECTURES["gcn"], tiny, width=16, samples=60)
    for mean, error, limit in zip(estimate[:2], estimate[2:], exact, strict=True):
        assert 0.2 < ((mean - limit) / error).abs().max() < 4


def test_softmax_gat_without_attention_is_a_mean_aggregation(tiny):
    tiny.edge_weight = None
    estimate = gl.monte_carlo_kernels(gl.GAT(attention_var=0.0), tiny, heads=4)
    exact = gl.GCN(activation="leaky_relu", adjacency="row").kernels(tiny)
    assert ((estimate.ntk - exact.ntk).abs() <= 4 * estimate.ntk_stderr + 1e-12).all()
