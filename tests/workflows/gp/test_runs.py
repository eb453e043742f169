"""What ``gnn-limits gp`` does with the labels, and the baselines that it shows."""

import numpy as np
import pandas as pd
import pytest
import torch

import gnn_limits as gl
from gnn_limits.data.dataset import Dataset
from gnn_limits.data.holding_out import Scheme
from gnn_limits.gp.fitting import fit
from gnn_limits.gp.settings import Settings
from gnn_limits.graph.graph import Graph
from gnn_limits.workflows.gp.baselines import baseline_outputs, propagated_labels, propagated_under
from tests.helpers.commands import EDGES, run_cli, run_gp
from tests.helpers.graphs import landscape, regression
from tests.helpers.tables import FILES

BASELINES = ["features_alone", "label_propagation"]


def test_a_drawn_split_gives_the_scores_and_then_every_label_is_used(tmp_path, capsys):
    table, metrics = run_gp(tmp_path, "--target=team")
    data = gl.read_graph(FILES["nodes"], FILES["edges"], "team")
    data.split_is_ours = False  # so that only the training part is fitted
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


def test_a_skewed_target_is_modelled_and_scored_in_logarithms(tmp_path, capsys):
    nodes = pd.read_csv(FILES["nodes"], dtype={"id": str})
    nodes["salary"] = np.exp(2 * nodes["salary"] / nodes["salary"].std())
    nodes.to_csv(path := tmp_path / "n.csv", index=False)
    run_gp(tmp_path, "--target=salary", "--plain-target", nodes=path)
    assert "logarithm" not in capsys.readouterr().out
    table, metrics = run_gp(tmp_path, "--target=salary", nodes=path)
    assert "The target is modelled by its logarithm." in capsys.readouterr().out
    assert (table["low"] >= 0).all()
    assert metrics["test"]["log_r2"] > 0.3 > metrics["baselines"]["mean"]["log_r2"]


def test_propagation_under_folds_equals_propagation_from_the_labels_that_are_left():
    dataset = Dataset.of(landscape(8)).for_fitting()
    links, train, ids = dataset.examples.links, dataset.roles.train, np.arange(0, 64, 7)
    folds = Scheme(dataset).nearest(ids, 10).folds(np.full(len(ids), 0.2))
    targets = dataset.targets
    for node, hidden, found in zip(
        ids, folds.hidden, propagated_under(folds, links, train, targets), strict=True
    ):
        left = torch.from_numpy(~np.isin(train, hidden))
        values = targets.new_zeros(64, 1)
        for _ in range(50):
            values[train[left]] = targets[left]
            values = links.operator("row") @ values
        torch.testing.assert_close(found, values[node])


def test_the_printed_error_is_that_of_an_unlabelled_region(tmp_path, capsys):
    data = landscape(20, seed=5)
    nodes = pd.DataFrame(data.x.numpy()).add_prefix("x").assign(y=data.y).rename_axis("id")
    nodes.assign(y=nodes["y"].where(nodes.index >= 120)).to_csv(tmp_path / "n.csv")
    pd.DataFrame(data.edge_index.T, columns=["source", "target"]).to_csv(
        tmp_path / "e.csv", index=False
    )
    table, metrics = run_gp(
        tmp_path / "out", "--target=y", "--edges", tmp_path / "e.csv", nodes=tmp_path / "n.csv"
    )
    errors = table["prediction"] - data.y.numpy()
    near, far = (np.sqrt(np.mean(part**2)) for part in (errors[120:], errors[:120]))
    assert far > 1.6 * near
    assert metrics["test"]["rmse"] == pytest.approx(far, rel=0.3)
    assert "predicted without its nearest labels" in capsys.readouterr().out


def test_without_a_target_suggestions_leave_out_the_columns_with_gaps(tmp_path):
    nodes = pd.read_csv(FILES["nodes"], dtype={"id": str})
    suggested = []
    for name, table in {"with": nodes, "without": nodes.dropna(axis=1)}.items():
        table.to_csv(path := tmp_path / f"{name}.csv", index=False)
        assert run_cli("gp", "--nodes", path, *EDGES, "--suggest=5", "--out", tmp_path / name) == 0
        suggested.append((tmp_path / name / "suggestions.csv").read_text())
    assert suggested[0] == suggested[1]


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
