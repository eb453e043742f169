"""Devices other than the CPU: a stand-in everywhere, and CUDA where there is a GPU."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import scipy.sparse as sp
import torch
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import MPSAccelerator

import gnn_limits as gl
from gnn_limits.models.architecture import Architecture
from gnn_limits.primitives.sparse import Sparse
from gnn_limits.training.quiet import train
from tests.helpers.commands import run_cli, run_python

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("device", ["standin", pytest.param("cuda", marks=gpu)])
def test_every_device_path_agrees_with_the_cpu(device, tmp_path):
    arguments = Path(__file__).with_name("on_device.py"), "--tb=short", "--basetemp", tmp_path
    code = "import pytest; raise SystemExit(pytest.main())"
    assert " passed" in run_python(code, *arguments, GNN_LIMITS_TEST_DEVICE=device)


@pytest.mark.parametrize("command", ["compare", "gp", "sweep"])
@pytest.mark.parametrize(
    ("device", "message"), [("cuda:99", "cannot use the device 'cuda:99'"), ("mps", "Apple's MPS")]
)
def test_a_device_that_cannot_serve_is_refused(command, device, message, tmp_path, capsys):
    assert run_cli(command, "--data=KarateClub", "--device", device, "--out", tmp_path) == 1
    assert message in capsys.readouterr().err


def test_a_trainer_that_chose_mps_is_told_the_remedy():
    on_mps = SimpleNamespace(dtype=torch.float32, device=torch.device("mps"))
    with pytest.raises(ValueError, match="accelerator='cpu'"):
        Sparse(sp.eye_array(9)).tensor(on_mps)


def test_fit_takes_one_device_and_never_mps(monkeypatch, tmp_path):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    model = "--model.architecture=gnn_limits.GCN", "--trainer.max_epochs=1"
    assert run_cli("fit", "--data=KarateClub", *model, "--out", tmp_path) == 0
    trainer = yaml.safe_load(next(tmp_path.rglob("config.yaml")).read_text())["trainer"]
    assert trainer["accelerator"] == ("cuda" if torch.cuda.is_available() else "cpu")
    assert trainer["devices"] == 1


def test_several_devices_on_one_graph_get_a_warning(monkeypatch):
    monkeypatch.setattr(Trainer, "world_size", 2)
    with pytest.warns(UserWarning, match="every device does the same work"):
        train(gl.GNNModule(gl.GCN(), 34, 4, width=4), gl.GraphDataModule("KarateClub"), 1)


def test_a_full_device_ends_in_one_line(monkeypatch, tmp_path, capsys):
    def full(*arguments, **options):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(Architecture, "network", full)
    assert run_cli("compare", "--data=KarateClub", "--models=gcn", "--out", tmp_path) == 1
    assert "error: The device ran out of memory. Lower" in capsys.readouterr().err
