import pytest
import torch
from torch_geometric.nn import GCN

import gnn_limits as gl
from gnn_limits.models.network import seeded
from tests.helpers.architectures import ARCHITECTURES, VARIANCES
from tests.helpers.graphs import suited
from tests.helpers.oracles import autograd_ntk, outputs_on, relative_error

TRACED = gl.from_pyg(GCN(4, 16, 3, 2, jk="cat", norm="LayerNorm", norm_kwargs={"mode": "node"}))
NETWORKS = ARCHITECTURES | {"gat": gl.GAT(**VARIANCES), "traced": TRACED}
del NETWORKS["normalised"]  # it normalises its outputs


@pytest.mark.parametrize("name", NETWORKS)
def test_it_starts_with_the_same_ntk_and_smaller_outputs(name, tiny):
    data = suited(tiny, NETWORKS[name])

    def start(parameterization):
        with seeded(0):
            net = NETWORKS[name].network(4, 2, 16, parameterization, heads=2).double()
        outputs = outputs_on(net, data)
        return outputs, autograd_ntk(net, outputs)

    (lazy_outputs, lazy_ntk), (outputs, ntk) = start("ntk"), start("mup")
    assert relative_error(4 * outputs, lazy_outputs) < 1e-5
    assert relative_error(ntk, lazy_ntk) < 1e-5


@pytest.mark.parametrize(("parameterization", "ratio"), [("mup", 1), ("ntk", 1 / 4)])
def test_each_hidden_layer_moves_as_far_at_any_width(parameterization, ratio, tiny):
    """The coordinate check of Yang and Hu, at 16 times the width."""
    targets = 10 * torch.randn(6, 2, dtype=torch.float64)

    def moves(width):
        net = gl.GCN(3, **VARIANCES).network(4, 2, width, parameterization).double()
        hidden = []
        for step in net.steps:
            if step._get_name() == "Linear" and len(step.weight) == width:
                step.register_forward_hook(lambda *call: hidden.append(call[-1].detach()))
        optimizer = torch.optim.SGD(net.parameters(), lr=1e-3)
        (net(tiny.x, tiny.edge_index) - targets).square().sum().backward()
        optimizer.step()
        net(tiny.x, tiny.edge_index)
        return torch.stack([(hidden[k + 2] - hidden[k]).square().mean().sqrt() for k in (0, 1)])

    narrow, wide = (sum(moves(width) for _ in range(20)) for width in (64, 1024))
    assert (wide / narrow).tolist() == pytest.approx([ratio, ratio], rel=0.3)


def test_it_is_refused_under_adam():
    with pytest.raises(ValueError, match="Use optimizer='SGD'"):
        gl.GNNModule(gl.GCN(), 4, 2, parameterization="mup")
