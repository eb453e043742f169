"""The files that a run of ``gnn-limits fit`` or ``predict`` leaves in its log folder."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.runtime.checks import check_format
from gnn_limits.runtime.files import ResultFolder, parsing, write_columns, write_json

CHECKPOINT = "checkpoints/last.ckpt"
_LATEST = "latest-fit.json"
_EPOCHS_BETWEEN_CHECKPOINTS = 50  # saving one costs about ten small epochs


def _log_folder(trainer: Trainer) -> Path:
    return Path(trainer.log_dir or trainer.default_root_dir)


class LastCheckpoint(Checkpoint):
    """Saves a checkpoint when training is interrupted and, if ``regular``, during and after it."""

    def __init__(self, regular: bool) -> None:
        self.regular, self.is_training = regular, False
        self.path: Path | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.is_training = True

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.regular and (trainer.current_epoch + 1) % _EPOCHS_BETWEEN_CHECKPOINTS == 0:
            self._save(trainer, CHECKPOINT)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.regular:
            self._save(trainer, CHECKPOINT)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if self.is_training and isinstance(exception, KeyboardInterrupt | SIGTERMException):
            self._save(trainer, CHECKPOINT if self.regular else "checkpoints/interrupted.ckpt")

    def _save(self, trainer: Trainer, name: str) -> None:
        path = _log_folder(trainer) / name
        trainer.save_checkpoint(path)
        self.path = path


class LatestFit(Callback):
    """Keeps ``latest-fit.json`` pointing at this run's checkpoint, or at the one it resumed."""

    def __init__(self, out: Path, resumed: Path | None) -> None:
        self.out, self.path, self.is_own = out, resumed, False

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.update(trainer)

    def update(self, trainer: Trainer) -> None:
        """Point at what ``LastCheckpoint`` saved, or at a ``ModelCheckpoint``'s best or last."""
        saved = (
            getattr(saver, attribute, None)
            for attribute in ("path", "best_model_path", "last_model_path")
            for saver in trainer.checkpoint_callbacks
        )
        found = next(filter(None, saved), None)
        if found and not (self.is_own and Path(found) == self.path):
            self.path, self.is_own = Path(found), True
            self._write()

    def _write(self) -> None:
        relative = self.path and os.path.relpath(self.path, self.out)
        write_json(self.out / _LATEST, {"format": 1, "checkpoint": relative})


def latest_checkpoint(out: Path) -> Path:
    """The checkpoint of the latest ``fit`` into the folder ``out``."""
    remedy = "Run fit first, or pass --ckpt_path."
    if not (pointer := out / _LATEST).exists():
        raise ValueError(f"{out} holds no record of a fit. {remedy}")
    with parsing(f"{pointer} cannot be read", remedy, ValueError):
        stored = json.loads(pointer.read_bytes())
        check_format("record of a fit", stored["format"], 1)
        path = stored["checkpoint"] and out / stored["checkpoint"]
    if not path:
        raise ValueError(f"The latest fit into {out} saved no checkpoint. {remedy}")
    return path


class PredictionFile(Callback):
    """Writes a row per node: its class and the class probabilities, or its predicted values."""

    def __init__(self, inputs: Sequence[Path]) -> None:
        self.inputs = inputs
        self.path: Path | None = None

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Tensor, batch: Data, *_: Any
    ) -> None:
        served, likelihood = trainer.datamodule, pl_module.likelihood(outputs.shape[1:])  # type: ignore[attr-defined, operator]
        schema, restored = served.dataset.schema, served.restored(outputs.cpu())
        results = ResultFolder(_log_folder(trainer), ["predictions.csv"], self.inputs)
        self.path = results.path / "predictions.csv"
        columns = likelihood.network_columns(restored, schema.classes, pl_module.loss)
        write_columns(self.path, {"id": schema.nodes} | columns)
