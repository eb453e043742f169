import json
import subprocess
import sys

import pandas as pd
import pytest
import torch
from scipy import stats

import gnn_limits as gl
from gnn_limits.likelihoods.base import Moments
from gnn_limits.likelihoods.classes import probability_scores
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.likelihoods.reals import Reals
from gnn_limits.primitives.covariance import cholesky
from tests.helpers.commands import run_cli
from tests.helpers.graphs import random_graph, regression
from tests.helpers.oracles import dense_posterior, dense_prior


@pytest.mark.parametrize(("train", "unit"), [(800, False), (801, True), (2000, False)])
def test_moments_equal_a_dense_solve(train, unit):
    data, ids = regression(train + 40, train), torch.arange(train + 40)
    learn = ("bias_var",) * (train < 1000)
    gp = gl.NodeGP(gl.GCN(bias_var=0.2), "ntk", learn=learn, unit_diagonal=unit).fit(data)
    (prior, noise), y = dense_prior(gp, data), data.y[:train]
    mean, covariance = dense_posterior(prior, noise, data.y, ids[:train], ids[train:], y.mean())
    prediction = gp.predict(ids[train:])
    torch.testing.assert_close(prediction.mean, mean)
    torch.testing.assert_close(prediction.latent_variance, covariance.diag())
    torch.testing.assert_close(prediction.variance, covariance.diag() + noise)
    noisy = prior[:train, :train] + noise * torch.eye(train).double()
    likelihood = torch.distributions.MultivariateNormal(y.mean().expand(train), noisy).log_prob(y)
    assert gp.fitted_values["log_marginal_likelihood"] == pytest.approx(likelihood.item())


def test_leave_one_out_and_samples_equal_brute_force():
    data = regression()
    gp, ids = gl.NodeGP(gl.GCN()).fit(data), torch.arange(80)
    (prior, noise), centre = dense_prior(gp, data), data.y[:50].mean()
    mean, covariance = dense_posterior(prior, noise, data.y, ids[1:50], ids[:1], centre)
    torch.testing.assert_close(gp.leave_one_out().mean[:1], mean)
    torch.testing.assert_close(gp.leave_one_out().variance[:1], covariance[0] + noise)

    nodes = torch.tensor([60, 61, 60, 3])
    posterior = dense_posterior(prior, noise, data.y, ids[:50], nodes, centre)
    for is_prior, (mean, covariance) in (
        (False, posterior),
        (True, (centre, prior[nodes][:, nodes])),
    ):
        draws = gp.sample(nodes, 40_000, prior=is_prior, seed=1)
        assert (draws.mean(0) - mean).abs().max() < 0.03 * covariance.max().sqrt()
        assert (draws.T.cov() - covariance).abs().max() < 0.03 * covariance.max()


@pytest.mark.parametrize("method", ["marginal_likelihood", "validation"])
def test_test_labels_change_no_prediction(method):
    data = gl.load_dataset("BlockModel:150")
    before = gl.NodeGP(gl.GCN(), method=method).fit(data).predict()
    data.y[data.test_mask] = 9
    after = gl.NodeGP(gl.GCN(), method=method).fit(data).predict()
    for name in ("mean", "variance", "probabilities"):
        assert torch.equal(getattr(before, name), getattr(after, name))


def test_fitting_recovers_a_planted_noise_and_bias_variance():
    data = random_graph(500, 400)
    prior = gl.GCN(weight_var=2.0, bias_var=0.5).kernels(data).nngp
    noisy = prior + 0.01 * torch.eye(500)
    data.train_mask = torch.ones(500, dtype=torch.bool)
    data.y = torch.linalg.cholesky(noisy) @ torch.randn(500, 1).double()
    values = gl.NodeGP(gl.GCN(weight_var=2.0), learn=["bias_var"]).fit(data).fitted_values
    assert not values["unit_diagonal"]
    assert values["noise"] == pytest.approx(0.01, rel=0.25)
    assert 0.25 < values["bias_var"] < 1


def test_several_targets_keep_their_units_even_around_1e9():
    data = regression()
    plain = gl.NodeGP(gl.GCN(), learn=()).fit(data).predict()
    data.y = torch.stack([data.y + 1e9, data.y * 1e9], dim=1)
    gp = gl.NodeGP(gl.GCN(), learn=()).fit(data)
    both = gp.predict()
    close = {"rtol": 1e-3, "atol": 0}
    torch.testing.assert_close(both.mean[:, 0] - 1e9, plain.mean, **close)
    torch.testing.assert_close(both.variance[:, 1] / 1e18, plain.variance, **close)
    low, high = both.interval(0.95)
    values = gp.fitted_values
    reach = torch.tensor(stats.t.ppf(0.975, values["tail_degrees"], scale=values["tail_scale"]))
    torch.testing.assert_close(high - low, 2 * reach * both.variance.sqrt(), **close)


def test_a_singular_kernel_a_missing_class_and_constant_targets_work():
    data = gl.load_dataset("BlockModel:100")
    data.x = data.x[:, :2]
    data.train_mask &= data.y != 4
    probabilities = gl.NodeGP(gl.FCN(depth=1)).fit(data).predict().probabilities
    assert probabilities.shape == (100, 5)
    torch.testing.assert_close(probabilities.sum(1), torch.ones(100).double())
    data.y = torch.full((100,), 7.0)
    assert gl.NodeGP(gl.GCN()).fit(data).predict().mean.tolist() == pytest.approx([7] * 100)


