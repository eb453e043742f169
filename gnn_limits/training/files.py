"""The files that a run of ``gnn-limits fit`` or ``predict`` leaves in its log folder."""

import importlib.util
import itertools
import json
import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.cli import SaveConfigCallback
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.runtime.checks import check_format
from gnn_limits.runtime.files import parsing, write_columns, write_json, write_table
from gnn_limits.runtime.results import ResultFolder

_LATEST = "latest-fit.json"
_EPOCHS_BETWEEN_CHECKPOINTS = 50  # saving one costs about ten small epochs


def log_folder(trainer: Trainer) -> Path:
    return Path(trainer.log_dir or trainer.default_root_dir)


class _StepLogger(CSVLogger):
    """Leaves one row for each step, where Lightning's has one for each call."""

    @rank_zero_only
    def finalize(self, status: str) -> None:
        super().finalize(status)
        if (path := Path(self.log_dir, "metrics.csv")).is_file():
            rows = pd.read_csv(path, dtype=str)
            steps = rows.groupby(rows["step"].astype(int).rename(None)).last()
            write_table(path, steps)


def new_logger(out: Path) -> Logger:
    """Lightning's default logger, in a folder ``version_N`` that no other run has or can take.

    Lightning itself would give all runs of a Slurm job one folder.
    """
    (logs := out / "lightning_logs").mkdir(exist_ok=True)
    numbers = (folder.name.removeprefix("version_") for folder in logs.glob("version_*"))
    for version in itertools.count(1 + max(map(int, filter(str.isdecimal, numbers)), default=-1)):
        with suppress(FileExistsError):
            rank_zero_only(Path.mkdir)(logs / f"version_{version}")  # the others write nothing
            break
    has_tensorboard = any(map(importlib.util.find_spec, ("tensorboard", "tensorboardX")))
    return (TensorBoardLogger if has_tensorboard else _StepLogger)(out, version=version)


class SavedConfig(SaveConfigCallback):
    """Writes ``config.yaml``, which without a logger lies among the user's own files."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        results = ResultFolder(log_folder(trainer), [self.config_filename])
        if trainer.is_global_zero:
            with results.replacing() as folder:
                path = folder / self.config_filename
                self.parser.save(self.config, path, skip_none=False, multifile=False)


class LastCheckpoint(Checkpoint):
    """Saves a checkpoint when training is interrupted and, if ``regular``, during and after it."""

    def __init__(self, regular: bool) -> None:
        self.regular, self.is_training = regular, False
        self.name = "last.ckpt" if regular else "interrupted.ckpt"
        self.path: Path | None = None

    def _results(self, trainer: Trainer) -> ResultFolder:
        return ResultFolder(log_folder(trainer) / "checkpoints", [self.name])

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._results(trainer).check()
        self.is_training = True

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.regular and (trainer.current_epoch + 1) % _EPOCHS_BETWEEN_CHECKPOINTS == 0:
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.regular:
            self._save(trainer)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if self.is_training and isinstance(exception, KeyboardInterrupt | SIGTERMException):
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        results = self._results(trainer)
        # Every process has to ask for the checkpoint, and only the first one writes it.
        staging = results.replacing() if trainer.is_global_zero else nullcontext(results.path)
        with staging as folder:
            trainer.save_checkpoint(folder / self.name)
        self.path = results.path / self.name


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
        results = ResultFolder(log_folder(trainer), ["predictions.csv"], self.inputs)
        self.path = results.path / "predictions.csv"
        columns = likelihood.network_columns(restored, schema.classes, pl_module.loss)
        with results.replacing() as folder:
            write_columns(folder / self.path.name, {"id": schema.nodes} | columns)
