"""Several targets with gaps, against a separate dense GP for each."""

import numpy as np
import pytest
import torch
from scipy import stats

import gnn_limits as gl
from gnn_limits.data.folds import Folds
from tests.helpers.graphs import random_graph


def targets(nodes=150, gaps=0.3):
    """A clean real target, a noisy one, and a flag."""
    torch.manual_seed(0)
    data = random_graph(nodes, 3 * nodes)
    x, noise = data.x.double(), torch.randn(3, nodes)
    y = [5 + x[:, 0] + noise[0] / 10, 100 * (x[:, 1] + noise[1]), x[:, 2] + noise[2] / 2 > 0.7]
    data.y = torch.stack(y, 1).masked_fill(torch.rand(nodes, 3) < gaps, torch.nan)
    data.train_mask = (torch.arange(nodes) < 0.7 * nodes) & data.y.isfinite().any(1)
    data.test_mask = ~data.train_mask & data.y.isfinite().any(1)
    return data


@pytest.fixture(scope="module")
def fitted():
    return (data := targets()), gl.NodeGP().fit(data)


def test_each_target_is_regressed_on_its_own_labels_alone(fitted):
    solver = fitted[1]._model.solver
    every, train, (scale, noise) = np.arange(150), solver.train, (solver.values.scale, solver.noise)
    kernel = scale * solver.kernel.block(every, every)

    def dense(node, column, hidden):
        kept = solver.targets[:, column].isfinite().numpy() & ~np.isin(train, hidden)
        gram = kernel[train[kept]][:, train[kept]] + noise * torch.eye(kept.sum())
        weights = torch.linalg.solve(gram, cross := kernel[node, train[kept]])
        return [weights @ solver.targets[kept, column], kernel[node, node] - weights @ cross]

    ids = np.append(train[:8], [140, 141])
    hidden = np.column_stack([np.append(train[:8], train[8:10]), train[10:20], train[20:30]])
    folds = Folds(ids, hidden, np.zeros(10), np.zeros(10, bool))
    cases = [
        (solver.latent(solver.kernel, ids), [[]] * 10),
        (solver.leave_one_out(slice(8)), train[:8]),
        (solver.held_out(folds), hidden),
    ]
    for found, without in cases:
        expected = [
            [dense(i, k, own) for k in range(3)] for i, own in zip(ids, without, strict=False)
        ]
        torch.testing.assert_close(torch.stack(found, -1), torch.tensor(expected))
    variances = torch.stack([own.diag() for _, own in solver.joint(ids).posteriors], 1)
    torch.testing.assert_close(variances.sort(1).values, cases[0][0][1].sort(1).values)
    densities = []
    for y in solver.targets.T:
        own = train[y.isfinite()]
        gram = kernel[own][:, own] + noise * torch.eye(len(own))
        densities.append(stats.multivariate_normal(cov=gram).logpdf(y[y.isfinite()]))
    assert solver.log_likelihood() == pytest.approx(sum(densities))


def test_each_target_has_its_own_calibration_and_score():
    data = targets(700)
    prediction, y = gl.NodeGP().fit(data).predict(data.test_mask), data.y[data.test_mask]
    scores = prediction.scores_by_target(y)
    assert scores["0"]["r2"] > 0.95 > 0.6 > scores["1"]["r2"] > 0.3
    assert scores["2"]["auc"] > 0.88
    assert prediction.scores(y)["r2"] == pytest.approx((scores["0"]["r2"] + scores["1"]["r2"]) / 2)
    errors = ((y - prediction.mean) / prediction.std).square().nanmean(0).sqrt()
    assert errors[:2].tolist() == pytest.approx([1, 1], abs=0.2)
    assert scores["2"]["calibration_error"] < 0.07
    assert 0 < prediction.mean[:, 2].min() < prediction.mean[:, 2].max() < 1
    low, high = prediction.conformal(0.8)
    covered = ((low <= y) & (y <= high)).sum(0) / y.isfinite().sum(0)
    assert covered.tolist() == pytest.approx([0.8] * 3, abs=0.12)  # three standard errors


def test_decisions_and_a_saved_model(fitted, tmp_path):
    data, gp = fitted
    gp.save(tmp_path / "model.npz")
    before, after = gp.predict(), gl.NodeGP.load(tmp_path / "model.npz").predict()
    for read in (
        lambda p: p.mean,
        lambda p: p.std,
        lambda p: p.interval(),
        lambda p: p.conformal(),
    ):
        torch.testing.assert_close(read(after), read(before))
    explanation = gp.explain(149)
    assert not explanation.by_node[data.y[explanation.nodes].isnan()].any()
    torch.testing.assert_close(explanation.base + explanation.by_node.sum(0), explanation.mean)
    draws = gp.sample([149], 4000, seed=0)[:, 0, :2]
    torch.testing.assert_close(draws.var(0), before.latent_variance[149, :2], rtol=0.1, atol=0)
    assert len(gp.suggest(2, range(110, 150))) == 2

    wrong = data.clone()
    node = int((data.train_mask & data.y[:, 0].isfinite()).nonzero()[3])
    wrong.y[node, 0] = -999
    updated = gl.NodeGP.load(tmp_path / "model.npz").update(wrong)
    assert updated.suspects(1).tolist() == [node]
    assert updated.predict(data.test_mask).scores_by_target(data.y[data.test_mask])["0"]["r2"] > 0.8


def test_integer_labels_a_named_kernel_and_what_is_refused(fitted):
    data = fitted[0].clone()
    data.y = (data.x[:, :2] > 0).long().masked_fill(data.y[:, :2].isnan(), -1)
    data.train_mask, data.test_mask = (
        mask & (data.y >= 0).any(1) for mask in (data.train_mask, data.test_mask)
    )
    prediction = gl.NodeGP(gl.FCN()).fit(data).predict(data.test_mask)
    assert prediction.scores(data.y[data.test_mask])["auc"] > 0.95
    with pytest.raises(ValueError, match="gaps are solved exactly"):
        gl.NodeGP(inducing=10).fit(data)
    data.y[:, 1], data.y[:, 0] = -1, data.y[:, 0].clamp_min(0)
    with pytest.raises(ValueError, match="No training node has the target 1"):
        gl.NodeGP().fit(data)
