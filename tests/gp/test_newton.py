"""The search for the most likely hyperparameters, against known maxima and a general optimiser."""

import numpy as np
import pytest
import scipy.optimize
import torch

import gnn_limits as gl
from gnn_limits.gp.tuning import newton
from gnn_limits.runtime import progress
from tests.helpers.graphs import random_graph


class Gamma:
    """The log likelihood ``Σ (x - eˣ / c)``, whose maximum is at ``x = log c``."""

    def __init__(self, centres):
        self.centres = np.array(centres)

    def move_to(self, point):
        self.point = point

    def value(self):
        return 100 * (self.point - np.exp(self.point) / self.centres).sum()

    def derivatives(self):
        ratios = np.exp(self.point) / self.centres
        return 100 * (1 - ratios), np.diag(100 * ratios)


def test_it_ends_at_a_far_maximum_or_at_its_bound():
    likelihood, bounds = Gamma([1e4, 1e-3, 1e4]), np.array([[-20, 20], [-20, 20], [-1.0, 3]])
    steps = list(newton.ascend(likelihood, np.zeros(3), bounds))
    assert likelihood.point == pytest.approx([np.log(1e4), np.log(1e-3), 3], abs=0.01)
    assert len(steps) < 15


def test_it_warns_when_it_runs_out_of_steps(monkeypatch):
    monkeypatch.setattr(newton, "MOST_STEPS", 2)
    with pytest.warns(UserWarning, match="still rising after 2 steps"):
        list(newton.ascend(Gamma([1e-6]), np.zeros(1), np.array([[-20.0, 20]])))


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
def test_no_search_without_derivatives_finds_more_likely_values(kind):
    data = random_graph(60, 150)
    truth = getattr(gl.GCN(2, "erf", 3.0, 0.4).kernels(data), kind)
    y = torch.linalg.cholesky(truth + 0.02 * torch.eye(60)) @ torch.randn(60, 4).double()
    data.y, data.train_mask = (y - y.mean(0)) / y.std(0), torch.ones(60, dtype=torch.bool)
    gp = gl.NodeGP(gl.GCN(2, "erf", 1.5, 0.2), kind, unit_diagonal=False).fit(data)

    def loss(logarithms):
        weight_var, bias_var, scale, noise = np.exp(logarithms).tolist()
        kernel = getattr(gl.GCN(2, "erf", weight_var, bias_var).kernels(data), kind)
        covariance = scale * kernel + noise * torch.eye(60)
        normal = torch.distributions.MultivariateNormal(torch.zeros(60).double(), covariance)
        return -float(normal.log_prob(data.y.T).sum())

    names = "weight_var", "bias_var", "scale", "noise"
    found = np.log([np.mean(gp.fitted_values[name]) for name in names])
    nearby = np.add.outer(found, [-0.5, 0.5])
    best = scipy.optimize.minimize(loss, found, method="Nelder-Mead", bounds=nearby, tol=0.01)
    assert loss(found) < best.fun + 0.1


def test_a_linear_target_finds_the_maximum_without_a_bias():
    data = random_graph(150, 300, 3, seed=1)
    data.y, data.train_mask = data.x[:, 0] + 2 * data.x[:, 1], torch.arange(150) < 140
    values = gl.NodeGP(gl.FCN(3, "erf")).fit(data).fitted_values
    assert values["bias_var"] < 1e-3  # the steps alone end at a lower maximum, near 2.7


@pytest.mark.parametrize("guess", [2, 5, 9])
def test_progress_shows_an_end_whatever_was_guessed(guess, capsys):
    assert list(progress.track(range(5), guess, "steps")) == list(range(5))
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == f"steps: 1/{guess}"
    assert lines[-1] == "steps: 5/5"
