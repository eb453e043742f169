"""The commands on a user's own files."""

import errno
import json

import numpy as np
import pandas as pd
import pytest

import gnn_limits as gl
from gnn_limits.workflows.gp import report
from tests.helpers.commands import run_cli
from tests.helpers.tables import FILES, frame

EXAMPLE = "--nodes", FILES["nodes"], "--edges", FILES["edges"]


def table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_gp_predicts_every_node_under_its_own_id(tmp_path, capsys):
    assert run_cli("gp", *EXAMPLE, "--target", "team", "--out", tmp_path) == 0
    assert "Labels: 48 in team, for classification" in capsys.readouterr().out
    nodes, predictions = frame("nodes"), table(tmp_path / "predictions.csv")
    assert predictions.id.tolist() == nodes.id.tolist()
    assert (predictions.prediction == nodes.team)[nodes.team.notna()].mean() > 0.85

    nodes.loc[2, "team"] = "accounts"  # it sorts first, and must not shift the stored classes
    nodes.to_csv(tmp_path / "more.csv", index=False)
    again = "--nodes", tmp_path / "more.csv", "--load", tmp_path / "model.npz"
    assert run_cli("gp", *EXAMPLE, *again, "--target", "team", "--out", tmp_path / "again") == 0
    assert table(tmp_path / "again/predictions.csv").prediction.equals(predictions.prediction)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    ids, labels = ["=1+1", "-5", "@x", "007", "+1-2", "'=2"], ["=A1", "-5"] * 3
    pd.DataFrame({"id": ids, "y": labels}).to_csv(nodes := tmp_path / "n.csv", index=False)
    (edges := tmp_path / "e.csv").write_text("=1+1,@x\n-5,007\n")
    files = "--nodes", nodes, "--edges", edges, "--target", "y"
    assert run_cli("gp", *files, "--train-size", 6, "--out", tmp_path) == 0
    written = table(tmp_path / "predictions.csv")
    assert written.id.tolist() == ["'=1+1", "-5", "'@x", "007", "'+1-2", "''=2"]
    assert set(written.prediction) == {"'=A1", "-5"}


@pytest.mark.parametrize(
    ("fault", "status"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space"), 1)]
)
def test_a_failed_run_leaves_the_earlier_results(fault, status, tmp_path, monkeypatch):
    command = "gp", *EXAMPLE, "--method", "validation", "--model=gntk", "--out", tmp_path
    assert run_cli(*command, "--target", "team") == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def failing(*_):
        raise fault

    monkeypatch.setattr(report, "write_page", failing)
    assert run_cli(*command, "--target", "salary") == status
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_other_commands_take_the_same_options(tmp_path, capsys):
    files = *EXAMPLE, "--target", "salary", "--ignore", "remote", "--ignore=office"
    assert run_cli("compare", *files, "--models=fcn,ntk", "--seeds=1", "--out", tmp_path) == 0
    assert (pd.read_csv(tmp_path / "results.csv").test > 0.3).all()
    assert "as asked: remote, office" in capsys.readouterr().out

    network = "--config", FILES["nodes"].parents[2] / "configs/own-graph.yaml", "--out", tmp_path
    assert run_cli("fit", *network, *files, "--trainer.max_epochs=30") == 0
    assert run_cli("predict", *network, *files) == 0
    predictions = table(next(tmp_path.rglob("predictions.csv")))
    assert predictions.id.tolist() == frame("nodes").id.tolist()
    assert predictions.prediction.astype(float).mean() == pytest.approx(
        frame("nodes").salary.mean(), rel=0.1
    )

    sweep = "--widths=[8,16]", "--seeds=1", "--steps=2", "--out", tmp_path / "sweep"
    assert run_cli("sweep", *files, *sweep) == 0
    frame("edges")[1:].to_csv(tmp_path / "fewer.csv", index=False)
    assert run_cli("sweep", *files, "--edges", tmp_path / "fewer.csv", *sweep) == 1
    assert "belongs to a sweep with files=" in capsys.readouterr().err


def test_cora_as_csv_scores_as_the_built_in_one(data_root, tmp_path):
    cora = gl.load_dataset("Cora")
    ids = np.array([f"paper-{i:04d}" for i in range(cora.num_nodes)])
    split = np.select(
        [cora.train_mask, cora.val_mask, cora.test_mask], ["train", "val", "test"], ""
    )
    known = pd.DataFrame({"id": ids, "topic": [f"t{6 - y}" for y in cora.y], "split": split})
    nodes = known.join(pd.DataFrame(cora.x.int().numpy()).add_prefix("word"))
    nodes.sample(frac=1, random_state=0).to_csv(tmp_path / "n.csv", index=False)
    pd.DataFrame(ids[cora.edge_index.T], columns=["a", "b"]).to_csv(tmp_path / "e.csv", index=False)
    files = "--nodes", tmp_path / "n.csv", "--edges", tmp_path / "e.csv", "--target", "topic"
    scores = []
    for source in (files, ("--data", "Cora")):
        assert run_cli("gp", *source, "--no-importances", "--out", tmp_path) == 0
        scores.append(json.loads((tmp_path / "metrics.json").read_text())["test"])
    for name in ("accuracy", "nll", "calibration_error", "coverage"):
        assert scores[0][name] == pytest.approx(scores[1][name], abs=1e-3)
