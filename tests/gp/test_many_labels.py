"""The patchwork and the iterative solver, against dense algebra."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnn_limits as gl
from gnn_limits.engine import limit
from gnn_limits.gp.solvers import cholesky, iterative, patchwork
from gnn_limits.gp.solvers.conjugate_gradients import conjugate_gradients
from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.partition import patches_by_edges, patches_by_position
from gnn_limits.workflows.gp.evaluation import Evaluation
from tests.helpers.architectures import ARCHITECTURES
from tests.helpers.commands import run_cli
from tests.helpers.graphs import landscape, random_graph, regression, rings_and_paths
from tests.helpers.oracles import assert_same, dense_posterior, limit_kernel, relative_error


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(cholesky, "EXACT_UP_TO", 20)
    monkeypatch.setattr(patchwork, "INDUCING", 12)
    monkeypatch.setattr(patchwork, "PATCH", 15)
    monkeypatch.setattr(limit, "_TILE", 16)


@pytest.fixture
def _beyond_iterating(monkeypatch):
    monkeypatch.setattr(iterative, "MOST_OPERATIONS", -1)


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize("ids", [np.arange(50)[::-1].copy(), np.array([3, 3, 7])])
@pytest.mark.parametrize(
    "architecture", [ARCHITECTURES["gcn"], gl.FCN(3, bias_var=0.2) + gl.GCN(1), gl.GCN(1)]
)
def test_a_product_in_tiles_is_that_of_the_block(architecture, ids, kind):
    kernel, weights = (
        limit_kernel(architecture, random_graph(60, 150), kind),
        torch.randn(len(ids), 3),
    )
    assert_same([kernel.square_times(ids, weights)], [kernel.block(ids, ids) @ weights.double()])


@given(st.integers(0, 999), st.integers(1, 12))
def test_conjugate_gradients_end_at_the_solution(seed, size):
    torch.manual_seed(seed)
    half, y = torch.randn(size, size).double(), torch.randn(size, 3).double()
    matrix, y[:, 1] = half @ half.T + torch.eye(size), 0
    start, gains = torch.randn_like(y) * (seed % 2), 1 / matrix.diagonal()[:, None]
    steps = conjugate_gradients(matrix.matmul, gains.mul, y, start)
    for _, (x, residual) in zip(range(size + 3), steps, strict=False):
        left = gains.sqrt() * (y - matrix @ x)
        assert abs(residual - left.norm() / (gains.sqrt() * y).norm()) < 1e-9
    assert_same([x], [torch.linalg.solve(matrix, y)])


def test_patches_hold_like_numbers_of_labels_and_keep_neighbours_together():
    data = landscape()
    labels, edges = np.flatnonzero(data.train_mask), data.edge_index
    places = torch.cartesian_prod(torch.arange(24.0), torch.arange(24.0))
    by_edges = patches_by_edges(Topology.read(edges, None, 576), labels, 100)
    for patches in (by_edges, patches_by_position(places, labels, 110)):
        assert 50 < np.bincount(patches[labels]).min() <= np.bincount(patches[labels]).max() <= 110
        assert np.equal(*patches[edges.numpy()]).mean() > 0.85


@pytest.mark.usefixtures("_beyond_iterating")
@pytest.mark.parametrize(("unit", "has_edges"), [(False, True), (True, True), (False, False)])
def test_the_patchwork_is_the_exact_gp_of_its_kernel(unit, has_edges, capsys):
    data, ids, architecture = regression(), torch.arange(80), ARCHITECTURES["gcn"]
    if not has_edges:
        data.edge_index, data.edge_weight = data.edge_index[:, :0], None
    gp = gl.NodeGP(architecture, "ntk", inducing="auto", unit_diagonal=unit, learn=()).fit(data)
    assert "exact within patches" in capsys.readouterr().err
    values, solver, exact = gp.fitted_values, gp._fitted.solver, architecture.kernels(data).ntk
    exact = exact / torch.outer(exact.diag(), exact.diag()).sqrt() if unit else exact
    chosen, together = solver.inducing, solver.patches[:, None] == solver.patches
    low_rank = exact[:, chosen] @ torch.linalg.solve(exact[chosen][:, chosen], exact[chosen])
    kernel = exact.where(torch.from_numpy(together), low_rank)
    assert values["patches"] == 4
    assert values["kernel_error"] == pytest.approx(relative_error(kernel.triu(1), exact.triu(1)))
    prior, noise, centre = values["scale"] * kernel, values["noise"], data.y[:50].mean()

    mean, covariance = dense_posterior(prior, noise, data.y, ids[:50], ids[50:], centre)
    prediction = gp.predict(ids[50:])
    assert_same([prediction.mean, prediction.latent_variance], [mean, covariance.diag()], 1e-6)
    assert_same([gp.predict(ids[50:], variance=False).mean], [mean], 1e-6)
    assert relative_error(gp.sample(ids[50:], 8000).T.cov(), covariance) < 0.1
    noisy = prior[:50, :50] + noise * torch.eye(50).double()
    density = torch.distributions.MultivariateNormal(centre.expand(50), noisy)
    assert values["log_marginal_likelihood"] == pytest.approx(density.log_prob(data.y[:50]).item())
    shares = torch.linalg.solve(noisy, prior[:50, 60]) * (data.y[:50] - centre)
    explanation = gp.explain(60)
    assert_same([explanation.by_node], [shares[explanation.nodes]], 1e-5)

    folds = gp._fitted.scheme.nearest(np.array([0, 70]), 9).folds(np.full(2, 1e-9))
    found = gp._fitted.held_out(folds).mean
    for node, hidden, own in zip(folds.ids, folds.hidden, found, strict=True):
        seen = np.setdiff1d(ids[:50], hidden)
        assert abs(own - dense_posterior(prior, noise, data.y, seen, [node], centre)[0]) < 1e-5


@pytest.mark.parametrize("unit", [False, True])
def test_the_iterative_means_are_exact_within_the_tolerance(unit, monkeypatch):
    data, ids, architecture = regression(), torch.arange(80), ARCHITECTURES["gcn"]
    exact = architecture.kernels(data).ntk
    exact = exact / torch.outer(exact.diag(), exact.diag()).sqrt() if unit else exact
    for tolerance in (0.01, 1e-5):
        monkeypatch.setattr(iterative, "TOLERANCE", tolerance)
        gp = gl.NodeGP(architecture, "ntk", inducing="iterative", unit_diagonal=unit, learn=())
        values, centre = gp.fit(data).fitted_values, data.y[:50].mean()
        prior = values["scale"] * exact
        mean, _ = dense_posterior(prior, values["noise"], data.y, ids[:50], ids[50:], centre)
        assert 0 < values["residual"] <= values["tolerance"] == tolerance
        assert relative_error(gp.predict(ids[50:]).mean - centre, mean - centre) < 5 * tolerance
    assert 0.01 < values["patchwork_error"] < 1
    explanation = gp.explain(60)
    assert abs(explanation.base + explanation.by_node.sum() - mean[10]) < 1e-3


def test_a_solve_that_ends_above_its_tolerance_says_so(monkeypatch):
    monkeypatch.setattr(iterative, "MOST_STEPS", 2)
    with pytest.warns(UserWarning, match="After 2 steps the solver's residual is"):
        gp = gl.NodeGP(gl.GCN(), inducing="iterative", learn=()).fit(regression())
    assert gp.fitted_values["residual"] > 0.01


@pytest.mark.parametrize("size", [1e-25, 1e20])
def test_features_beyond_the_range_of_float32_are_solved_in_float64(size):
    data, means = regression(), []
    for factor in (1, size):
        data.x = factor * data.x
        gp = gl.NodeGP(gl.GCN(), inducing="iterative", learn=(), unit_diagonal=False)
        means.append(gp.fit(data).predict().mean)
    assert_same(means[:1], means[1:], 1e-3)


def test_sets_of_graphs_are_left_to_nystrom():
    graphs, y = rings_and_paths()
    assert "inducing" in gl.GraphGP().fit(graphs, y).fitted_values
    with pytest.raises(ValueError, match="The iterative solver takes nodes"):
        gl.GraphGP(inducing="iterative").fit(graphs, y)


@pytest.mark.parametrize("most", [1e13, -1], ids=["iterative", "patchwork"])
def test_it_is_saved_solved_and_follows_its_graph(most, tmp_path, monkeypatch):
    monkeypatch.setattr(iterative, "MOST_OPERATIONS", most)
    gp = gl.NodeGP().fit(data := landscape(12))
    expected, exact = gp.predict(), gl.NodeGP(inducing="exact").fit(data).predict()
    assert relative_error(expected.mean - 20, exact.mean - 20) < (0.02 if most > 0 else 0.2)
    gp.save(tmp_path / "model.npz")
    with monkeypatch.context() as patch:
        patch.delattr(limit.LimitKernel, "square_times")
        again = gl.NodeGP.load(tmp_path / "model.npz", data).predict()
    assert_same([again.mean, again.variance], [expected.mean, expected.variance])

    order = torch.randperm(144)
    later = gp._fitted.read(data.clone().update({"x": data.x[order], "y": data.y[order]}))
    topology = Topology.read(order.argsort()[data.edge_index], None, 144)
    graph = replace(later.examples.graph, topology=topology)
    later = replace(later, examples=replace(later.examples, graph=graph))
    moved = gp._fitted.moved(later, order.argsort().numpy()).predict(order.argsort().numpy())
    assert_same([moved.mean, moved.variance], [expected.mean, expected.variance], 1e-4)

    data.train_mask = torch.arange(144) >= 20
    assert gp.update(data).predict(torch.arange(20)).scores(data.y[:20])["r2"] > 0.3
    assert gp.predict(data=landscape(6, 1)).scores(landscape(6, 1).y)["r2"] > 0
    assert len(gp.suggest(3)) == len(gp.suspects(3)) == 3


def test_the_command_scores_the_kind_of_model_that_it_ships(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cholesky, "EXACT_UP_TO", 70)  # above the training part, and below all
    scored, score = [], Evaluation.of
    monkeypatch.setattr(Evaluation, "of", lambda *given: scored.append(given[2]) or score(*given))
    assert run_cli("gp", "--data=BlockModel:90", "--out", tmp_path) == 0
    assert [(model.solver.title, len(model.solver.train)) for model in scored] == [
        ("Iterative", 54)
    ]
    assert "The solver's residual is" in capsys.readouterr().out
    assert json.loads((tmp_path / "metrics.json").read_text())["fitted"]["residual"] <= 0.01