def test_jitter_is_reported():
    with pytest.warns(UserWarning, match="jitter of 1.0e-12"):
        assert cholesky(torch.ones(3, 3).double(), 0)[1] == 1e-12


def test_scores_of_honest_and_of_overconfident_predictions():
    y, zeros = torch.randn(20_000).double(), torch.zeros(20_000).double()
    honest, narrow = (
        Prediction.of(Reals(()), Moments(zeros, zeros + v)).scores(y) for v in (1, 0.25)
    )
    assert honest == pytest.approx(
        {"r2": 0, "rmse": 1, "mae": 0.798, "nll": 1.419, "calibration_error": 0, "coverage": 0.95},
        abs=0.02,
    )
    assert narrow["coverage"] == pytest.approx(0.673, abs=0.02)
    claimed = torch.tensor([[0.96, 0.04]]).double().expand(100, 2)
    scores = probability_scores(claimed, (torch.arange(100) < 30).long())
    expected = {"accuracy": 0.7, "nll": 0.9942, "calibration_error": 0.26, "coverage": 0.7}
    assert scores == pytest.approx(expected | {"macro_f1": 0.7 / 1.7, "auc": 0.5}, abs=1e-3)


def test_a_copy_of_the_graph_gets_the_same_predictions():
    data = regression()
    gp = gl.NodeGP(gl.SkipGNN(), "ntk", learn=()).fit(data)
    torch.testing.assert_close(gp.predict([60, 2], data.clone()).mean, gp.predict([60, 2]).mean)


def test_saving_and_loading(tmp_path):
    data, path = regression(), tmp_path / "model.npz"
    gp = gl.NodeGP(architecture := gl.GATStar(activation=torch.atan), "ntk", learn="bias_var").fit(
        data
    )
    gp.save(path)
    loaded = gl.NodeGP.load(path, data, architecture=architecture)
    assert loaded.fitted_values == gp.fitted_values
    assert torch.equal(loaded.predict().variance, gp.predict().variance)
    data.x[0, 0] += 1
    with pytest.raises(ValueError, match="fitted on another graph"):
        gl.NodeGP.load(path, data, architecture=architecture)
    whole = path.read_bytes()
    for size in (0, 3, len(whole) // 2, len(whole) - 9):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut short"):
            gl.NodeGP.load(path, data)


@pytest.mark.parametrize(
    ("nodes", "message"), [([-1], "Node -1"), ([80], "Node 80"), ([0.5], "integers")]
)
def test_bad_ids(nodes, message):
    with pytest.raises((ValueError, IndexError), match=message):
        gl.NodeGP(gl.GCN(), learn=()).fit(regression()).predict(nodes)


def test_the_command_writes_a_model_that_predicts_in_a_new_process(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert run_cli("gp", "--data", "KarateClub", "--model", "gntk", "--out", first) == 0
    table = pd.read_csv(first / "predictions.csv")
    assert list(table)[:3] == ["id", "prediction", "confidence"]
    tested = table[table["split"] == "test"]
    right = tested["prediction"] == gl.load_dataset("KarateClub").y[tested["id"].tolist()].numpy()
    assert json.loads((first / "metrics.json").read_text())["test"]["accuracy"] == right.mean()
    assert (first / "calibration.png").stat().st_size > 10_000
    again = "gp", "--data", "KarateClub", "--load", first / "model.npz", "--out", second
    subprocess.run([sys.executable, "-m", "gnn_limits", *again], check=True)
    pd.testing.assert_frame_equal(pd.read_csv(second / "predictions.csv"), table)


def test_compare_scores_uncertainty_side_by_side(tmp_path):
    options = "--data=BlockModel:200", "--seeds=1", "--epochs=20", "--out", tmp_path
    assert run_cli("compare", "--models=gcn,gntk", "--uncertainty", *options) == 0
    table = pd.read_csv(tmp_path / "results.csv")
    assert (table[["nll", "calibration_error", "coverage"]] > 0).all(axis=None)
    assert run_cli("compare", "--models=gntk", *options) == 0
    assert pd.read_csv(tmp_path / "results.csv")["test"][0] == table["test"][1]


def test_cora_is_accurate_and_calibrated(data_root):
    data = gl.load_dataset("Cora", data_root)
    scores = gl.NodeGP(gl.GCN()).fit(data).predict(data.test_mask).scores(data.y[data.test_mask])
    assert scores["accuracy"] >= 0.81
    assert scores["calibration_error"] <= 0.06


def test_chameleon_is_accurate_and_calibrated(data_root):
    data = gl.load_dataset("Chameleon", data_root)
    scores = gl.NodeGP().fit(data).predict(data.test_mask).scores(data.y[data.test_mask])
    assert scores["r2"] >= 0.765
    assert 0.92 <= scores["coverage"] <= 0.98


def test_variances_in_single_precision_are_those_in_double(monkeypatch):
    gp = gl.NodeGP().fit(regression())
    exact = gp.predict()
    monkeypatch.setattr("gnn_limits.gp.solvers.cholesky._SINGLE_ABOVE", 0)
    assert torch.equal((rounded := gp.predict()).mean, exact.mean)
    assert 0 < (rounded.variance / exact.variance - 1).abs().max() < 1e-4
