"""A kind of target, of example or of solver is one class and one line, as development.md says."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

import gnn_limits as gl
from gnn_limits.data.dataset import Dataset
from gnn_limits.data.examples import Graphs
from gnn_limits.data.kinds import EXAMPLES
from gnn_limits.gp import model_file
from gnn_limits.gp.settings import Settings
from gnn_limits.gp.solvers import SOLVERS, Cholesky
from gnn_limits.graph.graph_set import GraphSet
from gnn_limits.likelihoods import LIKELIHOODS, Reals
from gnn_limits.workflows.gp import runs
from gnn_limits.workflows.gp.report import RESULTS, Report
from gnn_limits.workflows.model_folder import result_folder
from tests.helpers.graphs import random_graph, regression


class Shares(Reals):
    """Targets between 0 and 1, which are modelled by their logits."""

    @staticmethod
    def accepts(y):
        return y.is_floating_point() and not ((y <= 0) | (y >= 1)).any()

    def table(self, y):
        return super().table(y).logit()

    def back(self, outputs):
        return outputs.sigmoid()


class Pairs(Graphs):
    """Pairs of nodes, each of which is seen as the graph between its two."""

    unit = "pair"

    @staticmethod
    def accepts(data):
        return "pairs" in data

    @classmethod
    def read(cls, data, dtype, device, typed):
        return cls(GraphSet.read([data.subgraph(pair) for pair in data.pairs], dtype=dtype))


@dataclass(eq=False)
class Shrunk(Cholesky):
    """It has a field of its own, which a file has to hold."""

    factor: float = 1.0

    @classmethod
    def start(cls, kernel, dataset, inducing):
        solver = super().start(kernel, dataset, inducing)
        solver.factor = 0.5
        return solver

    def latent(self, kernel, ids):
        mean, variance = super().latent(kernel, ids)
        return self.factor * mean, variance


def reported(data, out):
    """All that the command ``gp`` does after reading: its predictions, and the model it saved."""
    outcome = runs.fitted(Settings(), Dataset.of(data), split_is_ours=False)
    Report("new", data, outcome, 0.8, 3).write(result_folder(out, RESULTS, [], None), "")
    table, model = pd.read_csv(out / "predictions.csv"), model_file.load(out / "model.npz", None)
    again = model.out_of_sample(np.arange(len(table)))
    np.testing.assert_allclose(again.median, table["prediction"], rtol=1e-6)
    return table, model


def test_a_new_kind_of_target(monkeypatch, tmp_path):
    monkeypatch.setitem(LIKELIHOODS, "Shares", Shares)
    data = regression()
    data.y = (3 * data.x[:, 0] + torch.randn(80)).sigmoid()
    table, _ = reported(data, tmp_path)
    assert table[["low", "high", "conformal_low", "conformal_high"]].stack().between(0, 1).all()


def test_a_new_kind_of_example(monkeypatch, tmp_path):
    monkeypatch.setitem(EXAMPLES, "pair", Pairs)
    data = random_graph(30, 200)
    data.pairs = torch.combinations(torch.arange(30))[::5]
    data.y = data.x[data.pairs, 0].sum(1) + torch.randn(87) / 10
    data.train_mask = torch.arange(87) % 4 > 0
    table, _ = reported(data, tmp_path)
    assert table["prediction"].corr(table["given"]) > 0.9
    assert "pairs" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_new_solver(monkeypatch, tmp_path):
    data = regression()
    gp = gl.NodeGP().fit(data)
    centre, exact = gp.explain(0).base, gp.predict().mean
    monkeypatch.setitem(SOLVERS, "Shrunk", Shrunk)
    table, model = reported(data, tmp_path)
    assert model.solver.factor == 0.5
    assert list(table["prediction"][50:]) == pytest.approx(((exact + centre) / 2)[50:].tolist())
