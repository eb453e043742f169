"""The files that a run of ``gnn-limits fit`` or ``predict`` leaves in its log folder."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor
from torch_geometric.data import Data

from gnn_limits.files import write_csv
from gnn_limits.graph.names import Names

CHECKPOINT = "checkpoints/last.ckpt"
_EPOCHS_BETWEEN_CHECKPOINTS = 50  # saving one costs about ten small epochs


def _log_folder(trainer: Trainer) -> Path:
    return Path(trainer.log_dir or trainer.default_root_dir)


class LastCheckpoint(Checkpoint):
    """Keeps one checkpoint up to date during training, and at its end."""

    path: Path | None = None

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (trainer.current_epoch + 1) % _EPOCHS_BETWEEN_CHECKPOINTS == 0:
            self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.path = _log_folder(trainer) / CHECKPOINT
        trainer.save_checkpoint(self.path)


class PredictionFile(Callback):
    """Writes a row per node: its class and the class probabilities, or its predicted values."""

    path: Path | None = None

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Tensor, batch: Data, *_: Any
    ) -> None:
        count, own = outputs.shape[1], Names.of(batch)
        rows = trainer.datamodule.restored(outputs).tolist()  # type: ignore[attr-defined]
        if not pl_module.classifies:
            names = ["prediction"] if count == 1 else [f"prediction_{i}" for i in range(count)]
        else:
            soft, classes = pl_module.loss == "cross_entropy", own.class_names(count)
            names = [
                "prediction",
                *(f"{'probability' if soft else 'output'}_{name}" for name in classes),
            ]
            rows = [
                [classes[row.index(max(row))], *row]
                for row in (outputs.softmax(1).tolist() if soft else rows)
            ]
        self.path = _log_folder(trainer) / "predictions.csv"
        write_csv(
            self.path,
            ["id", *names],
            ([node, *row] for node, row in zip(own.nodes, rows, strict=True)),
        )
