"""``NodeGP()``: its input layers, its parts, and what it learns."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.utils import coalesce, remove_self_loops

import gnn_limits as gl
from gnn_limits.data.dataset import Dataset
from gnn_limits.data.holding_out import Scheme
from gnn_limits.gp import fitting
from gnn_limits.gp.settings import Settings
from gnn_limits.gp.solvers.cholesky import Cholesky
from gnn_limits.gp.tuning import default_prior
from gnn_limits.gp.tuning.held_out import HeldOutLoss
from gnn_limits.graph.graph import Graph
from gnn_limits.layers import Aggregate, Dense
from gnn_limits.layers.inputs import Columns, LogDegree, OneHot, Propagated, Standardised, Words
from gnn_limits.models.architecture import Sum
from gnn_limits.priors import node_parts as parts
from tests.helpers.graphs import edgeless, random_graph, regression
from tests.helpers.oracles import assert_same, limit_kernel, relative_error, sampled_kernels

NODES = 300


def mixed_graph(nodes=NODES, seed=0):
    """A directed graph with three measured columns and seventy words."""
    data, words = random_graph(nodes, 4 * nodes, 3, seed), random_graph(nodes, 0, 70, seed + 1, 0.2)
    data.x = torch.cat([10 + 3 * data.x, (words.x != 0).double()], 1)
    return data


def labelled(data, y, train=200, noise=0.1):
    ids = torch.arange(data.num_nodes)
    data.y = y + noise * y.std() * torch.randn(len(y)) if y.is_floating_point() else y
    data.train_mask, data.test_mask = ids < train, ids >= train
    return data


def neighbours_mean(data, values):
    (source, target), weights = data.edge_index, data.edge_weight
    total = torch.zeros_like(values).index_add(0, target, weights * values[source])
    return total / torch.zeros_like(values).index_add(0, target, weights).clamp_min(1e-9)


def score(gp, data):
    return next(iter(gp.predict(data.test_mask).scores(data.y[data.test_mask]).values()))


@pytest.fixture(scope="module")
def fitted():
    torch.manual_seed(0)
    data = mixed_graph(120)
    y = data.x[:, 0] / 3 + 2 * data.x[:, 5] + neighbours_mean(data, data.x[:, 1])
    return gl.NodeGP().fit(data := labelled(data, y, train=80, noise=0.3)), data


def test_each_input_is_the_matrix_that_it_names():
    data = random_graph(7, 15, 5)
    data.edge_index, data.edge_weight = remove_self_loops(
        *coalesce(data.edge_index, data.edge_weight)
    )
    x, graph = data.x, Graph.read(data)
    ones = Data(x=7**0.5 * torch.eye(7).double(), edge_index=data.edge_index)
    ones.edge_weight = data.edge_weight
    senders = torch.zeros(7, 7).index_put(tuple(data.edge_index.flip(0)), torch.tensor(1.0))
    words = x * torch.tensor([1, 0, 1, 1, 1])
    expected = {
        Columns((3, 1)): x[:, [3, 1]],
        Words(5, (1,), unit=True): words / words.square().mean(1, keepdim=True).sqrt(),
        OneHot(7): ones.x,
        LogDegree(): senders.sum(1, keepdim=True).double().log1p(),
        Propagated(Columns((2,)), (0.5, 2.0), "mean"): (
            0.5 * x[:, 2] + 2 * neighbours_mean(data, x[:, 2])
        )[:, None],
        Standardised.on(graph, Words(5)): (x - x.mean(0)) / x.std(0, correction=0),
    }
    for source, matrix in expected.items():
        rest = [Aggregate("row"), Dense(1.3, 0.2)]
        ones.x = matrix
        assert_same(
            gl.Architecture([source, *rest]).kernels(data), gl.Architecture(rest).kernels(ones)
        )


def test_wide_networks_of_all_parts_have_their_kernels():
    data = mixed_graph(6)
    offered = list(parts.NodeOffer(Graph.read(data), 6))
    assert len(offered) == 32  # three are for the outgoing edges, and eleven go either way
    for part in offered:
        draws = sampled_kernels(part, data, draws=12)
        for sampled, limit in zip(draws, part.kernels(data), strict=True):
            assert relative_error(sampled.mean(0), limit) < 0.25, part.name


@given(st.integers(0, 10_000), st.sampled_from(["nngp", "ntk"]))
def test_a_product_with_the_kernel_equals_that_of_its_block(seed, kind):
    data, rng = mixed_graph(12, seed), np.random.default_rng(seed)
    offered = list(parts.NodeOffer(Graph.read(data), 12))
    kernel = limit_kernel(Sum([offered[i] for i in rng.choice(len(offered), 3)]), data, kind)
    rows, cols, weights = rng.choice(12, 5), rng.choice(12, 4), torch.randn(4, 2).double()
    whole = kernel.block(np.arange(12), np.arange(12))
    assert relative_error(kernel.matmul(rows, cols, weights), whole[rows][:, cols] @ weights) < 1e-6
    assert relative_error(kernel.diag(rows), whole.diag()[rows]) < 1e-6


@pytest.mark.parametrize("classes", [0, 3])
def test_the_held_out_loss_equals_refitting_without_each_node(classes):
    y = torch.arange(9) % 3 if classes else torch.randn(9, 1).double()
    data = edgeless(y, train_mask=torch.arange(6), val_mask=torch.arange(6, 9))
    dataset = Dataset.of(data).for_fitting()
    factor = torch.randn(9, 4).double().requires_grad_()
    kernel, means = factor @ factor.T, []
    for node in range(9):
        others = [other for other in range(6) if other != node]
        gram = kernel[others][:, others] + 0.3 * torch.eye(len(others)).double()
        means.append(kernel[node, others] @ torch.linalg.solve(gram, dataset.targets[others]))
    means = dataset.likelihood.restored(torch.stack(means))
    if classes:
        centred = means - means.mean(1, keepdim=True)
        logits = 2 * centred / centred.norm(dim=1, keepdim=True).sqrt()
        expected = -logits.log_softmax(1)[range(9), y].sum()
    else:
        expected = 4.5 * ((means - y) / dataset.likelihood.spread).square().mean().log()
    loss = HeldOutLoss(dataset, Scheme(dataset), torch.float64)(kernel[:, :6], 0.3, 2.0)
    torch.testing.assert_close(loss, expected)
    gradients = (torch.autograd.grad(each, factor, retain_graph=True) for each in (loss, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("source", ["own features", "neighbours' features", "the graph alone"])
def test_it_names_what_the_target_was_made_from(source):
    data = mixed_graph()
    hidden = neighbours_mean(data, torch.randn(NODES).double())
    y = {
        "own features": data.x[:, 3:9].sum(1),
        "neighbours' features": neighbours_mean(data, data.x[:, 3:9].sum(1)),
        "the graph alone": hidden,
    }[source]
    gp = gl.NodeGP().fit(labelled(data, y, train=250, noise=0.2))
    assert gp.summary.startswith(source)
    assert sum(gp.fitted_values["weights"].values()) == pytest.approx(1)


def test_neighbours_of_the_other_class_need_no_features():
    sides = torch.stack([2 * torch.randint(100, (900,)), 2 * torch.randint(100, (900,)) + 1])
    data = Data(x=torch.ones(200, 1), edge_index=torch.cat([sides, sides.flip(0)], 1))
    assert score(gl.NodeGP().fit(labelled(data, torch.arange(200) % 2, train=20)), data) > 0.95


def test_weighted_columns_see_past_useless_ones():
    data = random_graph(NODES, 0, features=20)
    labelled(data, (2 * data.x[:, 0]).sin() * data.x[:, 1])
    assert score(gl.NodeGP().fit(data), data) > 0.5
    assert score(gl.NodeGP(gl.FCN(3, bias_var=0.1), "ntk", learn=()).fit(data), data) < 0.2


def test_its_posterior_is_that_of_its_architecture(fitted):
    gp, data = fitted
    values, centre = gp.fitted_values, data.y[:80].mean()
    prior = values["scale"] * gp.architecture.kernels(data).ntk
    gain = torch.linalg.solve(prior[:80, :80] + values["noise"] * torch.eye(80), prior[:80, 80:]).T
    prediction = gp.predict(data.test_mask)
    close = {"rtol": 1e-5, "atol": 1e-5}
    torch.testing.assert_close(prediction.mean, centre + gain @ (data.y[:80] - centre), **close)
    latent = (prior[80:, 80:] - gain @ prior[:80, 80:]).diag()
    plain = replace(gp._model, allows_for_distance=False).predict(np.arange(80, 120))
    torch.testing.assert_close(plain.latent_variance, latent, **close)
    assert (prediction.latent_variance >= plain.latent_variance).all()  # more, far from labels
    network = gp.architecture.network(data.num_features, 1, width=8).double()
    assert network(data.x, data.edge_index, data.edge_weight).shape == (120, 1)


def test_it_saves_streams_and_predicts_another_graph(fitted, tmp_path):
    gp, data = fitted
    gp.save(tmp_path / "model.npz")
    loaded = gl.NodeGP.load(tmp_path / "model.npz", data, max_memory="300KB")
    assert loaded.summary == gp.summary
    torch.testing.assert_close(loaded.predict().interval(), gp.predict().interval())
    torch.testing.assert_close(gp.predict(variance=False).mean, gp.predict().mean)
    assert gp.predict(data=mixed_graph(40, seed=5)).std.shape == (40,)


def test_it_runs_under_nystrom_and_by_likelihood(fitted):
    gp, data = fitted
    for options in ({"inducing": 70}, {"method": "marginal_likelihood"}):
        assert score(gl.NodeGP(**options).fit(data), data) > score(gp, data) - 0.15


def test_test_labels_change_nothing(fitted):
    gp, data = fitted[0], fitted[1].clone()
    data.y[data.test_mask] = 1e6
    assert torch.equal(gl.NodeGP().fit(data).predict().mean, gp.predict().mean)


def test_update_takes_in_labels_at_the_fitted_values(fitted):
    data = fitted[1].clone()
    gp, data.train_mask = gl.NodeGP().fit(fitted[1]), torch.arange(120) != 119
    before, without = gp.fitted_values["weights"], gp.update(data).predict([119])
    data.train_mask[119] = True
    assert gp.update(data).fitted_values["weights"] == before
    assert float(gp.leave_one_out().mean[119]) == pytest.approx(float(without.mean), abs=0.02)


def test_a_part_that_costs_too_much_is_left_out_with_a_note(monkeypatch, capsys):
    monkeypatch.setattr(parts, "_MOST_WALK_OPERATIONS", 1)
    data = mixed_graph(60)
    gp = gl.NodeGP().fit(labelled(data, data.x[:, 0], train=40, noise=0.5))
    assert '"long walks"' in capsys.readouterr().err
    assert "long walks" not in gp.fitted_values["weights"]


def test_a_feature_that_gives_the_target_away_brings_a_warning():
    data = random_graph(100, 200)
    with pytest.warns(UserWarning, match="noise ended at its lower bound"):
        gl.NodeGP().fit(labelled(data, data.x[:, 0], train=80, noise=0))


def test_nodes_that_nothing_tells_apart_are_refused():
    data = Data(x=torch.ones(10, 2), edge_index=torch.zeros(2, 0).long())
    with pytest.raises(ValueError, match="tell the training nodes apart"):
        gl.NodeGP().fit(labelled(data, torch.randn(10), train=8))


def test_the_kernel_of_the_tuning_sample_is_reused_as_it_would_be_computed(monkeypatch):
    monkeypatch.setattr(default_prior, "_SAMPLE", 40)
    dataset, known = Dataset.of(regression(80, 50)), []
    reuse = Cholesky.reuse
    monkeypatch.setattr(Cholesky, "reuse", lambda *both: (known.append(both[1]), reuse(*both)))
    solver = fitting.fit(Settings(), dataset).solver
    assert len(known[0].ids) == 40
    assert_same([solver.gram(np.arange(50))], [solver.kernel.block(solver.train, solver.train)])
