import pandas as pd
import pytest
import torch
import yaml

from gnn_limits.models.description import rebuild_architecture
from gnn_limits.workflows.models import EPOCHS, GROUPS, NETWORKS
from tests.helpers import ROOT
from tests.helpers.commands import run_cli

CONFIGS = ROOT / "configs"


def command(name, out, *arguments, model="gcn"):
    shared = "--data.dataset=KarateClub", "--trainer.max_epochs=10", "--trainer.accelerator=cpu"
    return run_cli(name, "--config", CONFIGS / f"{model}.yaml", "--out", out, *shared, *arguments)


def checkpoint(out, version=0):
    return out / f"lightning_logs/version_{version}/checkpoints/last.ckpt"


@pytest.mark.parametrize("model", GROUPS["networks"])
@pytest.mark.parametrize(
    ("folder", "task"), [(".", "classification"), ("regression", "regression")]
)
def test_configs_hold_what_compare_trains(model, folder, task):
    config = yaml.safe_load((CONFIGS / folder / f"{model}.yaml").read_text())
    architecture = rebuild_architecture(config["model"].pop("architecture"))
    assert architecture == NETWORKS[model].architecture(task, {})
    defaults = {"optimizer": "Adam", "batch_norm": False}
    assert defaults | config["model"] == defaults | NETWORKS[model].training(task)
    assert config["trainer"]["max_epochs"] == EPOCHS


@pytest.mark.parametrize("model", GROUPS["networks"])
def test_every_config_trains(model, tmp_path):
    assert command("fit", tmp_path, model=model) == 0
    stored = torch.load(checkpoint(tmp_path), weights_only=True)["hyper_parameters"]
    assert (stored["in_channels"], stored["out_channels"]) == (34, 4)
    assert pd.read_csv(next(tmp_path.rglob("metrics.csv")))["train_loss"].count() == 10


def test_validate_test_and_predict_use_the_last_fit(tmp_path, capsys):
    assert command("fit", tmp_path, "--trainer.max_epochs=60") == 0
    for name, metric in (("validate", "val_accuracy"), ("test", "test_accuracy")):
        assert command(name, tmp_path) == 0
        assert metric in capsys.readouterr().out
    assert command("predict", tmp_path) == 0
    table = pd.read_csv(next(tmp_path.rglob("predictions.csv")))
    assert list(table)[:3] == ["id", "prediction", "probability_0"]
    assert table["prediction"][:4].tolist() == [1, 1, 1, 1]


def test_a_resumed_run_takes_a_new_learning_rate_but_no_new_width(tmp_path, capsys):
    drift = "--trainer.callbacks+=gnn_limits.callbacks.NTKDrift"
    assert command("fit", tmp_path, drift) == 0
    resume = "--ckpt_path", checkpoint(tmp_path), "--trainer.max_epochs=15", drift
    assert command("fit", tmp_path, *resume, "--model.lr=0.5") == 0
    stored = torch.load(checkpoint(tmp_path, 1), weights_only=True)
    assert stored["global_step"] == 15
    assert stored["optimizer_states"][0]["param_groups"][0]["lr"] == 0.5
    assert command("fit", tmp_path, *resume, "--model.width=7") == 1
    assert "width=32" in capsys.readouterr().err


def test_output_heads_stay_with_the_checkpoint(tmp_path, capsys):
    assert command("fit", tmp_path, "--model.output_heads=1", model="gat") == 0
    assert run_cli("test", "--out", tmp_path) == 0
    resume = "--ckpt_path", checkpoint(tmp_path), "--model.output_heads=2"
    assert command("fit", tmp_path, *resume, model="gat") == 1
    assert "output_heads=1" in capsys.readouterr().err


def test_a_scheduler_steps_once_an_epoch_and_goes_on_from_a_new_rate(tmp_path):
    def rate(version):
        stored = torch.load(checkpoint(tmp_path, version), weights_only=True)
        return stored["optimizer_states"][0]["param_groups"][0]["lr"]

    assert command("fit", tmp_path, "--lr_scheduler=ExponentialLR", "--lr_scheduler.gamma=0.9") == 0
    assert rate(0) == pytest.approx(0.01 * 0.9**10)
    resume = "--ckpt_path", checkpoint(tmp_path), "--trainer.max_epochs=12", "--model.lr=0.1"
    assert command("fit", tmp_path, *resume) == 0
    assert rate(1) == pytest.approx(0.1 * 0.9**12)
    plateau = "--lr_scheduler=ReduceLROnPlateau", "--lr_scheduler.monitor=train_loss"
    never_better = "--lr_scheduler.threshold=0.99", "--lr_scheduler.patience=5"
    assert command("fit", tmp_path, *plateau, *never_better) == 0
    assert rate(2) == pytest.approx(0.001)


def test_a_cycle_keeps_to_its_own_rates_when_it_is_resumed_with_a_new_one(tmp_path):
    cycle = (
        "--lr_scheduler=OneCycleLR",
        "--lr_scheduler.max_lr=0.1",
        "--lr_scheduler.total_steps=99",
    )
    assert command("fit", tmp_path, *cycle) == 0
    resume = "--ckpt_path", checkpoint(tmp_path), "--model.lr=1"
    with pytest.warns(UserWarning, match="follow from max_lr"):
        assert command("fit", tmp_path, *cycle, *resume, "--trainer.max_epochs=12") == 0
    assert command("fit", tmp_path, *cycle, "--trainer.max_epochs=12") == 0
    resumed, unbroken = (torch.load(checkpoint(tmp_path, k), weights_only=True) for k in (1, 2))
    assert resumed["lr_schedulers"] == unbroken["lr_schedulers"]


@pytest.mark.parametrize(
    ("name", "argument", "message"),
    [
        ("fit", "--model.widht=3", "widht"),
        ("fit", "--model.lr=-1", "lr must be"),
        ("fit", "--model.optimizer=Adamm", "Unknown optimizer"),
        ("fit", "--model.optimizer_args={momentum: 1}", "momentum"),
        ("fit", "--model.loss=hinge", "Unknown loss"),
        ("fit", "--model.architecture.activation=rleu", "Did you mean 'relu'"),
        ("fit", "--data.dataset=Corra", "Did you mean 'cora'"),
        ("fit", "--ckpt_path=none.ckpt", "no checkpoint at"),
        ("test", f"--ckpt_path={__file__}", "damaged"),
        ("test", "--model.lr=1", "Run fit first"),
    ],
)
def test_mistakes_are_named_before_training(name, argument, message, tmp_path, capsys):
    assert command(name, tmp_path / "out", argument) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_drift_callbacks_give_a_figure_and_a_row_for_each_step(tmp_path, capsys):
    callbacks = [f"--trainer.callbacks+=gnn_limits.callbacks.{n}Drift" for n in ("Weight", "NTK")]
    assert command("fit", tmp_path, *callbacks, "--model.width=8") == 0
    folder = tmp_path / "lightning_logs/version_0"
    metrics, drifts = (pd.read_csv(folder / name) for name in ("metrics.csv", "drift.csv"))
    assert metrics["step"].tolist() == list(range(11))
    assert metrics.loc[9, ["train_loss", "val_accuracy", "weight_drift"]].notna().all()
    assert {"weight_drift/dense_1", "weight_drift/dense_2", "ntk_alignment"} <= set(drifts)
    assert drifts["weight_drift"].iloc[-1] == pytest.approx(metrics["weight_drift"].iloc[-1])
    assert (folder / "drift.png").stat().st_size > 10_000
    assert "drift.png" in capsys.readouterr().out
