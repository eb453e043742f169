"""The configs and example files, outside a clone. ``make package`` tries them from a wheel."""

from pathlib import Path

import pytest
import yaml

from tests.helpers import ROOT
from tests.helpers.commands import run_cli

FIT = "fit", "--data=KarateClub", "--trainer.max_epochs=1"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained_width():
    return yaml.safe_load(next(Path("results").rglob("config.yaml")).read_text())["model"]["width"]


@pytest.mark.parametrize(
    "config", [["--config", "configs/gcn.yaml"], ["--config=./configs/gcn.yaml"]]
)
def test_a_shipped_file_is_found_and_named(config, capsys):
    assert run_cli(FIT[0], *config, *FIT[1:]) == 0
    assert "Using the configs/gcn.yaml that comes with" in capsys.readouterr().err
    assert trained_width() == 32


def test_an_edited_copy_is_kept_and_used(capsys):
    assert run_cli("examples") == 0
    for name in ("docs/example/nodes.csv", "configs/sweep/karate.yaml"):
        assert Path(name).read_bytes() == (ROOT / name).read_bytes()
    config = Path("configs/gcn.yaml")
    config.write_text(config.read_text().replace("width: 32", "width: 5"))
    assert run_cli("examples") == 0
    assert "Wrote 0 files" in capsys.readouterr().out
    assert run_cli(FIT[0], "--config", config, *FIT[1:]) == 0
    assert trained_width() == 5


def test_any_other_missing_file_is_still_an_error(capsys):
    files = "--nodes=docs/example/mine.csv", "--edges=docs/example/edges.csv", "--target=team"
    assert run_cli("gp", *files) == 1
    assert "docs/example/mine.csv" in capsys.readouterr().err


def test_a_config_without_data_says_what_it_trains_on(capsys):
    assert run_cli("fit", "--config=configs/own-graph.yaml", "--trainer.max_epochs=1") == 0
    assert "Training on KarateClub, since neither" in capsys.readouterr().out
