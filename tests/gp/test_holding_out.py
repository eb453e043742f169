"""Labels are held out as the unlabelled examples are, and confidence falls with the distance."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.data import closeness
from gnn_limits.data.dataset import Dataset
from gnn_limits.data.holding_out import Scheme
from gnn_limits.data.splits import masks_by_group
from gnn_limits.gp.tuning.held_out import HeldOutLoss
from gnn_limits.graph.graph import Graph
from tests.helpers.graphs import landscape, random_graph, regression
from tests.helpers.oracles import dense_posterior
from tests.helpers.tables import FILES


def without_labels(data, is_unlabelled):
    """A copy in which all other nodes train."""
    gap = torch.nan if data.y.is_floating_point() else -1
    y = data.y.masked_fill(is_unlabelled, gap)
    return Data(data.x, data.edge_index, y=y, train_mask=~is_unlabelled)


def with_region(side=12, seed=0):
    return without_labels(landscape(side, seed), torch.arange(side**2) < side**2 // 3)


@pytest.mark.parametrize("options", [{}, {"inducing": 20}, {"unit_diagonal": True}])
def test_hiding_labels_equals_solving_without_them(options):
    model = gl.NodeGP(gl.GCN(), learn=(), **options).fit(regression())._model
    solver, ids = model.solver, np.arange(40, 60)  # ten of them train
    folds = model.scheme.nearest(ids, 12).folds(np.linspace(1e-9, 0.3, 20))
    assert len(set((folds.hidden >= 0).sum(1))) > 2
    prior = solver.joint(np.arange(80)).prior
    for node, hidden, mean, variance in zip(
        ids, folds.hidden, *solver.held_out(folds), strict=True
    ):
        left = np.setdiff1d(solver.train, hidden)
        noisy = prior[left][:, left] + solver.noise * torch.eye(len(left))
        weights = torch.linalg.solve(noisy, prior[left, node])
        expected = weights @ solver.targets[left], prior[node, node] - weights @ prior[left, node]
        torch.testing.assert_close((mean, variance), expected, rtol=1e-5, atol=1e-6)


def test_a_node_that_is_cut_off_is_predicted_from_the_other_half_of_the_cut_graph():
    data, ids = landscape(8), np.arange(10)
    model = gl.NodeGP(gl.GCN(), learn=(), unit_diagonal=False).fit(data)._model
    found = model.held_out(model.scheme.nearest(ids, 5).folds(np.zeros(10))).mean
    sides, values = torch.from_numpy(model.scheme.cut.sides), model.solver.values
    data.edge_index = data.edge_index[:, sides[data.edge_index[0]] == sides[data.edge_index[1]]]
    prior, centre = values.scale * gl.GCN().kernels(data).nngp, data.y[data.train_mask].mean()
    for node in ids:
        train = (data.train_mask & (sides != sides[node])).nonzero()[:, 0]
        mean, _ = dense_posterior(prior, values.noise, data.y, train, [node], centre)
        torch.testing.assert_close(found[node], mean[0])


def test_the_loss_under_a_scheme_equals_refitting_without_the_hidden_labels():
    data = with_region(10)
    data.val_mask = data.train_mask & (torch.arange(100) % 4 == 0)
    data.train_mask &= ~data.val_mask
    dataset = Dataset.of(data).for_fitting()
    scheme, train = Scheme(dataset), dataset.roles.train
    folds, loss = (
        scheme.folds(np.append(train, dataset.validation)),
        HeldOutLoss(dataset, scheme, torch.float64),
    )
    assert scheme.is_remote
    factor = torch.randn(100, 6).double().requires_grad_()
    kernel, errors = factor @ factor.T, []
    for node, hidden in zip(folds.ids, folds.hidden, strict=True):
        left = np.setdiff1d(train, hidden)
        gram = kernel[left][:, left] + 0.3 * torch.eye(len(left)).double()
        standard = dataset.likelihood.standard
        mean = kernel[node, left] @ torch.linalg.solve(gram, standard(dataset.y[left]))
        errors.append(mean - standard(dataset.y[[node]]))
    expected = len(errors) / 2 * torch.cat(errors).square().mean().log()
    found = loss(kernel[loss.rows][:, train], 0.3, None)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, factor, retain_graph=True) for each in (found, expected))
    )


def test_labels_that_are_missing_at_random_are_left_out_one_at_a_time():
    graphs = [landscape(12, seed) for seed in range(100)]
    at_random = [Scheme(Dataset.of(without_labels(g, g.test_mask))).is_remote for g in graphs]
    assert sum(at_random) <= 3
    assert all(Scheme(Dataset.of(with_region(12, seed))).is_remote for seed in range(100))


def test_the_expected_scores_and_the_intervals_hold_in_an_unlabelled_region():
    expected, real, covered = [], [], []
    for seed in range(3):
        gp, y = gl.NodeGP().fit(with_region(18, seed)), landscape(18, seed).y[:108]
        expected.append(gp.expected_scores()["rmse"])
        real.append((prediction := gp.predict()[:108]).scores(y)["rmse"])
        low, high = prediction.interval(0.9)
        covered.append(((low < y) & (y < high)).double().mean())
    assert np.mean(expected) == pytest.approx(np.mean(real), rel=0.25)
    assert np.mean(covered) > 0.8


@pytest.mark.parametrize("apart", [300, 12], ids=["half of the graph", "a few nodes"])
@pytest.mark.parametrize("inducing", [None, 100])
def test_confidence_falls_to_the_base_rates_where_no_label_reaches(apart, inducing):
    rng, y = np.random.default_rng(2), torch.arange(300 + apart) % 3
    pairs = rng.integers(300 + apart, size=(2, 60_000))
    is_kept = rng.random(60_000) < np.where(y[pairs[0]] == y[pairs[1]], 0.15, 0.01)
    edges = torch.from_numpy(pairs[:, is_kept & ((pairs[0] < 300) == (pairs[1] < 300))])
    data = Data(torch.randn(len(y), 2), torch.cat([edges, edges.flip(0)], 1), y=y)
    is_unlabelled = (torch.arange(len(y)) >= 300) | (torch.rand(len(y)) < 0.3)
    sure = (
        gl.NodeGP(inducing=inducing)
        .fit(without_labels(data, is_unlabelled))
        .predict()
        .probabilities.amax(1)
    )
    assert sure[300:].mean() < 0.5
    assert sure[:300][is_unlabelled[:300]].mean() > 0.8


def test_copies_of_a_row_are_hidden_together_unless_the_unlabelled_rows_have_copies_too():
    x = torch.randn(500, 3).double()
    y, rows = x[:, 0] + 1.5 * torch.randn(500), torch.cat([torch.arange(500), torch.arange(150)])
    data = Data(x[rows], torch.zeros(2, 0).long(), y=y[rows])
    gp = gl.NodeGP().fit(
        without_labels(data, (torch.arange(650) >= 150) & (torch.arange(650) < 500))
    )
    real = gp.predict()[150:500].scores(y[150:])
    assert gp.expected_scores()["rmse"] == pytest.approx(real["rmse"], rel=0.15)
    assert real["coverage"] > 0.88
    assert gp.predict().std[150:500].mean() == pytest.approx(real["rmse"], rel=0.2)

    twice = Data(x.repeat(2, 1), data.edge_index, y=y.repeat(2))
    assert Scheme(Dataset.of(without_labels(twice, torch.rand(1000) < 0.3))).is_plain


@pytest.mark.parametrize("target", ["team", "salary"])
def test_a_drawn_split_leaves_no_label_unused_and_none_predicts_itself(target, tmp_path):
    nodes = pd.read_csv(FILES["nodes"], dtype={"id": str}).assign(own=np.linspace(0, 1, 60))
    data = gl.read_graph(nodes, FILES["edges"], target)  # in which no row looks like a copy
    labelled = (data.train_mask | data.val_mask | data.test_mask).nonzero()[:, 0]
    gl.NodeGP().fit(data).save(tmp_path / "model.npz")
    gp = gl.NodeGP.load(tmp_path / "model.npz")
    assert gp.training_nodes.equal(labelled)
    torch.testing.assert_close(
        gp.predict(data.test_mask).mean, gp.leave_one_out().mean[data.test_mask[labelled]]
    )
    node = int(data.test_mask.nonzero()[0])
    explained = gp.explain(node)
    assert not explained.by_node[explained.nodes == node].any()
    for mean in (explained.mean, explained.base + sum(explained.by_part.values())):
        torch.testing.assert_close(mean, gp.predict(node).moments.mean[0])

    data.train_mask = data.train_mask & (torch.arange(60) > 9)  # now the split is the user's
    assert gl.NodeGP().fit(data).training_nodes.equal(data.train_mask.nonzero()[:, 0])


@given(st.lists(st.integers(1, 30), min_size=3, max_size=40), st.integers(0, 99))
def test_a_split_by_groups_cuts_none_and_leaves_no_part_empty(sizes, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    masks = torch.stack(list(masks_by_group(groups, seed).values())).numpy()
    assert masks.any(1).all()
    assert (masks.sum(0) == 1).all()
    assert sum(len(set(groups[mask])) for mask in masks) == len(sizes)


def test_a_column_of_groups_splits_and_is_held_out_whole():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(30), 10)
    x, effects = (
        rng.normal(size=(30, 2))[site] + 0.05 * rng.normal(size=(300, 2)),
        rng.normal(size=30),
    )
    nodes = (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(site=site, y=effects[site] + 0.2 * rng.normal(size=300))
    )
    data = gl.read_graph(
        nodes.rename_axis("id"), pd.DataFrame({"u": [0], "v": [1]}), "y", split="site"
    )
    assert (data.num_features, int(data.test_mask.sum())) == (2, 60)
    assert not set(site[data.train_mask]) & set(site[data.test_mask])
    gp = gl.NodeGP().fit(data)
    assert gp.expected_scores()["r2"] < 0.3  # a site's own rows would give over 0.9
    assert gp.predict(data.test_mask).scores(data.y[data.test_mask])["coverage"] > 0.8
    expected = gp.expected_scores()
    del data.split_group  # as in a later table, which is read without the option
    assert gp.update(data).expected_scores() == pytest.approx(expected)


def test_test_labels_may_be_hidden_from_a_drawn_split():
    data = gl.read_graph(FILES["nodes"], FILES["edges"], "salary")
    data.y[data.test_mask] = torch.nan
    assert gl.NodeGP().fit(data).training_nodes.equal((~data.test_mask).nonzero()[:, 0])


def test_molecules_of_one_scaffold_stay_together():
    rings = ["C1CCCCC1", "c1ccccc1", "c1ccncc1", "C1CCOC1", "C1CC1", ""]
    table = pd.DataFrame(
        [("C" * n + ring, ring, n + len(ring) + 0.5) for ring in rings for n in (1, 2, 3)],
        columns=["smiles", "ring", "y"],
    )
    graphs = gl.read_graphs(table, "y", split="scaffold")
    parts = [
        set(table["ring"][graphs[f"{part}_mask"].numpy()]) for part in ("train", "val", "test")
    ]
    assert sorted(map(len, parts)) == [1, 1, 4]
    assert "drawn by scaffold" in graphs.summary


@pytest.mark.parametrize("large", [0, 10**9])
def test_closeness_is_the_halved_walks_chances_on_small_and_on_large_graphs(large, monkeypatch):
    monkeypatch.setattr(closeness, "_LARGE", large)
    topology = Graph.read(random_graph(30, 200)).topology
    walk, weights = closeness.Walk(topology), topology.weights.toarray()
    weights = np.maximum(weights, weights.T)
    step = weights / weights.sum(1, keepdims=True) / 2
    whole = sum(np.linalg.matrix_power(step, hop + 1) for hop in range(walk.hops))
    ids, labels = np.arange(0, 30, 4), np.arange(10)
    assert (walk.hops < 8) == walk.is_large == (not large)
    np.testing.assert_allclose(walk.closeness(ids, labels), whole[ids, :10])
    np.testing.assert_allclose(
        walk.support(ids, labels, np.ones((10, 1)))[:, 0], whole[ids, :10].sum(1)
    )
