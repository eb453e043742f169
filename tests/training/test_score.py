"""The score that a network logs, and a scheduler that watches it."""

import pytest
import torch
from lightning.pytorch import Trainer
from sklearn.metrics import r2_score

import gnn_limits as gl
from gnn_limits.training.quiet import without_advice

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (0, 1e-3), (1e4, 1)])
def test_r2_over_batches_equals_scikit_learns_in_any_units(centre, spread):
    y = centre + spread * torch.randn(60, 2)
    outputs = y + 0.7 * spread * torch.randn(60, 2)
    metric = gl.GNNModule(gl.FCN(), 1, 2, "regression").metric
    for batch in torch.arange(60).split(25):
        metric.update(outputs[batch], y[batch])
    assert metric.compute().item() == pytest.approx(r2_score(y.double(), outputs.double()))


def test_r2_of_equal_targets_is_not_made_up():
    (metric := gl.GNNModule(gl.FCN(), 1, 1, "regression").metric).update(*torch.ones(2, 5, 1))
    with pytest.warns(UserWarning, match="5 scored targets do not differ"):
        assert metric.compute().isnan()


@pytest.mark.parametrize(("monitor", "mode"), [("val_accuracy", "max"), ("val_loss", "min")])
@pytest.mark.parametrize("every", [1, 2])
def test_a_plateau_is_one_of_the_best_value_at_each_validation(monitor, mode, every):
    plateau = {"class_path": "ReduceLROnPlateau", "init_args": {"monitor": monitor, "mode": "min"}}
    module = gl.GNNModule(gl.GCN(), 34, 4, width=4, lr_scheduler=plateau)
    with without_advice():
        trainer = Trainer(accelerator="cpu", max_epochs=6, check_val_every_n_epoch=every, **QUIET)
        trainer.fit(module, gl.GraphDataModule())
    scheduler = trainer.lr_scheduler_configs[0].scheduler
    assert (scheduler.mode, scheduler.last_epoch) == (mode, 6 // every)
