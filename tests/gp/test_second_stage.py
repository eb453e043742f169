import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnn_limits as gl
from gnn_limits.gp.calibrating import calibrated
from gnn_limits.gp.second_stage.inputs import StageInputs
from gnn_limits.gp.second_stage.regression import MetricRegression
from gnn_limits.gp.second_stage.stage import SecondStage
from gnn_limits.gp.solvers import Iterative, patchwork
from gnn_limits.graph.adjacency import Topology
from gnn_limits.graph.neighbourhoods import Neighbourhoods
from tests.helpers.graphs import landscape, minefield, random_graph
from tests.helpers.oracles import assert_same

pytestmark = pytest.mark.xdist_group("second stage")


@pytest.fixture(scope="module")
def fitted():
    return gl.NodeGP().fit(minefield())


@pytest.fixture
def gp(fitted):
    return copy.copy(fitted)


def on_test(model, data):
    return model.predict(np.flatnonzero(data.test_mask)).scores(data.y[data.test_mask])


@given(st.integers(0, 999), st.integers(0, 30))
def test_summaries_are_those_of_each_nodes_neighbours(seed, edges):
    data = random_graph(9, edges, seed=seed)
    topology = Topology.read(data.edge_index, data.edge_weight, 9)
    weights = torch.from_numpy(topology.weights.toarray()).double().fill_diagonal_(0)
    found = Neighbourhoods(topology).summaries(data.x, np.arange(9))
    for own, row in zip(found, weights.maximum(weights.T), strict=True):
        theirs = data.x[row > 0]
        expected = [row @ data.x / row.sum(), *theirs.aminmax(dim=0)] if row.any() else [0 * own]
        torch.testing.assert_close(own, torch.cat(expected))


def test_the_metric_finds_the_direction_that_matters():
    rows = torch.randn(600, 10, dtype=torch.float64)
    rows[:, 9] = 3.0
    y = (rows[:, :1] - rows[:, 1:2]).abs()
    regression = MetricRegression.fit(rows[:400], y[:400] - 1)
    lengths = regression.transform.norm(dim=1)
    assert lengths[:2].min() > 2 * lengths[2:].max() > 0 == lengths[9]
    assert (regression.mean(rows[400:]) + 1 - y[400:]).square().mean() < 0.1 * y.var()
    assert_same([regression.weights(rows[400:]).T @ (y[:400] - 1)], [regression.mean(rows[400:])])


def test_it_learns_what_no_linear_rule_can(gp):
    data, model = minefield(), gp._fitted
    staged, alone = on_test(model, data), on_test(calibrated(replace(model, stage=None)), data)
    assert 0 < gp.fitted_values["second_stage"] <= 1
    assert staged["auc"] > alone["auc"] + 0.01
    assert staged["nll"] < alone["nll"] - 0.02
    assert staged["calibration_error"] < 0.06
    assert gp.leave_one_out().scores(data.y[gp.training_nodes])["auc"] < staged["auc"] + 0.03


def test_training_labels_judge_it_where_none_validate():
    data = minefield(seed=1)
    data.train_mask, data.val_mask = ~data.test_mask, None
    assert "second_stage" in gl.NodeGP().fit(data).fitted_values


@pytest.mark.parametrize("target", ["linear", "noise"])
@pytest.mark.filterwarnings("ignore:The noise ended")
def test_it_is_left_out_where_it_gains_nothing(target):
    data = landscape(22)
    data.y = torch.randn(484).double() + (target == "linear") * 3 * data.x[:, 0]
    assert "second_stage" not in gl.NodeGP().fit(data).fitted_values


def test_hiding_a_fold_is_fitting_without_it(gp):
    solver = gp._fitted.solver
    inputs = StageInputs(solver, gp._fitted.dataset)
    seen = np.delete(np.arange(len(solver.train)), inputs.places({2, 5}))
    without = replace(solver, train=solver.train[seen], targets=solver.targets[seen])
    others = np.setdiff1d(np.arange(900), without.train)
    assert_same([inputs.beliefs(frozenset({2, 5}))[others]], [without.mean(solver.kernel, others)])


def test_it_reads_the_exact_means_of_the_iterative_solver(gp, monkeypatch):
    monkeypatch.setattr(patchwork, "INDUCING", 20)
    monkeypatch.setattr(patchwork, "PATCH", 50)
    exact, dataset = gp._fitted.solver, gp._fitted.dataset
    solver = Iterative.start(exact.kernel, dataset, "iterative")
    solver.condition(dataset, exact.values)
    ours, theirs = (StageInputs(each, dataset).beliefs(frozenset()) for each in (solver, exact))
    assert_same([ours], [theirs], 0.01)


