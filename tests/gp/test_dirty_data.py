"""One bad value does not decide the default's answer, and it finds the target's scale itself."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import huber
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.gp.tuning.outliers import Precision, amended
from gnn_limits.likelihoods.base import Moments
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.likelihoods.warped import LogReals, Offset, RootReals
from tests.helpers.graphs import landscape, random_graph
from tests.helpers.oracles import assert_same

SIDE = 18


def r2(data, **options):
    return (
        gl.NodeGP(**options).fit(data).predict(data.test_mask).scores(data.y[data.test_mask])["r2"]
    )


@pytest.fixture(scope="module")
def clean():
    return r2(landscape(SIDE))


@pytest.fixture
def data():
    return landscape(SIDE)


@pytest.mark.parametrize("options", [{}, {"inducing": 150}])
@pytest.mark.parametrize("factor", [100, -1e6])
def test_a_typo_in_a_target_is_amended_and_is_the_first_suspect(factor, options, data, tmp_path):
    before, wrong = r2(data, **options), int(data.train_mask.nonzero()[40])
    data.y[wrong] *= factor
    gp = gl.NodeGP(**options).fit(data)
    assert gp.predict(data.test_mask).scores(data.y[data.test_mask])["r2"] > before - 0.05
    assert gp.suspects(1).tolist() == [wrong]
    gp.save(tmp_path / "model.npz")
    assert_same(gl.NodeGP.load(tmp_path / "model.npz").predict().mean, gp.predict().mean)


def test_a_typo_among_validation_or_later_labels_does_no_harm_either(data, clean):
    data.val_mask = data.train_mask & (torch.arange(SIDE**2) % 5 == 0)
    data.train_mask &= ~data.val_mask
    data.y[data.val_mask.nonzero()[3]] *= 100
    gp = gl.NodeGP().fit(data)
    data.train_mask |= data.val_mask
    assert (
        gp.update(data).predict(data.test_mask).scores(data.y[data.test_mask])["r2"] > clean - 0.05
    )


def test_heavy_tailed_noise_and_scattered_sentinels(data, clean):
    rng, train = np.random.default_rng(1), data.train_mask.nonzero()[:, 0]
    data.y[train] += torch.from_numpy(0.3 * rng.standard_t(1.5, len(train)))
    data.y[rng.choice(train, 8)] = -999
    assert r2(data) > clean - 0.15


def test_a_typo_in_a_row_that_is_there_twice():
    x = torch.randn(300, 2).double()
    y, rows = x[:, 0] + 0.3 * torch.randn(300), torch.cat([torch.arange(300), torch.arange(100)])
    y[7] = 100
    data = Data(x[rows], torch.zeros(2, 0).long(), y=y[rows])
    assert r2(data.update({"train_mask": rows < 100, "test_mask": rows >= 100})) > 0.8


def test_a_typo_among_few_labels():
    x = torch.randn(200, 2).double()
    data = Data(x, torch.zeros(2, 0).long(), y=10 + x[:, 0] + 0.2 * torch.randn(200))
    data.y[3] *= 100
    ids = torch.arange(200)
    assert r2(data.update({"train_mask": ids < 16, "test_mask": ids >= 16})) > 0.6


def test_one_negative_label_or_wild_feature_does_not_spoil_logarithms(data):
    data.y = (data.y - 20).exp()
    data.y[data.train_mask.nonzero()[5]], data.x[data.test_mask.nonzero()[0], 0] = -1, 999
    prediction = gl.NodeGP().fit(data).predict(data.test_mask)
    assert prediction.scores(data.y[data.test_mask])["log_r2"] > 0.7
    assert prediction.median.max() < 10 * data.y.max()


def test_large_values_that_bear_each_other_out_are_kept(data):
    data.y += 50 * (data.x[:, 2] > 1.5)
    assert r2(data) > 0.7


@given(st.integers(0, 10_000))
def test_amended_labels_give_the_regression_under_hubers_loss(seed):
    """Huber's threshold is read off the amended label, and the regression is solved by descent."""
    rng = np.random.default_rng(seed)
    x = np.linspace(0, 6, 40)
    noisy = np.exp(-((x[:, None] - x) ** 2)) + 0.1 * np.eye(40)
    y = np.sin(x) + 0.1 * rng.uniform(-1, 1, 40)
    y[wrong := rng.integers(5, 35)] += 300
    found = amended(Precision.of(torch.tensor(noisy).inverse()), torch.tensor(y)[:, None])[
        :, 0
    ].numpy()
    assert np.flatnonzero(found != y).tolist() == [wrong]

    centred, precision = found - found.mean(), np.linalg.inv(noisy)
    smooth = noisy - 0.1 * np.eye(40)
    pulls = precision @ centred
    assert abs(pulls).argmax() == wrong
    assert abs(found[wrong] - np.sin(x[wrong])) < 3

    def penalised_loss(weights):
        errors = (y - found.mean() - smooth @ weights) / 0.1
        loss = 0.1 * huber(pulls[wrong], errors).sum() + weights @ smooth @ weights / 2
        return loss, smooth @ (weights - errors.clip(-pulls[wrong], pulls[wrong]))

    weights = minimize(penalised_loss, np.zeros(40), jac=True, tol=1e-12).x
    np.testing.assert_allclose(smooth @ weights, smooth @ pulls, atol=1e-3)


@pytest.mark.parametrize("part", ["train_mask", "test_mask"])
def test_a_sentinel_in_a_feature_does_not_squash_its_column(part, data, clean):
    data.x[node := data[part].nonzero()[7], 0] = -999
    data.test_mask[node] = False
    assert r2(data) > clean - 0.03


