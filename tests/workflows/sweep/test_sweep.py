"""What would otherwise end in a traceback, a lost file or a wrong result without a word."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from gnn_limits.workflows.sweep import analysis
from gnn_limits.workflows.sweep.folder import Run
from gnn_limits.workflows.sweep.runner import Sweep
from gnn_limits.workflows.sweep.verdicts import verdict
from tests.helpers import ROOT
from tests.helpers.commands import run_cli

SMALL = "--data=KarateClub", "--train-size=8", "--widths=[8,16,32]", "--seeds=1", "--steps=3"


def sweep(out, *arguments):
    return run_cli("sweep", *SMALL, "--out", out, *arguments)


def test_a_stable_and_an_unstable_step(tmp_path):
    options = "--widths=[64,512,4096]", "--seeds=2", "--steps=20", "--activation=gelu"
    assert sweep(tmp_path, *options, "--feature-scale=6", "--learning-rates=[auto,1000.0]") == 0
    verdicts = pd.read_csv(tmp_path / "verdicts.csv")["verdict"].tolist()
    assert verdicts == ["in the NTK regime", "step above the stability limit"]
    assert (
        pd.read_csv(tmp_path / "runs.csv")["status"].tolist() == ["finished"] * 6 + ["diverged"] * 6
    )
    slopes = pd.read_csv(tmp_path / "slopes.csv")
    assert list(slopes) == ["model", "quantity", "slope", "low", "high"]
    assert (
        -0.65
        < slopes.set_index(["model", "quantity"])["slope"]["gcn lr=auto", "weight_drift"]
        < -0.35
    )
    assert all(
        (tmp_path / f"{name}.png").stat().st_size > 10_000 for name in ("training", "widths")
    )


def test_a_narrow_network_passes_the_edge_of_stability(tmp_path):
    quick = "--config", ROOT / "configs/sweep/quick.yaml", "--widths=[256,4096]", "--seeds=1"
    assert run_cli("sweep", *quick, "--out", tmp_path) == 0
    narrow, wide = pd.read_csv(tmp_path / "runs.csv").itertuples()
    curve = pd.read_csv(tmp_path / "curves.csv").query("width == 256").dropna(subset="ntk_drift")
    passed = curve["step"][narrow.lr * curve["ntk_max_eigenvalue"] > 2].min()
    assert narrow.edge_step == passed
    assert wide.sharpest < 2
    assert curve["ntk_alignment"].iloc[-1] > curve["ntk_alignment"].iloc[0]
    (reason,) = pd.read_csv(tmp_path / "verdicts.csv")["reason"]
    assert f"At width 256, lr · λ_max passes 2 by step {passed}, and the loss oscillates" in reason


def test_a_stopped_sweep_goes_on_and_ends_the_same(tmp_path, monkeypatch):
    assert sweep(tmp_path / "whole") == 0
    trained, train = [], Sweep._train

    def interrupted_once(self, key):
        trained.append(key[1])
        if trained == [8, 16]:
            raise KeyboardInterrupt
        return train(self, key)

    monkeypatch.setattr(Sweep, "_train", interrupted_once)
    assert [sweep(tmp_path / "parts") for _ in range(2)] == [130, 0]
    assert trained == [8, 16, 16, 32]
    for name in ("runs.csv", "curves.csv", "slopes.csv"):
        assert (tmp_path / "parts" / name).read_text() == (tmp_path / "whole" / name).read_text()


def test_more_seeds_and_widths_extend_a_folder_at_the_same_rate(tmp_path):
    gat = "--models=[gat]", "--steps=1"
    assert sweep(tmp_path, *gat, "--attention-widths=[2]") == 0
    first = pd.read_csv(tmp_path / "runs.csv")
    assert sweep(tmp_path, *gat, "--attention-widths=[2,3]", "--seeds=2") == 0
    runs = pd.read_csv(tmp_path / "runs.csv")
    pd.testing.assert_frame_equal(runs[:1], first)
    assert (len(runs), runs["lr"].nunique()) == (4, 1)


def test_folder_format_1_opens_and_refuses_another_config(tmp_path, monkeypatch, capsys):
    out = shutil.copytree(ROOT / "tests/fixtures/sweep-1", tmp_path / "out")
    monkeypatch.setattr(Sweep, "_train", None)
    assert sweep(out, "--steps=4") == 1
    assert "steps=3, not 4" in capsys.readouterr().err
    assert sweep(out) == 0
    assert pd.read_csv(out / "runs.csv")["width"].tolist() == [8, 16, 32]
    assert sweep(tmp_path) == 1
    assert "files that no sweep made" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "series"), [("karate", 5), ("adjacency", 4), ("parameterizations", 3)]
)
def test_shipped_configs_run(name, series, tmp_path):
    config = ROOT / f"configs/sweep/{name}.yaml"
    assert (
        run_cli(
            "sweep",
            "--config",
            config,
            *SMALL,
            "--widths=[8]",
            "--attention-widths=[2]",
            "--out",
            tmp_path,
        )
        == 0
    )
    assert len(pd.read_csv(tmp_path / "verdicts.csv")) == series


def test_a_users_architecture_and_optimiser(tmp_path):
    mine = "--architectures={mine: {class_path: gnn_limits.GCN, init_args: {activation: erf}}}"
    options = "--models=[]", "--optimizer=Adam", "--parameterization=standard"
    assert sweep(tmp_path, mine, *options, "--learning-rates=[0.01]") == 0
    runs = pd.read_csv(tmp_path / "runs.csv")
    assert set(runs["model"]) == {"mine"}
    assert runs["ntk_error"].isna().all()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--models=[gntk]", "Unknown network"),
        ("--widths=[0]", "Each width"),
        ("--widths=[]", "Nothing to sweep"),
        ("--widths=[10000000000]", "Use less width"),
        ("--learning-rates=[fast]", "learning rate"),
        ("--optimizer=Adam", "Give numbers"),
        ("--adjacencies=[kipf]", "Unknown adjacency"),
        ("--architectures={a: {class_path: os.system}}", "Unknown class_path"),
    ],
)
def test_mistakes_are_named_before_training(argument, message, tmp_path, capsys):
    assert sweep(tmp_path / "out", argument) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("slope", "noise", "widths", "sharpness", "expected"),
    [
        (-0.5, 0.05, 4, 1.0, "in the NTK regime"),
        (-0.5, 0.05, 4, 2.1, "step above the stability limit"),
        (-0.3, 0.02, 4, 1.0, "approaching the NTK regime"),
        (0.0, 0.05, 4, 1.0, "not in the NTK regime"),
        (-0.5, 0.05, 2, 1.0, "too few widths to tell"),
        (-0.3, 2.0, 3, 1.0, "too few widths to tell"),
    ],
)
def test_verdicts_on_planted_slopes(slope, noise, widths, sharpness, expected):
    rng, runs = np.random.default_rng(0), []
    for width in 16 * 4 ** np.arange(widths):
        for seed in range(3):
            drifts = float(width) ** slope * np.exp(noise * rng.standard_normal(2))
            curve = [{"step": 1, "loss": 1.0, "weight_drift": drifts[0], "ntk_drift": drifts[1]}]
            runs.append(Run("m", width, seed, 0.1, sharpness, False, curve))
    table = analysis.runs_table(runs)
    slopes = analysis.slopes_table(table)
    assert verdict("m", table, slopes, "SGD").verdict == expected
    drifts = slopes[slopes["quantity"] != "loss"]
    assert ((drifts["low"] < slope) & (slope < drifts["high"])).all()


@pytest.mark.parametrize(
    ("ntk_drift", "loss", "optimizer", "expected", "words"),
    [
        (lambda width: 0.0, 0.5, "SGD", "in the NTK regime", "does not move"),
        (lambda width: 1.0, 0.5, "SGD", "not in the NTK regime", "[0.00, 0.00]"),
        (lambda width: 8 / width**0.5, 0.5, "SGD", "approaching the NTK regime", "width 6,400"),
        (lambda width: 1 / width, 0.8, "SGD", "approaching the NTK regime", "30% of its start"),
        (lambda width: 1 / width, 0.5, "Adam", "in the NTK regime", "theory is for gradient"),
    ],
)
def test_verdicts_rest_on_sizes(ntk_drift, loss, optimizer, expected, words):
    def run(width):
        end = {"loss": loss, "predicted_loss": 0.5, "ntk_drift": ntk_drift(width)}
        curve = [{"step": 0, "loss": 1.0}, {"step": 1, "weight_drift": 1 / width} | end]
        return Run("m", width, 0, 0.1, 1.0, False, curve)

    table = analysis.runs_table([run(width) for width in (16, 64, 256)])
    _, conclusion, reason = verdict("m", table, analysis.slopes_table(table), optimizer)
    assert conclusion == expected
    assert words in reason


def test_a_sweep_plots_any_name_and_names_an_edited_run(tmp_path, capsys):
    own = json.dumps({"_a $x^$": {"class_path": "gnn_limits.GCN"}})
    sweep = "sweep", "--data=KarateClub", "--models=[]", f"--architectures={own}", "--widths=[4]"
    sweep += "--seeds=1", "--steps=2", "--out", tmp_path
    assert run_cli(*sweep) == 0
    run = json.loads((path := tmp_path / "runs/0-4-0.json").read_text())
    for edited in ({}, [], run | {"curve": []}, run | {"lr": "fast"}):
        path.write_text(json.dumps(edited))
        assert run_cli(*sweep) == 1
        assert "0-4-0.json is damaged or was edited" in capsys.readouterr().err
