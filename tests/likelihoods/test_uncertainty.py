"""Honest uncertainty for rare classes, few labels, heavy tails and skewed targets."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.likelihoods.base import Moments
from gnn_limits.likelihoods.bootstrap import with_standard_errors
from gnn_limits.likelihoods.classes import Classes
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.likelihoods.warped import LogReals, Offset

MODELS = {"default": gl.NodeGP, "gcn": lambda **o: gl.NodeGP(gl.GCN(bias_var=0.1), learn=(), **o)}


def table(x, y, train):
    ids, edges = torch.arange(len(x)), torch.zeros(2, 0).long()
    return Data(x=torch.tensor(x), edge_index=edges, y=torch.tensor(y), train_mask=ids < train)


def held_out(gp, data):
    return gp.fit(data).predict(~data.train_mask), data.y[~data.train_mask]


@pytest.mark.filterwarnings("ignore:The noise ended")
@pytest.mark.parametrize("model", MODELS)
def test_without_a_signal_rare_classes_get_their_rates(model):
    rng = np.random.default_rng(1)
    y = rng.choice(5, 1500, p=[0.8, 0.15, 0.03, 0.01, 0.01])
    prediction, _ = held_out(MODELS[model](), table(rng.normal(size=(1500, 8)), y, 600))
    rates = np.bincount(y[:600]) / 600
    assert prediction.probabilities.mean(0).numpy() == pytest.approx(rates, abs=0.005)


@pytest.mark.filterwarnings("ignore:The noise ended")
@pytest.mark.parametrize("model", MODELS)
def test_intervals_from_ten_labels_cover(model):
    def coverage(rng):
        x = rng.normal(size=(200, 8))
        prediction, y = held_out(MODELS[model](), table(x, x[:, 0] + rng.normal(size=200) / 2, 10))
        return prediction.scores(y)["coverage"]

    assert (
        0.91 < np.mean([coverage(np.random.default_rng(seed)) for seed in range(100, 116)]) < 0.99
    )


def test_intervals_of_every_level_follow_heavy_tails():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    prediction, y = held_out(MODELS["gcn"](), table(x, x[:, 0] + rng.standard_t(2.5, 4000), 700))
    for level in (0.5, 0.8, 0.95):
        low, high = prediction.interval(level)
        assert ((low < y) & (y < high)).double().mean() == pytest.approx(level, abs=0.04)


def test_a_target_in_logarithms_comes_back_in_its_own_units(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 2))
    data = table(x, np.exp(6 + x[:, 0] + 0.5 * rng.normal(size=2000)), 400)
    prediction, y = held_out(gp := gl.NodeGP(log_target=True), data)
    truth = stats.lognorm(0.5, scale=np.exp(6 + x[400:, 0]))
    pairs = zip(
        (prediction.median, prediction.mean, prediction.std, *prediction.interval()),
        (truth.median(), truth.mean(), truth.std(), *truth.interval(0.95)),
        strict=True,
    )
    for ours, theirs in pairs:
        assert np.median(ours.numpy() / theirs) == pytest.approx(1, abs=0.15)
    assert prediction.scores(y)["nll"] == pytest.approx(-truth.logpdf(y).mean(), abs=0.05)
    gp.save(tmp_path / "model.npz")
    loaded = gl.NodeGP.load(tmp_path / "model.npz", data)
    torch.testing.assert_close(loaded.predict(~data.train_mask).mean, prediction.mean)


def test_one_very_uncertain_node_does_not_wreck_the_scores_of_a_log_target():
    y, variance = torch.tensor([1.0, 10, 100]).double(), torch.tensor([0.1, 0.1, 2000]).double()
    moments = Moments((y + 0.5).log(), variance, variance)
    prediction = Prediction.of(LogReals((), offset=Offset(0.5)), moments)
    assert prediction.scores(y)["r2"] == pytest.approx(1)


@pytest.mark.parametrize(("y", "message"), [([1.0, -2, 3], "-2 has no"), ([0, 1, 0], "Classes")])
def test_what_has_no_logarithm_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        gl.NodeGP(log_target=True).fit(table(np.eye(3), y, 3))


@pytest.mark.parametrize("nodes", [200, 9000])
def test_scores_equal_scikit_learns_and_errors_the_binomial(nodes):
    y = torch.randint(3, (nodes,))
    p = (torch.randn(nodes, 3).double() + torch.nn.functional.one_hot(y)).softmax(1)
    scores = with_standard_errors(Classes((3,)).point_scores, p, y)
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr"), 1e-5)
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(y, p.argmax(1), average="macro"))
    binomial = (scores["accuracy"] * (1 - scores["accuracy"]) / nodes) ** 0.5
    assert scores["accuracy_se"] == pytest.approx(binomial, rel=0.2)
