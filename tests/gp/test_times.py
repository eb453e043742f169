"""Predictions from strictly earlier labels."""

import numpy as np
import pandas as pd
import pytest
import torch

import gnn_limits as gl
from gnn_limits.gp.solvers import chronological
from tests.helpers import ROOT
from tests.helpers.graphs import random_graph
from tests.helpers.shop import frames, read


@pytest.fixture
def short_windows(monkeypatch):
    monkeypatch.setattr(chronological, "WINDOW", 60)
    monkeypatch.setattr(chronological, "STRIDE", 30)


def dated_graph(targets=1):
    """Many nodes share a time. The last ones have no label, and several targets have gaps."""
    torch.manual_seed(0)
    data = random_graph(160, 500)
    data.split_time = torch.randint(25, (160,))
    y = data.x[:, :targets].double() + torch.randn(160, targets) / 3
    y[:, 1:][torch.rand(160, targets - 1) < 0.3], y[150:] = torch.nan, torch.nan
    data.y, is_known = y.squeeze(1), torch.arange(160) < 150
    data.train_mask, data.test_mask = (
        (data.split_time < 18) & is_known,
        (data.split_time >= 18) & is_known,
    )
    return data


@pytest.mark.parametrize(("targets", "architecture"), [(1, None), (2, None), (1, gl.GCN())])
def test_each_prediction_is_that_of_a_dense_gp_on_its_window(short_windows, targets, architecture):
    gp = gl.NodeGP(architecture, unit_diagonal=False, inducing="auto").fit(
        data := dated_graph(targets)
    )
    solver, times, every = gp._model.solver, data.split_time.numpy(), np.arange(160)
    kernel, found = solver.kernel.block(every, every), solver.latent(solver.kernel, every)
    for node in range(0, 160, 3):
        earlier = [k for k in solver._order if times[solver.train[k]] < times[node]]
        for column, y in enumerate(solver.targets.T):
            places = [k for k in earlier[max(len(earlier) - 60, 0) // 30 * 30 :] if y[k].isfinite()]
            labels = solver.train[places]
            gram = kernel[labels][:, labels] + solver.values.ridge * torch.eye(len(labels)).double()
            weights = torch.linalg.solve(gram, cross := kernel[node, labels])
            variance = solver.values.scale * (kernel[node, node] - weights @ cross)
            expected = pytest.approx([float(weights @ y[places]), float(variance)], abs=1e-6)
            assert [float(each[node, column]) for each in found] == expected
    explanation = gp.explain(155)
    assert not explanation.by_node[data.split_time[explanation.nodes] >= times[155]].any()


def test_no_later_node_reaches_a_prediction_through_an_edge():
    gp = gl.NodeGP().fit(data := dated_graph())
    before, is_later = gp.predict(), data.split_time >= 12
    data.x[is_later] *= -2
    data.y[is_later] += 3
    after = gp.update(data).predict()
    torch.testing.assert_close(after.mean[~is_later], before.mean[~is_later])
    assert (after.mean[is_later] != before.mean[is_later]).all()


@pytest.mark.parametrize("are_classes", [False, True])
def test_changing_adding_or_removing_later_rows_changes_no_earlier_prediction(
    short_windows, are_classes, tmp_path
):
    tables = frames(200)
    orders = tables["orders"]
    if are_classes:
        orders["rating"] = np.where(orders["rating"] > 6, "good", "bad")
    gl.NodeGP().fit(read(tables, time="date")).save(tmp_path / "model.npz")
    gp = gl.NodeGP.load(tmp_path / "model.npz")
    before, count = gp.predict(), int((orders["date"] < orders["date"][130]).sum())
    tested = set(gp.names.nodes[gp._model.dataset.roles.test])
    later = orders[count:].sample(frac=0.8, random_state=0)
    for name in ("rating", "customer_id", "delivery_days"):
        later[name] = np.roll(later[name], 1)
    added = later.assign(order_id=later["order_id"] + 1000)
    tables["orders"] = pd.concat([added, later, orders[:count]], ignore_index=True)
    after = gp.update(read(tables, None, like=gp)).predict()
    for shown in (lambda p: p.mean, lambda p: p.std, lambda p: p.conformal(0.8)):
        torch.testing.assert_close(shown(after[-count:]), shown(before[:count]))
    assert set(gp.names.nodes[gp._model.dataset.roles.test]) <= tested


def test_a_typo_spoils_no_later_prediction_and_a_parents_drift_is_followed():
    rng = np.random.default_rng(0)
    level = rng.normal(0, 0.25, (60, 8)).cumsum(0).ravel()
    rows = pd.DataFrame({"day_id": np.arange(480) // 8, "shop_id": np.arange(480) % 8})
    rows["sales"] = level + rng.normal(0, 0.2, 480)
    rows.loc[[200, 370], "sales"] = -999
    data = gl.read_tables(rows, target="sales", time="day_id")
    errors = gl.NodeGP().fit(data).predict(data.test_mask).median.numpy() - level[data.test_mask]
    assert errors.std() < 0.45 * level[data.test_mask].std()


def test_molecules_by_date_and_a_split_against_time():
    table = pd.read_csv(ROOT / "docs/example/molecules.csv").assign(year=2000 + np.arange(40) // 2)
    gp = gl.GraphGP().fit(gl.read_graphs(table, "boiling point", time="year"))
    own, again = gp.predict(), gp.predict(gl.read_graphs(table, like=gp))
    torch.testing.assert_close(again.mean, own.mean)
    assert own.mean[0] == own.mean[1]  # neither has any label before it
    data = dated_graph()
    with pytest.raises(ValueError, match="would read later nodes"):
        gl.NodeGP(gl.GCN(adjacency="undirected_sym")).fit(data)
    data.train_mask, data.test_mask = data.test_mask, data.train_mask
    with pytest.raises(ValueError, match="The split is not by time"):
        gl.NodeGP().fit(data)