def test_a_sentinel_that_comes_later_stays_with_its_node(data, clean):
    gp = gl.NodeGP().fit(data)
    data.x[node := data.test_mask.nonzero()[7], 0] = -999
    data.test_mask[node] = False
    assert (
        gp.update(data).predict(data.test_mask).scores(data.y[data.test_mask])["r2"] > clean - 0.1
    )


def test_skewed_features_serve_like_their_logarithms_and_keep_a_linear_target(data, clean):
    data.x = (2 * data.x).exp()
    assert r2(data) > clean - 0.05
    data.y = data.x[:, 0] - data.x[:, 1] + 0.1 * torch.randn(SIDE**2)
    assert r2(data) > 0.9


@pytest.mark.parametrize("is_directed", [False, True])
def test_the_unit_of_the_weights_changes_no_prediction(is_directed, data):
    source, target = data.edge_index
    data.edge_index = data.edge_index[:, source < target] if is_directed else data.edge_index
    weights = 0.5 + torch.rand(data.num_edges).double()
    first, *others = (
        gl.NodeGP().fit(data.update({"edge_weight": unit * weights})).predict()
        for unit in (1, 1e-3, 1e3)
    )
    for other in others:
        assert_same([other.mean, other.variance], [first.mean, first.variance], 1e-5)


def test_a_direction_that_means_nothing_costs_nothing(data, clean):
    source, target = data.edge_index
    data.edge_index = data.edge_index[:, source < target]
    assert r2(data) > clean - 0.02


def test_whole_graphs_withstand_a_typo_and_a_sentinel():
    graphs = [random_graph(4 + i % 5, 8, 2, seed=i) for i in range(120)]
    y = torch.stack([graph.x[:, 0].sum() for graph in graphs]) + 0.1 * torch.randn(120)
    labels = y[:80].clone()
    labels[3], graphs[5].x[0, 1] = 999, -999
    gp = gl.GraphGP().fit(graphs[:80], labels)
    assert gp.predict(graphs[80:]).scores(y[80:])["r2"] > 0.9
    assert gp.suspects(1).tolist() == [3]


@pytest.mark.parametrize(
    ("warp", "kind"),
    [
        (torch.exp, "LogReals"),
        (lambda z: (z + 2).square(), "RootReals"),
        (lambda z: z + 9, "Reals"),
    ],
)
def test_it_finds_the_scale_on_which_the_target_is_gaussian(warp, kind, data, tmp_path):
    data.y = warp((data.y - 20) / 1.5)
    gl.NodeGP().fit(data).save(tmp_path / "model.npz")
    prediction = gl.NodeGP.load(tmp_path / "model.npz").predict(data.test_mask)
    assert type(prediction.likelihood).__name__ == kind
    assert prediction.interval()[0].min() >= 0
    assert prediction.scores(data.y[data.test_mask])["coverage"] > 0.85


def test_the_scale_can_be_set_and_negative_labels_undo_it(data, capsys):
    data.y = (data.y - 20).exp()
    assert gl.NodeGP(log_target=False).fit(data).predict().interval()[0].min() < 0
    gp = gl.NodeGP().fit(data)
    assert "modelled by its logarithm" in capsys.readouterr().err
    assert np.isfinite(list(gp.predict().scores(data.y - 1).values())).all()
    data.y -= 1
    assert gp.update(data).predict().median.min() < -0.5


@pytest.mark.parametrize("kind", [LogReals, RootReals])
def test_a_warped_prediction_has_the_moments_and_the_density_of_its_draws(kind):
    likelihood, one = kind((), offset=Offset(0.1)), torch.ones(1).double()
    prediction = Prediction.of(likelihood, Moments(2 * one, 0.09 * one, 0.04 * one))
    draws = likelihood.back(2 + 0.3 * torch.randn(400_000).double())
    assert (prediction.mean.item(), prediction.variance.item()) == pytest.approx(
        (draws.mean().item(), draws.var().item()), rel=0.01
    )
    at = prediction.median * 1.2
    density = ((draws - at).abs() < 0.1).double().mean() / 0.2
    assert (-likelihood.log_losses(prediction.moments, at)).exp().item() == pytest.approx(
        density.item(), rel=0.03
    )


def whole_numbers(y, x, **options):
    nodes = pd.DataFrame(x).add_prefix("x").assign(y=pd.Series(y, dtype="Int64")[:300])
    edges = pd.DataFrame({"source": [0], "target": [1]})
    return gl.read_graph(nodes.rename_axis("id"), edges, "y", **options)


def test_counts_are_taken_in_order_and_codes_are_not(tmp_path):
    rng = np.random.default_rng(4)
    x = rng.normal(size=(900, 2))
    rates = np.exp(0.8 + 0.5 * x[:, 0])
    counts = rng.poisson(rates)
    gl.NodeGP().fit(data := whole_numbers(counts, x)).save(tmp_path / "model.npz")
    prediction = gl.NodeGP.load(tmp_path / "model.npz").predict()[300:]
    predicted = prediction.to_frame()["prediction"].astype(float).to_numpy()
    errors = [np.mean((each - counts[300:]) ** 2) for each in (predicted, rates[300:])]
    assert errors[0] < 1.2 * errors[1]
    assert_same(prediction.probabilities.sum(1), torch.ones(600).double())

    own = gl.NodeGP.load(tmp_path / "model.npz").leave_one_out()
    assert own.likelihood.disagrees(own.moments, data.y[:300]).double().mean() < 0.05

    codes = np.array([2, 0, 3, 1])[np.digitize(x[:, 0], [-0.7, 0, 0.7])]
    for unordered in (whole_numbers(codes, x), whole_numbers(counts, x, task="classification")):
        assert "temperature" in gl.NodeGP().fit(unordered).fitted_values