@pytest.mark.parametrize("kind", ["exact", "patchwork"])
def test_a_nodes_own_label_reaches_its_prediction_by_no_path(gp, kind, monkeypatch):
    model, place = gp._fitted, 100
    solver = model.solver
    if kind == "patchwork":
        monkeypatch.setattr(patchwork, "INDUCING", 50)
        monkeypatch.setattr(patchwork, "PATCH", 150)
        solver = patchwork.Patchwork.start(solver.kernel, model.dataset, "auto")
        solver.condition(model.dataset, model.solver.values)

    def left_out(shift):
        targets = solver.targets.clone()
        targets[place] += shift * torch.tensor([1, -1])
        own = replace(solver, targets=targets)
        stage = SecondStage.of(model.stage.values, StageInputs(own, model.dataset))
        return replace(model, solver=own, stage=stage).leave_one_out().mean

    change = (left_out(0) - left_out(5)).abs().amax(1)
    assert change[place] < 1e-8
    assert change.max() > 0.05


def test_a_changed_label_is_taken_in_and_becomes_a_suspect(gp):
    data, before = minefield(), gp.leave_one_out().probabilities
    node = gp.training_nodes[place := before[:, 0].argmax()]
    data.y[node] = 1
    after = gp.update(data).leave_one_out().probabilities
    assert "second_stage" in gp.fitted_values
    assert (after - before)[place].abs().max() < 0.01 < (after - before).abs().max()
    assert node in gp.suspects(3)


def test_one_more_label_leaves_distant_predictions_alone(gp):
    data, far = minefield(), np.arange(450, 900)
    before = gp._fitted.out_of_sample(far).probabilities
    data.train_mask[data.test_mask.nonzero()[0]] = True
    assert (gp.update(data)._fitted.out_of_sample(far).probabilities - before).abs().max() < 0.06


def test_each_target_gets_a_share_and_a_variance_of_its_own():
    data = landscape(26)
    source, target = data.edge_index[:, data.edge_index[0] != data.edge_index[1]]
    greatest = (
        torch.full((676,), -9.0).double().scatter_reduce(0, target, data.x[source, 0], "amax")
    )
    data.y = torch.stack([greatest, data.x[:, 1]], 1) + 0.05 * torch.randn(676, 2)
    gp = gl.NodeGP(log_target=False).fit(data)
    assert gp.fitted_values["second_stage"] == [pytest.approx(1, abs=0.1), 0]
    test = np.flatnonzero(data.test_mask)
    staged, alone = gp.predict(test), replace(gp._fitted, stage=None).predict(test)
    assert_same([staged.mean[:, 1]], [alone.mean[:, 1]])
    error, first = ((p.mean - data.y[test])[:, 0].square().mean().sqrt() for p in (staged, alone))
    assert error < first / 3
    assert error / 2 < staged.std[:, 0].median() < 2 * error
    assert gp.sample(test[:20], 200, seed=0)[..., 0].std(0).median() < 2 * error


def test_explanations_add_up_and_samples_lie_around_the_mean(gp):
    nodes = minefield().test_mask.nonzero()[:4, 0]
    means, explanation = gp.predict(nodes).mean, gp.explain(int(nodes[0]))
    stage, likelihood = gp._fitted.stage, gp._fitted.dataset.likelihood
    own = stage.shares(nodes.numpy())[0] * stage.means[nodes[0]] * likelihood.spread
    assert_same([explanation.by_part["second stage"]], [own])
    sums = explanation.by_node.sum(0), sum(explanation.by_part.values())
    assert_same([explanation.base + total for total in sums], [means[0], means[0]])
    assert "second stage" not in gp.explain(int(gp.training_nodes[0])).by_part
    assert (gp.sample(nodes, 4000, seed=0).mean(0) - means).abs().max() < 0.02
    assert len(gp.suggest(2)) == 2


def test_a_saved_model_needs_no_second_fit(gp, tmp_path, monkeypatch):
    gp.save(tmp_path / "model.npz")
    monkeypatch.delattr(MetricRegression, "fit")
    for data in (None, minefield()):
        loaded = gl.NodeGP.load(tmp_path / "model.npz", data)
        assert_same([loaded.predict().probabilities], [gp.predict().probabilities])
        assert loaded.fitted_values["second_stage"] == gp.fitted_values["second_stage"]


def test_nodes_that_no_label_reaches_get_the_first_stage_alone(gp):
    data, island = minefield(), minefield(5, seed=3)
    both = type(data)(
        torch.cat([data.x, island.x[:, :1].repeat(1, 6)]),
        torch.cat([data.edge_index, island.edge_index + 900], 1),
        y=torch.cat([data.y, torch.full((25,), -1)]),
        train_mask=data.train_mask.nonzero()[:, 0],
    )
    shares = gp.update(both)._fitted.stage.shares(np.arange(925))
    assert not shares[900:].any()
    assert shares[:900].median() == gp.fitted_values["second_stage"]


def test_it_is_dropped_with_a_word_once_the_labels_no_longer_suit_it(gp, capsys):
    data = minefield()
    data.train_mask &= torch.arange(900) < 300
    assert "second_stage" not in gp.update(data).fitted_values
    assert "do not suit the second stage" in capsys.readouterr().err
