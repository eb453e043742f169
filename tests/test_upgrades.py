"""What each release stored opens, and gives what it gave then."""

import lightning
import pytest
import torch

import gnn_limits as gl
from gnn_limits.training.quiet import without_advice
from tests.helpers import FIXTURES
from tests.helpers.commands import run_cli


def stored(name):
    return torch.load(FIXTURES / name, weights_only=True)


def resumed(path, served, callbacks):
    """The module after going on to the fourth epoch."""
    module = gl.GNNModule.load_from_checkpoint(path)
    with without_advice():
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=4, callbacks=callbacks, barebones=True
        )
        trainer.fit(module, served, ckpt_path=path)
    return module.eval()


def test_checkpoint_1_opens_and_resumes():
    path = FIXTURES / "checkpoint-1.ckpt"
    served = gl.GraphDataModule("KarateClub", train_size=27, feature_scale=34**0.5)
    callbacks = [gl.callbacks.WeightDrift(2), gl.callbacks.NTKDrift(3), gl.callbacks.WidthLogger()]
    with pytest.warns(UserWarning, match="knows neither its columns nor its training nodes"):
        module = gl.GNNModule.load_from_checkpoint(path).eval()
    outputs = module.predict_step(served.data, 0)
    torch.testing.assert_close(outputs, stored("checkpoint-1-outputs.pt"))
    resumed(path, served, callbacks)
    assert [row["step"] for row in callbacks[2].history] == [0, 1, 2, 3]


def test_a_checkpoint_that_does_not_know_its_data_asks_for_it(tmp_path, capsys):
    command = "predict", "--ckpt_path", FIXTURES / "checkpoint-1.ckpt", "--out", tmp_path
    assert run_cli(*command) == 1
    assert "does not say which data" in capsys.readouterr().err
    assert run_cli(*command, "--data=KarateClub") == 0


def test_checkpoint_2_keeps_the_weights_the_momentum_and_the_drift_of_its_branches():
    path, served = FIXTURES / "checkpoint-2-branches.ckpt", gl.GraphDataModule()
    expected = stored("checkpoint-2-branches-outputs.pt")
    module = gl.GNNModule.load_from_checkpoint(path).eval()
    torch.testing.assert_close(module.predict_step(served.data, 0), expected["outputs"])
    module = resumed(path, served, [drift := gl.callbacks.WeightDrift()])
    torch.testing.assert_close(module.predict_step(served.data, 0), expected["resumed"])
    assert drift.history[-1]["weight_drift"] == pytest.approx(expected["drift"], rel=1e-4)


def test_a_command_opens_the_checkpoint_of_a_sum(tmp_path):
    with without_advice():
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True)
        trainer.fit(gl.GNNModule(gl.GCN() + gl.FCN(), 34, 4, width=4), gl.GraphDataModule())
    trainer.save_checkpoint(path := tmp_path / "sum.ckpt")
    described = torch.load(path, weights_only=True)["hyper_parameters"]["architecture"]
    assert described["class_path"] == "gnn_limits.architecture.Sum"  # as 0.2.0 named it
    assert run_cli("predict", "--ckpt_path", path, "--out", tmp_path) == 0
