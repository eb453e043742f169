"""Output folders lose no input, and keep nothing stale."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from gnn_limits.runtime.files import write_table
from gnn_limits.runtime.results import ResultFolder
from gnn_limits.training.files import new_logger
from tests.helpers.commands import run_cli, run_gp
from tests.helpers.tables import FILES, frame


@pytest.mark.parametrize(
    ("command", "name"),
    [("gp", "predictions.csv"), ("compare", "results.csv"), ("sweep", "runs.csv")],
)
def test_no_result_replaces_an_input(command, name, tmp_path, capsys):
    (tmp_path / name).write_bytes(before := FILES["nodes"].read_bytes())
    (link := tmp_path / "link").symlink_to(name)
    files = "--nodes", link, "--edges", FILES["edges"], "--target=team"
    assert run_cli(command, *files, "--out", tmp_path) == 1
    assert f"{name} is an input" in capsys.readouterr().err
    assert link.read_bytes() == before


def test_earlier_results_and_a_killed_runs_staging_are_cleared(tmp_path):
    killed = (
        "import os, sys, pathlib; from gnn_limits.runtime.results import ResultFolder\n"
        "with ResultFolder(pathlib.Path(sys.argv[1]), []).replacing(): os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", killed, tmp_path], check=False)
    assert len(list(tmp_path.iterdir())) == 1
    (tmp_path / "mine.txt").touch()
    results = ResultFolder(tmp_path, ["results.csv", "report.html"])
    with results.replacing() as staging:
        (staging / "report.html").touch()
    with results.replacing() as staging:
        results.prepare()  # as another run would, which must leave this one's staging alone
        (staging / "results.csv").touch()
    left = sorted(path.name for path in tmp_path.iterdir())
    assert left == [".gnn-limits.json", "mine.txt", "results.csv"]


KARATE = "--data=KarateClub"
FIT = "fit", KARATE, "--model.architecture=gnn_limits.GCN", "--model.width=2"
FIT += ("--trainer.max_epochs=1",)
SWEEP = "sweep", KARATE, "--widths=[4]", "--seeds=1", "--steps=1"
COMPARE = "compare", KARATE, "--models=gntk", "--no-report"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (("gp", KARATE), "report.html"),
        (("gp", KARATE, "--suggest=0"), "suggestions.csv"),  # which it would only delete
        (("gp", KARATE), "model-updated.npz"),
        (COMPARE, "report.html"),
        (SWEEP, "widths.png"),
        ((*FIT, "--trainer.logger=false"), "config.yaml"),
        ((*FIT, "--trainer.logger=false"), "checkpoints/last.ckpt"),
    ],
)
def test_a_file_that_no_command_wrote_is_kept(command, name, tmp_path, capsys):
    (own := tmp_path / name).parent.mkdir(exist_ok=True)
    own.write_bytes(b"my own")
    assert run_cli(*command, "--out", tmp_path) == 1
    assert f"would replace {own.name}" in capsys.readouterr().err
    assert own.read_bytes() == b"my own"


@pytest.mark.parametrize(("command", "name"), [(COMPARE, "results.csv"), (SWEEP, "runs.csv")])
def test_a_result_is_replaced_until_the_user_edits_it(command, name, tmp_path):
    assert run_cli(*command, "--out", tmp_path) == run_cli(*command, "--out", tmp_path) == 0
    (tmp_path / name).write_bytes(edited := (tmp_path / name).read_bytes() + b"my note\n")
    assert run_cli(*command, "--out", tmp_path) == 1
    assert (tmp_path / name).read_bytes() == edited


def test_a_file_that_is_saved_during_the_work_is_kept(tmp_path):
    def work():
        with ResultFolder(tmp_path, ["a.csv"]).replacing() as staging:
            (staging / "a.csv").write_text("a result")
            (tmp_path / "a.csv").write_text("my own")

    with pytest.raises(ValueError, match=r"would replace a\.csv"):
        work()
    assert (tmp_path / "a.csv").read_text() == "my own"


def test_rounds_of_new_labels_leave_the_fitted_model_alone(tmp_path):
    nodes, out = frame("nodes").dropna(subset="salary"), tmp_path / "out"

    def held_after(labels, *options):
        nodes.assign(salary=nodes["salary"][:labels]).to_csv(tmp_path / "n.csv", index=False)
        run_gp(out, "--target=salary", "--suggest=0", *options, nodes=tmp_path / "n.csv")
        return {path.name: len(np.load(path)["train"]) for path in out.glob("*.npz")}

    first, later = "model.npz", "model-updated.npz"
    assert held_after(30) == {first: 30}
    assert held_after(40, "--load", out / first) == {first: 30, later: 40}
    assert held_after(50, "--load", out / later) == {first: 30, later: 50}
    assert held_after(30, "--load", out / first) == {first: 30, later: 50}  # nothing is new
    assert held_after(60) == {first: 60}


def test_the_fits_of_one_slurm_job_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "4711")
    assert run_cli(*FIT, "--out", tmp_path) == run_cli(*FIT, "--out", tmp_path) == 0
    saved = sorted(path.parts[-3] for path in tmp_path.rglob("last.ckpt"))
    assert saved == ["version_0", "version_1"]
    assert [new_logger(tmp_path).version for _ in range(2)] == [2, 3]  # before either has logged


def test_a_table_keeps_its_floats_and_gaps_and_has_no_formulas(tmp_path):
    floats = [0.1 + 0.2, -3.0, 1e-300, 2.5e22, float("inf"), float("nan")]
    write_table(
        path := tmp_path / "t.csv", pd.DataFrame({"x": floats, "name": [*"abcd", "=1", None]})
    )
    lines = path.read_text("utf-8-sig").splitlines()
    assert [lines[2], *lines[-2:]] == ["-3.0,b", "inf,'=1", ","]
    assert pd.read_csv(path, float_precision="round_trip").x[:5].tolist() == floats[:5]
