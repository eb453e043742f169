"""The kernels of a traced model are the limits of that model's own class."""

import copy
import re
from operator import attrgetter

import pytest
import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.utils import coalesce

import gnn_limits as gl
from gnn_limits.models.description import describe, rebuild_architecture
from tests.helpers.graphs import random_graph
from tests.helpers.oracles import relative_error
from tests.helpers.pyg_models import GCNII, MODELS

pytestmark = pytest.mark.filterwarnings("ignore:The graph's edge weights", "ignore:Most nodes")


@pytest.fixture
def data():
    graph = random_graph(6, 12)
    graph.edge_index, graph.edge_weight = coalesce(graph.edge_index, graph.edge_weight)
    return graph


@pytest.mark.parametrize("name", MODELS)
def test_the_users_class_and_our_finite_form_have_the_kernels(name, data):
    architecture = gl.from_pyg(MODELS[name](4, 128, 1))
    limit = architecture.kernels(data)
    theirs = gl.monte_carlo_kernels(lambda w: MODELS[name](4, w, 1), data, width=128, samples=24)
    ours = gl.monte_carlo_kernels(architecture, data, width=96, samples=16)
    for estimate in (theirs, ours):
        for kind in ("nngp", "ntk"):
            mean, exact = getattr(estimate, kind), getattr(limit, kind)
            allowed = 5 * getattr(estimate, f"{kind}_stderr") + 0.03 * exact.diag().mean()
            assert ((mean - exact).abs() <= allowed).all()
        assert relative_error(estimate.ntk, limit.ntk) < 0.2
    assert rebuild_architecture(describe(architecture)) == architecture
    assert architecture == gl.from_pyg(MODELS[name](4, 128, 1))


def test_a_linear_model_has_its_ntk_exactly(data):
    model = pyg.GraphConv(4, 3).double()
    torch.testing.assert_close(gl.from_pyg(model).kernels(data).ntk, gl.empirical_ntk(model, data))


def test_a_graph_with_other_features_is_refused(data):
    with pytest.raises(ValueError, match="built for 9 features, and the graph has 4"):
        gl.from_pyg(pyg.GCN(9, 16, 2, 3)).kernels(data)


@pytest.mark.parametrize(
    "register",
    ["register_forward_hook", "register_message_forward_hook", "lin.register_forward_hook"],
)
def test_a_hook_on_a_convolution_counts(register, data):
    model = pyg.GCNConv(4, 3).double()
    plain = gl.from_pyg(model).kernels(data).ntk
    attrgetter(register)(model)(lambda conv, given, out: 3 * out)
    hooked = gl.from_pyg(model).kernels(data).ntk
    torch.testing.assert_close(hooked, gl.empirical_ntk(model, data))
    assert not torch.allclose(hooked, plain)


class Normalised(nn.Module):
    """It is linear, and takes its weights from ``edge_attr``."""

    def __init__(self):
        super().__init__()
        self.norm, self.conv = nn.BatchNorm1d(4), pyg.GCNConv(4, 100)
        self.norm.weight.requires_grad_(False)

    def forward(self, x, edge_index, edge_attr=None):
        return self.conv(self.norm(x), edge_index, edge_attr)


def test_a_shift_and_weights_in_edge_attr_count(data):
    data.edge_attr, data.edge_weight = data.edge_weight, None
    model, ntks = Normalised().double(), []
    for is_learnt in (False, True):
        model.norm.bias.requires_grad_(is_learnt)
        limit = gl.from_pyg(model, batch_statistics=False).kernels(data).ntk
        ntks.append((limit, gl.empirical_ntk(model, data, batch_statistics=False)))
    (frozen, measured), (learnt, measured_with_shift) = ntks
    torch.testing.assert_close(frozen, measured)
    # The shift's share is the mean square of 400 weights, which varies by 5%.
    assert relative_error(learnt - frozen, measured_with_shift - measured) < 0.2


def test_the_model_is_left_as_it_was_and_a_gp_takes_its_architecture(data):
    model, karate = MODELS["tutorial"](34, 64, 4), gl.load_dataset("KarateClub")
    before, state = model.eval()(karate), torch.get_rng_state()
    architecture = gl.from_pyg(model.train())
    assert model.training
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(model.eval()(karate), before)
    prediction = gl.NodeGP(architecture, "ntk").fit(karate).predict(karate.test_mask)
    assert prediction.scores(karate.y[karate.test_mask])["accuracy"] > 0.6
    for build in (gl.NodeGP, lambda model: gl.GNNModule(model, 34, 4)):
        with pytest.raises(TypeError, match="from_pyg"):
            build(model)


