"""Sampled kernels, against plain autograd on wide networks and against the exact rules."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import coalesce

import gnn_limits as gl
from tests.helpers.oracles import relative_error
from tests.helpers.pyg_models import GCNII, Readouts, Stream

pytestmark = pytest.mark.filterwarnings("ignore:The kernels of", "ignore:Sparse")


def graph(seed=0, nodes=12):
    generator = torch.Generator().manual_seed(seed)
    edges = coalesce(torch.randint(nodes, (2, 3 * nodes), generator=generator))
    return Data(2 * torch.randn(nodes, 4, generator=generator), edges)


def with_features(data):
    return data.update({"edge_attr": 2 * data.x[data.edge_index[0], :3].roll(1, 0)})


class Between(nn.Module):
    """``steps`` between a first convolution and a last dense map."""

    def __init__(self, width, steps, **parts):
        super().__init__()
        self.enter, self.leave = pyg.GCNConv(4, width), nn.Linear(width, 1, bias=False)
        self.steps, self.parts = steps, nn.ModuleDict(parts)

    def forward(self, x, edge_index):
        return self.leave(self.steps(self.enter(x, edge_index), edge_index, **self.parts))


def convolved(width, conv):
    return Between(width, lambda h, e, conv: conv(h.relu(), e).relu(), conv=conv)


def dense_attention(h, e, query, key):
    return (2 * query(h) @ key(h).T / h.shape[1] ** 0.5).softmax(1) @ h


class Molecular(nn.Module):
    """Messages from edge features, a virtual node, and pooling by the maximum."""

    def __init__(self, width):
        super().__init__()
        self.enter, self.leave = nn.Linear(4, width), nn.Linear(width, 1, bias=False)
        self.conv = pyg.GINEConv(nn.Linear(width, width), train_eps=True, edge_dim=3)
        self.hub = nn.Linear(width, width)

    def forward(self, x, edge_index, edge_attr, batch):
        h = self.enter(x).relu()
        h = h + self.hub(pyg.global_mean_pool(h, batch))[batch]
        return self.leave(pyg.global_max_pool(self.conv(h, edge_index, edge_attr), batch))


SAMPLED = {
    "max": lambda w: pyg.GraphSAGE(4, w, 3, 1, aggr="max"),
    "GCNII": lambda w: GCNII(4, w, 1),
    "batch statistics": lambda w: pyg.GCN(4, w, 2, 1, norm="batch_norm"),
    "attention": lambda w: pyg.Sequential(
        "x, e",
        [(pyg.GATConv(4, w // 2, 2), "x, e -> x"), nn.ELU(), (pyg.GATv2Conv(w, 2), "x, e -> x")],
    ),
    "transformer": lambda w: convolved(w, pyg.TransformerConv(w, w // 2, 2, beta=True)),
    "dense attention": lambda w: Between(
        w, dense_attention, query=nn.Linear(w, w), key=nn.Linear(w, w)
    ),
    "GPS": lambda w: Between(
        w,
        lambda h, e, conv: conv(h, e, torch.arange(len(h)) // 5),
        conv=pyg.GPSConv(w, pyg.GCNConv(w, w), heads=2, norm=None),
    ),
    "recurrent": lambda w: convolved(w, pyg.GatedGraphConv(w, 2)),
    "weights by degree": lambda w: convolved(w, pyg.MFConv(w, w, 9)),
    "GLU": lambda w: Between(w, lambda h, e, f: F.glu(f(h)), f=nn.Linear(w, 2 * w)),
    "softmax aggregation": lambda w: convolved(w, pyg.GENConv(w, w, learn_t=True, norm="layer")),
    "cosines": lambda w: convolved(w, pyg.AGNNConv()),
    "edge functions": lambda w: convolved(w, pyg.EdgeConv(nn.Linear(2 * w, w))),
    "ARMA": lambda w: convolved(w, pyg.ARMAConv(w, w, 2, 3, shared_weights=True)),
    "PairNorm": lambda w: Between(w, lambda h, e, norm: norm(h.relu()).relu(), norm=pyg.PairNorm()),
    "one matrix twice": lambda w: Between(
        w, lambda h, e, f: f(h) + f(h + f(h).tanh()), f=nn.Linear(w, w)
    ),
    "a gate": lambda w: Between(w, lambda h, e, g: h * (3 * g(h)).sigmoid(), g=nn.Linear(w, 1)),
    "unit rows": lambda w: Between(w, lambda h, e: F.normalize(h.relu())),
    "a narrow last layer": lambda w: pyg.GIN(4, w, 2, 3, act="prelu"),
}


def by_autograd(build, *inputs, networks=48, rows=4):
    """The products of the first output with itself, and its NTK, in each of some networks."""
    torch.manual_seed(0)
    nngps, ntks = [], []
    for _ in range(networks):
        out = (model := build().train())(*inputs)[:rows, 0]
        weights = [p for p in model.parameters() if p.requires_grad]
        grads = [
            torch.autograd.grad(y, weights, retain_graph=True, materialize_grads=True) for y in out
        ]
        jacobian = torch.stack([torch.cat([g.flatten() for g in row]) for row in grads])
        nngps.append(torch.outer(out, out).detach())
        ntks.append(jacobian @ jacobian.T)
    return torch.stack(nngps).double(), torch.stack(ntks).double()


def centred(kernels):
    kernels = kernels - kernels.mean(-1, keepdim=True)
    return kernels - kernels.mean(-2, keepdim=True)


def assert_near_their_mean(limit, networks, slack=0.04):
    for ours, theirs in ((limit, networks), (centred(limit), centred(networks))):
        noise = theirs.std(0).norm() / len(theirs) ** 0.5
        assert ours.dist(theirs.mean(0)) < 3 * noise + slack * ours.norm()


@pytest.mark.parametrize("name", SAMPLED)
def test_wide_networks_have_the_kernels(name):
    architecture, data = gl.from_pyg(SAMPLED[name](192), tolerance=0.06), graph()
    if architecture.layers[0].sampler.stays_random:  # networks then differ far more than that
        architecture = gl.from_pyg(SAMPLED[name](192), tolerance=0.15)
    networks = by_autograd(lambda: SAMPLED[name](192), data.x, data.edge_index)
    for limit, theirs in zip(architecture.kernels(data, range(4), range(4)), networks, strict=True):
        assert_near_their_mean(limit, theirs)


@pytest.mark.filterwarnings("error:data.edge_attr")
def test_a_model_of_whole_graphs_with_edge_features(tmp_path):
    graphs = [with_features(graph(seed, 5 + seed)) for seed in range(12)]
    architecture, batch = gl.from_pyg(Molecular(128), tolerance=0.06), Batch.from_data_list(graphs)
    inputs = batch.x, batch.edge_index, batch.edge_attr, batch.batch
    _, theirs = by_autograd(lambda: Molecular(128), *inputs)
    assert_near_their_mean(architecture.graph_kernels(graphs).ntk[:4, :4], theirs)

    gp = gl.GraphGP(architecture, "ntk").fit(graphs, [float(g.num_nodes) for g in graphs])
    gp.save(path := tmp_path / "model.npz")
    with pytest.raises(ValueError, match=r"'Molecular'.*architecture="):
        gl.GraphGP.load(path)
    with pytest.raises(ValueError, match="another architecture"):
        gl.GraphGP.load(path, architecture=gl.from_pyg(Molecular(64), tolerance=0.06))
    loaded = gl.GraphGP.load(path, architecture=gl.from_pyg(Molecular(128), tolerance=0.06))
    torch.testing.assert_close(loaded.predict().mean, gp.predict().mean)
    torch.testing.assert_close(gp.predict(graphs[:3]).mean, gp.predict().mean[:3])
    lone = Data(torch.ones(1, 4), torch.empty(2, 0, dtype=torch.long), torch.empty(0, 3))
    torch.testing.assert_close(gp.predict([lone]).mean, gp.predict([lone, graphs[0]]).mean[:1])
    with pytest.raises(ValueError, match="edge_attr that it is built for"):
        architecture.graph_kernels([graph()])
    with pytest.raises(ValueError, match="Use graph_kernels"):
        architecture.kernels(graphs[0])


def gaussian(model):
    """The model with the first layers that the exact rules assume."""
    for parameter in model.parameters():
        if parameter.ndim > 1:
            nn.init.normal_(parameter, std=(3 * parameter.shape[-1]) ** -0.5)
    return model


@pytest.mark.filterwarnings("ignore:.* follows no usual")
@pytest.mark.parametrize("seed", range(3))
def test_the_errors_are_as_they_say(seed):
    torch.manual_seed(seed)
    model, data = gaussian(Stream(4, 64, 2)), graph(seed)
    exact = gl.from_pyg(model).kernels(data)
    assert not hasattr(exact, "ntk_stderr")
    nngp, ntk = sampled = gl.from_pyg(model, sample=True, seed=seed).kernels(data)
    assert max(relative_error(nngp, exact.nngp), relative_error(ntk, exact.ntk)) < 0.03
    for kind in ("nngp", "ntk"):
        gaps = (getattr(sampled, kind) - getattr(exact, kind)) / getattr(sampled, f"{kind}_stderr")
        assert 0.2 < gaps.square().mean().sqrt() < 3


@pytest.mark.filterwarnings("ignore:.* follows no usual")
@pytest.mark.parametrize("pooling", ["sum", "mean", "own"])
def test_pooled_kernels_are_the_exact_ones(pooling):
    torch.manual_seed(0)
    model = gaussian(Readouts(4, 64, 2) if pooling == "own" else Stream(4, 64, 2))
    request = [graph(seed, 4 + seed) for seed in range(4)], None, pooling.replace("own", "sum")
    exact, sampled = (gl.from_pyg(model, sample=s).graph_kernels(*request) for s in (False, True))
    assert max(map(relative_error, sampled, exact)) < 0.04


def test_one_hot_features_under_uniform_weights_get_a_warning_and_are_sampled_rightly():
    def model():
        return pyg.MLP([4, 512, 1], norm=None, bias=False)

    data = Data(torch.eye(4), torch.empty(2, 0, dtype=torch.long))
    theirs = by_autograd(model, data.x)[1].mean(0)
    with pytest.warns(UserWarning, match="about one feature.*sample=True"):
        exact = gl.from_pyg(model()).kernels(data).ntk
    with warnings.catch_warnings(action="error"):
        sampled = gl.from_pyg(model(), sample=True, tolerance=0.01).kernels(data).ntk
        gl.from_pyg(model()).kernels(data.update({"x": 1 + data.x}))
    assert relative_error(sampled, theirs) < 0.025 < relative_error(exact, theirs) < 0.1


def test_a_seed_repeats_them_and_a_tolerance_sets_the_effort():
    model, data, state = SAMPLED["max"](32), graph(), torch.get_rng_state()
    first, again, other, finer = (
        gl.from_pyg(model, seed=seed, tolerance=tolerance).kernels(data)
        for seed, tolerance in ((0, 0.1), (0, 0.1), (1, 0.1), (0, 0.03))
    )
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(first.ntk, again.ntk)
    assert not torch.equal(first.ntk, other.ntk)
    assert finer.ntk_stderr.norm() < min(0.011 * finer.ntk.norm(), 0.6 * first.ntk_stderr.norm())


def test_a_kernel_that_stays_random_says_so_and_has_its_spread():
    data = graph()
    with pytest.warns(UserWarning, match="stay random at any width"):
        architecture = gl.from_pyg(SAMPLED["a gate"](256), tolerance=0.3)
    _, theirs = by_autograd(lambda: SAMPLED["a gate"](256), data.x, data.edge_index)
    spread = float(theirs.std(0).norm() / theirs.mean(0).norm())
    assert architecture.kernels(data, range(4)).spread == pytest.approx(spread, rel=0.5)
    assert not gl.from_pyg(SAMPLED["max"](32)).layers[0].sampler.stays_random


def test_batch_statistics_are_the_default_of_every_measurement():
    data, model = graph(), SAMPLED["batch statistics"](512)
    for options in ({}, {"batch_statistics": False}):
        limit = gl.from_pyg(model, tolerance=0.1, **options).kernels(data).ntk
        assert relative_error(gl.empirical_ntk(model, data, **options).double(), limit) < 0.25
    assert limit.norm() < 0.5 * gl.empirical_ntk(model, data).norm()
    assert model.training
    assert not any(buffer.sum() not in (0, 512) for buffer in model.buffers())


@pytest.mark.parametrize("model", [pyg.GCN, pyg.GraphSAGE])
def test_a_sparse_adjacency_gives_the_kernels_of_its_edges(model):
    data = graph()
    data.edge_index = data.edge_index[:, data.edge_index[0] != data.edge_index[1]]
    architecture = gl.from_pyg(model(4, 32, 2, 2, norm="batch_norm"), tolerance=0.2)
    as_matrix = architecture.kernels(ToSparseTensor()(data.clone()))
    assert max(map(relative_error, as_matrix, architecture.kernels(data))) < 1e-3


def test_another_graph_gets_a_call_of_its_own():
    first, options = graph(), {"tolerance": 0.2}
    moved = Data(first.x + 2, first.edge_index)
    centring = pyg.Sequential(
        "x, e", [(nn.Linear(4, 32), "x -> x"), pyg.PairNorm(), nn.Linear(32, 1)]
    )
    architecture = gl.from_pyg(centring, **options)
    across, own = architecture.kernels(first, other=moved), architecture.kernels(first)
    assert max(map(relative_error, across, own)) < 1e-4


def test_another_graph_is_normalised_by_the_statistics_of_the_first():
    first, architecture = graph(), gl.from_pyg(pyg.MLP([4, 32, 1]), tolerance=0.2)
    few = Data(first.x[:2], torch.empty(2, 0, dtype=torch.long))
    across, own = architecture.kernels(first, other=few), architecture.kernels(first, cols=[0, 1])
    assert max(map(relative_error, across, own)) < 1e-4


def test_a_short_vector_that_nothing_drew_keeps_its_values():
    def model():
        own = nn.ParameterDict({"shares": nn.Parameter(torch.tensor([0.9, 0.1]))})
        return Between(192, lambda h, e, own: own.shares[0] * h + own.shares[1] * h.abs(), own=own)

    data = graph()
    _, theirs = by_autograd(model, data.x, data.edge_index)
    assert_near_their_mean(gl.from_pyg(model()).kernels(data, range(4), range(4)).ntk, theirs)


def test_a_graph_without_edges_has_no_messages():
    lone, model = (
        Data(graph().x, torch.empty(2, 0, dtype=torch.long)),
        SAMPLED["edge functions"](16),
    )
    assert not gl.from_pyg(model, tolerance=0.3).kernels(lone).nngp.any()


def test_it_serves_wherever_an_architecture_does():
    data = gl.load_dataset("KarateClub")
    architecture = gl.from_pyg(pyg.GraphSAGE(34, 64, 2, 4, aggr="max"), tolerance=0.1)
    kernels, ids = architecture.kernels(data), torch.arange(34).double()
    torch.testing.assert_close(
        gl.NodeKernel(architecture, data).double()(ids).to_dense(), kernels.ntk
    )
    torch.testing.assert_close(architecture.kernels(data, diag=True).ntk, kernels.ntk.diag())
    both = (architecture + gl.GCN()).kernels(data)
    torch.testing.assert_close(both.ntk, kernels.ntk + gl.GCN().kernels(data).ntk)
    torch.testing.assert_close(both.ntk_stderr, kernels.ntk_stderr)
    torch.testing.assert_close(
        pickle.loads(pickle.dumps(architecture)).kernels(data).ntk, kernels.ntk
    )

    train = data.train_mask
    expected = kernels.ntk[:, train] @ kernels.ntk[train][:, train].inverse()
    predicted = gl.TrainingDynamics(architecture, data).predict(np.inf)
    torch.testing.assert_close(predicted, expected @ F.one_hot(data.y[train]).double())
    priors = architecture, architecture + gl.GCN(), [architecture, gl.FCN()]
    for gp in (*(gl.NodeGP(p, "ntk") for p in priors), gl.NodeGP(architecture, inducing=3)):
        assert gp.fit(data).predict().probabilities.isfinite().all()
    with pytest.raises(ValueError, match="is GraphSAGE itself"):
        architecture.network(34, 4)
    with pytest.raises(ValueError, match="takes no further layers"):
        gl.Architecture([*architecture.layers, gl.layers.Dense()]).kernels(data)
    with pytest.raises(ValueError, match="no gradient"):
        architecture.kernels(Data(data.x.clone().requires_grad_(), data.edge_index))


def test_a_symmetric_block_is_that_of_any_other_request():
    architecture, data = gl.from_pyg(SAMPLED["max"](32), tolerance=0.3), graph(nodes=300)
    whole, turned = (architecture.kernels(data, cols=c) for c in (None, range(299, -1, -1)))
    torch.testing.assert_close(whole.ntk, turned.ntk.flip(1))


def test_a_sweep_sets_it_beside_the_networks():
    def model(width):
        return pyg.GraphSAGE(34, width, 2, 4, aggr="max")

    runs = gl.sweep(model, "KarateClub", [1024], seeds=2, steps=10).runs
    assert (runs[["ntk_error", "loss_distance"]] < 0.1).all(axis=None)


def test_a_graph_that_is_too_large_is_refused_with_a_size_that_fits():
    architecture = gl.from_pyg(SAMPLED["max"](32), tolerance=0.3)
    with pytest.raises(MemoryError, match=r"About ([\d,]+) nodes with") as refusal:
        architecture.kernels(graph(nodes=5000), [0], [0], max_memory="30MB")
    fitting = int(str(refusal.value).split("About ")[1].split()[0])
    assert architecture.kernels(graph(nodes=fitting * 9 // 10), [0], [0], max_memory="30MB").ntk > 0


def test_a_large_graph_is_refused_before_the_model_runs_on_it():
    def steps(h, e):
        assert len(h) < 100
        return h * h

    architecture = gl.from_pyg(Between(32, steps))
    with pytest.raises(MemoryError, match="would fit"):
        architecture.kernels(graph(nodes=10_000), [0], [0], max_memory="100MB")
