import copy

import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv, GCNConv
from torch_geometric.utils import coalesce

import gnn_limits as gl
from gnn_limits.graph.graph import Graph
from gnn_limits.graph.pyg import TYPES
from gnn_limits.primitives.dispatch import plain_path
from gnn_limits.primitives.edges import edge_sum
from tests.helpers.architectures import ARCHITECTURES
from tests.helpers.graphs import random_graph, suited
from tests.helpers.oracles import autograd_ntk, outputs_on

WITH_GAT = ARCHITECTURES | {"gat": gl.GAT(bias_var=0.2), "untied": gl.GAT(untied_weights=True)}


def test_standard_gcn_equals_pygs():
    data = random_graph(20, 50, 30, density=0.1)
    edges = coalesce(data.edge_index, data.edge_weight)
    net = gl.GCN().network(30, 3, 8, "standard").double()
    convs = torch.nn.ModuleList([GCNConv(30, 8), GCNConv(8, 3)]).double()
    ours = list(net.parameters())
    for conv, weight, bias in zip(convs, ours[::2], ours[1::2], strict=True):
        conv.lin.weight.data, conv.bias.data = weight.data, bias.data.normal_()
    expected = convs[1](convs[0](data.x, *edges).relu(), *edges)
    torch.testing.assert_close(net(data.x, *edges), expected)


@pytest.mark.parametrize(("output_heads", "last"), [(None, 2), (1, 1), (3, 3)])
def test_standard_gat_equals_pygs(output_heads, last):
    data = random_graph(20, 50)
    edges = coalesce(data.edge_index)
    net = gl.GAT().network(4, 3, 5, "standard", heads=2, output_heads=output_heads, concat=True)
    net.double()
    convs = [GATConv(4, 5, heads=2).double(), GATConv(10, 3, heads=last, concat=False).double()]
    for conv, step in zip(convs, net.steps[::2], strict=True):
        conv.lin.weight.data, conv.bias.data = step.values.weight.data, step.bias.data.normal_()
        conv.att_dst.data, conv.att_src.data = step.ends.weight.data.view(2, 1, conv.heads, -1)
    expected = convs[1](torch.nn.functional.leaky_relu(convs[0](data.x, edges), 0.2), edges)
    torch.testing.assert_close(net(data.x, edges), expected)


def test_output_heads_leave_the_hidden_layers_alone():
    both = gl.GATStar(first_layer="attention") + gl.GAT(depth=3)
    net = gl.GNNModule(both, 4, 3, width=5, heads=2, output_heads=1)
    assert [part.heads for part in net.modules() if hasattr(part, "heads")] == [2, 1, 2, 2, 1]
    with pytest.raises(ValueError, match="output_heads"):
        both.network(4, 3, output_heads=0)


@pytest.mark.parametrize("name", WITH_GAT)
def test_a_receptive_field_gives_the_same_outputs(name):
    data = suited(random_graph(30, 40, 20, density=0.15), WITH_GAT[name])
    net = WITH_GAT[name].network(20, 3, 8, heads=2, dropout=0.5).double().eval()
    part = net.forward_on(Graph.read(data, used=TYPES), np.array([7, 2]))
    torch.testing.assert_close(part, outputs_on(net, data)[[7, 2]])


@pytest.mark.parametrize("name", ["gcn", "skip", "gat-star", "gat"])
def test_torch_func_sees_through_a_network(name):
    data = random_graph(5, 9, 20, density=0.15)
    inputs = data.x, data.edge_index, data.edge_weight
    net = WITH_GAT[name].network(20, 1, 70, heads=2).double()
    parameters = dict(net.named_parameters())
    jacobians = torch.func.jacrev(lambda p: torch.func.functional_call(net, p, inputs))(parameters)
    jacobian = torch.cat([j.flatten(1) for j in jacobians.values()], dim=1)
    torch.testing.assert_close(jacobian @ jacobian.T, autograd_ntk(net, net(*inputs)))


def test_a_network_notices_another_or_a_changed_graph(tiny):
    net = gl.GCN().network(4, 2, 8).double()
    first = net(tiny.x, tiny.edge_index)
    tiny.edge_index[0] = 0
    fresh = copy.deepcopy(net)(tiny.x, tiny.edge_index)
    assert not torch.allclose(first, fresh)
    assert torch.equal(net(tiny.x, tiny.edge_index), fresh)
    assert net.float()(tiny.x, tiny.edge_index).dtype == torch.float32


def test_gradients_reach_the_features(tiny):
    net = gl.GCN(activation="erf").network(4, 2, 8).double()
    assert torch.autograd.gradcheck(lambda x: net(x, tiny.edge_index), tiny.x.requires_grad_())


@pytest.mark.parametrize("recipe", [gl.FCN, gl.GCN, gl.SkipGNN, gl.GAT, gl.GATStar])
def test_options(recipe, tiny):
    net = recipe().network(4, 2, 8, "standard", dropout=0.5, bias=False, concat=True)
    inputs = tiny.x, tiny.edge_index
    assert not any("bias" in name for name, _ in net.named_parameters())
    assert not torch.equal(net(*inputs), net(*inputs))
    assert torch.equal(net.eval()(*inputs), net(*inputs))
    assert net(*inputs).shape == (6, 2)


def test_the_compiled_edge_sum_has_first_and_second_derivatives():
    target, source = torch.randint(4, (2, 9))
    inputs = [
        torch.randn(shape, dtype=torch.float64).requires_grad_() for shape in [(9, 2), (4, 2, 3)]
    ]

    def summed(scores, values):
        return edge_sum(scores, values, target, source, 4)

    with plain_path():
        plain = summed(*inputs)
    torch.testing.assert_close(summed(*inputs), plain)
    assert torch.autograd.gradcheck(summed, inputs)
    assert torch.autograd.gradgradcheck(summed, inputs)


@pytest.mark.parametrize("density", [0.1, 1.0])
def test_input_dropout_keeps_the_mean(density):
    data = random_graph(10, 20, 30, density=density)
    net = gl.GCN(depth=1).network(30, 2, input_dropout=0.3).double()
    draws = torch.stack([net(data.x, data.edge_index) for _ in range(300)])
    error = (draws.mean(0) - net.eval()(data.x, data.edge_index)).abs()
    assert draws.std(0).max() > 0
    assert (error <= 4.5 * draws.std(0) / 300**0.5 + 1e-12).all()
