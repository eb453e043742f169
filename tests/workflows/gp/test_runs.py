"""What ``gnn-limits gp`` does with the labels, and the baselines that it shows."""

import numpy as np
import pandas as pd
import pytest
import torch

import gnn_limits as gl
from gnn_limits.data.dataset import Dataset
from gnn_limits.gp.fitting import fit
from gnn_limits.gp.settings import Settings
from gnn_limits.graph.graph import Graph
from gnn_limits.workflows.gp.baselines import baseline_outputs, propagated_labels
from tests.helpers.commands import run_cli, run_gp
from tests.helpers.graphs import regression
from tests.helpers.tables import FILES

BASELINES = ["features_alone", "label_propagation"]


def test_a_drawn_split_gives_the_scores_and_then_every_label_is_used(tmp_path, capsys):
    table, metrics = run_gp(tmp_path, "--target=team")
    data = gl.read_graph(FILES["nodes"], FILES["edges"], "team")
    scores = gl.NodeGP().fit(data).predict(data.test_mask).scores(data.y[data.test_mask])
    assert {name: metrics["test"][name] for name in scores} == pytest.approx(scores)
    assert list(metrics["baselines"]) == ["nodes", "majority", *BASELINES]
    assert metrics["summary"] in (printed := capsys.readouterr().out)
    assert "use all 48 labels" in printed

    stored = gl.NodeGP.load(tmp_path / "model.npz", data)
    assert stored.training_nodes.tolist() == (data.y >= 0).nonzero().flatten().tolist()
    written = torch.tensor(table.filter(like="probability").to_numpy())
    torch.testing.assert_close(written[data.y >= 0], stored.leave_one_out().probabilities)
    torch.testing.assert_close(written[data.y < 0], stored.predict(data.y < 0).probabilities)
    assert list(table)[-2:] == ["split", "given"]
    assert table["given"].equals(pd.read_csv(FILES["nodes"])["team"].rename("given"))


def test_a_split_that_was_asked_for_is_kept(tmp_path):
    nodes = pd.read_csv(FILES["nodes"], dtype=str)
    nodes.assign(split=["train", "train", "test"] * 20).to_csv(tmp_path / "n.csv", index=False)
    for path, options, count in (
        (tmp_path / "n.csv", [], 40),
        (FILES["nodes"], ["--train-size=20"], 20),
    ):
        table, metrics = run_gp(tmp_path, "--target=salary", *options, nodes=path)
        assert len(np.load(tmp_path / "model.npz")["train"]) == count
        tested = table[table["split"] == "test"]
        errors = (tested["given"] - tested["prediction"]).var(ddof=0)
        errors += (tested["given"] - tested["prediction"]).mean() ** 2
        assert metrics["test"]["r2"] == pytest.approx(1 - errors / tested["given"].var(ddof=0))
        assert list(metrics["baselines"]) == ["nodes", "mean", *BASELINES]


def test_an_architectures_option_needs_a_model(tmp_path, capsys):
    options = "--target=team", "--depth=3", "--fixed-variances"
    assert "NNGP of GCN(depth=3" in run_gp(tmp_path, *options, "--model=gnngp")[1]["summary"]
    assert run_cli("gp", "--data=KarateClub", "--depth=3", "--out", tmp_path) == 1
    assert "--depth is for a named kernel" in capsys.readouterr().err


def test_a_skewed_target_gets_a_hint_and_then_scores_in_logarithms(tmp_path, capsys):
    nodes = pd.read_csv(FILES["nodes"], dtype={"id": str})
    nodes["salary"] = np.exp(2 * nodes["salary"] / nodes["salary"].std())
    nodes.to_csv(path := tmp_path / "n.csv", index=False)
    run_gp(tmp_path, "--target=salary", nodes=path)
    assert "--log-target" in capsys.readouterr().err
    table, metrics = run_gp(tmp_path, "--target=salary", "--log-target", nodes=path)
    assert "--log-target" not in capsys.readouterr().err
    assert (table["low"] >= 0).all()
    assert metrics["test"]["log_r2"] > 0.3 > metrics["baselines"]["mean"]["log_r2"]


def test_label_propagation_nears_the_harmonic_function():
    path = torch.stack([torch.arange(4), torch.arange(1, 5)])
    data = regression(5, 5)
    data.edge_index, data.edge_weight = torch.cat([path, path.flip(0)], 1), None
    ends = np.array([0, 4]), torch.tensor([[2.0], [10]]).double()
    values = propagated_labels(Graph.read(data).topology, *ends)
    assert values[1:4, 0].tolist() == pytest.approx([4, 6, 8], abs=1e-3)


def test_no_prediction_reads_its_own_nodes_label():
    data, nodes = regression(), np.array([70, 3, 60])
    gp = gl.NodeGP(gl.GCN(), learn=()).fit(data)
    expected = gp.predict([70]).mean[0], gp.leave_one_out().mean[3], gp.predict([60]).mean[0]
    model = fit(Settings(gl.GCN(), learn=()), Dataset.of(data))
    torch.testing.assert_close(model.out_of_sample(nodes).mean, torch.stack(expected))
    before = baseline_outputs(model, Dataset.of(data), nodes)
    data.y[3] += 100
    after = baseline_outputs(model, Dataset.of(data), nodes)
    for name in ("mean", "label_propagation"):
        assert after[name][1] == before[name][1]
