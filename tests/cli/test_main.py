"""Every command in a cluster job, on another console, and with a mistake in its options."""

import io
import sys

import pytest
from lightning.pytorch.utilities import rank_zero_only

from tests.helpers.commands import run_cli
from tests.helpers.tables import FILES


@pytest.mark.parametrize(
    "command",
    [
        ["compare", "--models=gcn", "--epochs=2", "--seeds=1"],
        ["sweep", "--widths=[8,16]", "--steps=2", "--seeds=1"],
        ["fit", "--model.architecture=gnn_limits.GCN", "--trainer.max_epochs=1"],
    ],
    ids=lambda command: command[0],
)
def test_training_in_a_slurm_job_of_several_tasks(command, tmp_path, monkeypatch):
    job = {"NTASKS": "4", "JOB_NAME": "job.sh", "JOB_ID": "7", "PROCID": "1", "LOCALID": "1"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setattr(rank_zero_only, "rank", 1)  # as importing Lightning in that task sets it
    assert run_cli(*command, "--data=KarateClub", "--out", tmp_path) == 0
    assert list(tmp_path.rglob("*.csv"))


def windows_console(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    return console.buffer


@pytest.mark.parametrize("command", ["", "gp", "compare", "sweep", "fit", "predict"])
def test_help_is_whole_on_a_windows_console(command, monkeypatch):
    printed = windows_console(monkeypatch)
    with pytest.raises(SystemExit, match="0"):
        run_cli(*command.split(), "--help")
    assert b"usage:" in printed.getvalue()
    assert b"\\u" not in printed.getvalue()


def test_a_name_that_the_console_lacks_is_escaped(monkeypatch, tmp_path):
    nodes = tmp_path / "nodes.csv"
    nodes.write_text(FILES["nodes"].read_text().replace("team", "ομάδα"), encoding="utf-8")
    printed = windows_console(monkeypatch)
    files = "--nodes", nodes, "--edges", FILES["edges"], "--target=ομάδα", "--model=gntk"
    assert run_cli("gp", *files, "--out", tmp_path / "Θ") == 0
    assert b"\\u0398" in printed.getvalue()


FIT = "fit", "--model.architecture=gnn_limits.GCN"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("gp", "--data=KarateClub", "--model=gntk", "--depth=10000"), "depth is 10,000, and the"),
        (("compare", "--data=KarateClub", "--models=appnp", "--hops=10000"), "the limit is 1,000"),
        ((*FIT, "--trainer.precision=bf16-true"), "Use 32-true or 64-true"),
        ((*FIT, "--trainer.precision=bf16-mixed"), "Use 32-true or 64-true"),
        ((*FIT, "--config", "mine.yaml"), "mine.yaml is no valid YAML"),
        (("gp", "--config=mine.yaml"), "mine.yaml is no valid YAML"),
    ],
)
def test_one_line_says_what_is_wrong(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text("data: [Cora\nseed: 1\n")
    assert run_cli(*arguments) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
