"""An estimator's settings stay as they were given, whatever is fitted or loaded."""

import pickle

import pytest
import torch
from sklearn.base import clone

import gnn_limits as gl
from tests.helpers.graphs import random_graph, regression

SETTINGS = {
    "default": {},
    "architecture": {"architecture": gl.GCN(bias_var=0.1), "kind": "ntk", "learn": "bias_var"},
    "choice": {"architecture": [gl.GCN(), gl.FCN()], "method": "validation"},
    "approximation": {"inducing": 20, "log_target": True, "dtype": torch.float32},
}


def positive(data):
    data.y = data.y.exp()
    return data


@pytest.mark.parametrize("name", SETTINGS)
def test_a_fitted_a_loaded_and_a_cloned_model_all_fit_as_a_new_one(name, tmp_path):
    first, second = positive(regression(70, 40)), positive(regression(90, 50))
    gp = gl.NodeGP(**SETTINGS[name])
    given = gp.get_params()
    assert gp.fit(first).get_params() == given
    gp.save(path := tmp_path / "model.npz")
    expected = gl.NodeGP(**SETTINGS[name]).fit(second).predict()
    for used in (clone(gp), clone(gl.NodeGP.load(path)), gl.NodeGP.load(path), gp):
        refitted = used.fit(second).predict()
        assert torch.equal(refitted.mean, expected.mean)
        assert torch.equal(refitted.std, expected.std)


@pytest.mark.parametrize("settings", [{}, {"architecture": gl.GIN(), "pooling": "mean"}])
def test_a_model_of_graphs_is_cloned_too(settings, tmp_path):
    graphs = [random_graph(size, 2 * size, seed=size) for size in range(4, 30)]
    y = [float(graph.x.sum()) for graph in graphs]
    (gp := gl.GraphGP(**settings).fit(graphs, y)).save(path := tmp_path / "model.npz")
    for used in (gp, gl.GraphGP.load(path)):
        assert torch.equal(clone(used).fit(graphs, y).predict().mean, gp.predict().mean)


def test_an_argument_that_is_set_later_is_checked_and_used():
    gp = gl.NodeGP(gl.GCN(), learn=())
    gp.inducing, gp.kind = 5, "ntk"
    assert (gp.fit(regression()).fitted_values["inducing"], gp.inducing, gp.kind) == (5, 5, "ntk")
    with pytest.raises(ValueError, match="Unknown method"):
        gp.method = "guess"


@pytest.mark.parametrize("log_target", [False, True])
def test_one_target_of_a_prediction_has_its_own_scores_and_intervals(log_target):
    data = regression()
    data.y = torch.stack([data.y, data.x[:, 1].exp()], 1)
    both = gl.NodeGP(gl.GCN(), learn=(), log_target=log_target).fit(data).predict()
    nlls = [both[:, k].scores(data.y[:, k])["nll"] for k in range(2)]
    assert sum(nlls) / 2 == pytest.approx(both.scores(data.y)["nll"])
    assert torch.equal(both[:, 1].conformal()[0], both.conformal()[0][:, 1])
    assert torch.equal(both[:, 1].doubts(data.y[:, 1]), both.doubts(data.y)[:, 1])


def test_a_column_of_classes_keeps_its_probabilities():
    prediction = gl.NodeGP(gl.GCN(), learn=()).fit(gl.load_dataset("KarateClub")).predict()
    assert torch.equal(prediction[:, 0].probabilities, prediction.probabilities[:, 0])


def test_a_fit_that_fails_leaves_the_earlier_one():
    gp = gl.NodeGP(gl.GCN(), learn=()).fit(data := regression())
    before = gp.predict().mean
    data.y[0] = torch.nan
    with pytest.raises(ValueError, match=r"Node 0 is in data\.train_mask"):
        gp.fit(data)
    assert torch.equal(gp.predict().mean, before)


@pytest.mark.parametrize("options", [{}, {"architecture": gl.GCN()}, {"inducing": 10}])
def test_a_model_that_has_been_used_can_be_sent_to_another_process(options):
    gp = gl.NodeGP(**options).fit(regression(40))
    prediction, _, _ = gp.predict(), gp.suspects(2), gp.expected_scores()
    torch.testing.assert_close(pickle.loads(pickle.dumps(gp)).predict().mean, prediction.mean)