class Model(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.conv, self.linear, self.steps = pyg.GCNConv(4, 8), nn.Linear(8, 8), steps
        self.spread, self.copy = pyg.APPNP(1, 0.1), copy.deepcopy(self.linear)

    def forward(self, x, edge_index):
        return self.steps(self, self.conv(x, edge_index), edge_index)


@pytest.mark.filterwarnings("ignore:The kernels of")
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GCNII(4, 8, 2), r"convs.0 \(GCN2Conv\)"),
        (pyg.GAT(4, 8, 2, 2), r"convs.0 \(GATConv\)"),
        (pyg.GraphSAGE(4, 8, 2, 2, aggr="max"), "no fixed multiples"),
        (pyg.GCN(4, 8, 2, 2, jk="max"), "stack in jk"),
        (pyg.GCN(4, 8, 2, 2, norm="batch_norm"), r"in norms.0.module"),
        (Model(lambda m, h, e: m.linear(m.linear(h).relu())), "linear.weight a second time"),
        (Model(lambda m, h, e: m.linear(h.relu().tanh())), "tanh has no rule.*Gaussian input"),
        (Model(lambda m, h, e: m.linear(h * h)), "more than a fixed number"),
        (Model(lambda m, h, e: m.linear(h) / len(h)), "depends on the size of the graph"),
        (Model(lambda m, h, e: m.linear(h) - h.mean(0)), "joins pooled features"),
        (Model(lambda m, h, e: m.spread(h, e[:, ::2])), "no fixed multiples"),
    ],
)
def test_what_has_no_exact_rule_is_sampled_and_says_why(model, message):
    (layer,) = gl.from_pyg(model).layers
    assert re.search(message, layer.because)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Model(lambda m, h, e: m.linear(h.softmax(1))), "softmax has no rule.*ranks the channels"),
        (Model(lambda m, h, e: m.linear(h.cumsum(1))), "cumsum has no rule"),
        (Model(lambda m, h, e: m.linear(h * h[:, :1])), "picks single channels"),
        (Model(lambda m, h, e: m.linear(h[h[:, 0].argsort()])), "as top-k does"),
        (Model(lambda m, h, e: m.linear(h / h.max().item())), "reads a value"),
        (Model(lambda m, h, e: m.linear(torch.fft.fft(h).real)), "fft"),
        (Model(lambda m, h, e: m.linear(m.linear(h) @ m.linear.weight)), "again, but transposed"),
        (Model(lambda m, h, e: h.sum(0, keepdim=True).mean(0)), "no row for each node"),
        (Model(lambda m, h, e: torch.no_grad()(m.linear)(h)), "under no_grad"),
        (Model(lambda m, h, e: nn.functional.dropout(h)), "training=self.training"),
        (Model(lambda m, h, e: m.copy(m.linear(h))), "copy.weight is a copy of linear.weight"),
        (Model(lambda m, h, e: (h, h)), "not one tensor"),
    ],
)
def test_what_has_no_rule_is_refused_by_name(model, message):
    with pytest.raises(ValueError, match=f"{message}.*monte_carlo_kernels"):
        gl.from_pyg(model)


@pytest.mark.filterwarnings("ignore:linear.weight follows")
def test_what_is_read_in_a_particular_way_gets_a_warning():
    plain = gl.from_pyg(Model(lambda m, h, e: m.linear(h.relu())))
    with pytest.warns(UserWarning, match="those of the logits"):
        assert gl.from_pyg(Model(lambda m, h, e: m.linear(h.relu()).log_softmax(1))) == plain
    assert gl.from_pyg(Model(lambda m, h, e: m.linear((h.view(-1, 8).relu_(), h)[1]))) == plain
    with pytest.warns(UserWarning, match="hidden layer of width 2"):
        gl.from_pyg(pyg.MLP([4, 2, 3], norm=None))
    model = Model(lambda m, h, e: m.linear(h))
    nn.init.normal_(model.linear.weight, std=5)
    with pytest.warns(UserWarning, match="linear.weight follows no usual"):
        assert gl.from_pyg(model).layers[-1].weight_var == pytest.approx(8 * 25, rel=0.5)
    nn.init.uniform_(model.linear.weight)
    with pytest.raises(ValueError, match=r"linear\.weight does not have mean 0"):
        gl.from_pyg(model)
    nn.init.eye_(model.linear.weight)
    with pytest.raises(ValueError, match=r"linear\.weight is neither random nor"):
        gl.from_pyg(model)


def test_two_biases_that_are_alike_by_chance_are_accepted():
    model = pyg.MLP([4, 8, 2], norm=None)
    expected = gl.from_pyg(model)
    model.lins[-1].bias.data = torch.tensor([0.200, 0.201])
    assert gl.from_pyg(model) == expected
