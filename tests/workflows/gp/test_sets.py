"""``gnn-limits gp`` on molecules."""

import json

import pandas as pd
import pytest

from tests.helpers import ROOT
from tests.helpers.commands import run_cli

EXAMPLE = ROOT / "docs/example/molecules.csv"
TARGET = "boiling point"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The command on the example, with a wrong SMILES and an unlabelled bromide put in."""
    folder, lines = tmp_path_factory.mktemp("molecules"), EXAMPLE.read_text().splitlines()
    lines[3:3] = ["<b>wrong</b>,C(C,5", "bromoethane,CCBr,"]
    (folder / "m.csv").write_text("\n".join(lines))
    with pytest.warns(UserWarning, match="line 4"):
        assert run_cli("gp", "--graphs", folder / "m.csv", "--target", TARGET, "--out", folder) == 0
    return folder


def test_the_command_writes_a_row_for_each_row_of_the_table(results):
    table = pd.read_csv(results / "predictions.csv", index_col="id")
    assert table.index.tolist() == pd.read_csv(results / "m.csv")["name"].tolist()
    assert table["prediction"].isna().tolist() == [i == 2 for i in range(42)]
    assert table["note"].dropna().tolist() == [
        "line 4: 'C(C' in smiles is no SMILES",
        "no training molecule has element=Br",
    ]
    assert table.loc["1-pentanol", "low"] < 138 < table.loc["1-pentanol", "high"]
    page = (results / "report.html").read_text("utf-8")
    assert "for each of the 41 molecules" in page
    assert "No training molecule has element=Br" in page
    baselines = json.loads((results / "metrics.json").read_text())["baselines"]
    assert list(baselines) == ["nodes", "mean", "features_alone"]


def test_a_saved_model_predicts_a_new_table(results, tmp_path, capsys):
    (tmp_path / "new.csv").write_text("SMILES\nOCCCCC\nOCC\n")
    load = "--load", results / "model.npz", "--out", tmp_path
    assert run_cli("gp", "--graphs", tmp_path / "new.csv", *load) == 0
    first, new = (pd.read_csv(f / "predictions.csv", index_col="id") for f in (results, tmp_path))
    assert new.loc["OCCCCC", "prediction"] == pytest.approx(first.loc["1-pentanol", "prediction"])
    assert new["note"].fillna("").tolist() == ["", "the model has a label for this molecule"]
    assert run_cli("gp", "--data=KarateClub", *load) == 1
    assert "predicts graphs" in capsys.readouterr().err


def test_a_saved_model_takes_in_new_labels(results, tmp_path, capsys):
    table = pd.read_csv(results / "m.csv").drop(2).set_index("name")
    table.loc["bromoethane", TARGET], table.loc["propanal"] = 38, ("CCC=O", 48)
    table.to_csv(tmp_path / "m.csv")
    load = "--load", results / "model.npz", "--out", tmp_path
    assert run_cli("gp", "--graphs", tmp_path / "m.csv", *load) == 0
    assert "New graphs: 1; new labels: 2." in capsys.readouterr().out


def test_first_molecules_are_suggested_without_any_labels(tmp_path):
    assert run_cli("gp", "--graphs", EXAMPLE, "--suggest=3", "--out", tmp_path) == 0
    suggested = set(pd.read_csv(tmp_path / "suggestions.csv")["id"])
    assert len(suggested & set(pd.read_csv(EXAMPLE)["name"])) == 3


def test_the_command_scores_a_repeated_molecule_without_its_copy(tmp_path, capsys):
    table = pd.read_csv(EXAMPLE)
    pd.concat([table, table.dropna()[:3]]).to_csv(tmp_path / "m.csv", index=False)
    options = "--target", TARGET, "--model", "gin-gp", "--out", tmp_path / "out"
    assert run_cli("gp", "--graphs", tmp_path / "m.csv", *options) == 0
    assert "Each is scored without its copies' labels." in capsys.readouterr().out
