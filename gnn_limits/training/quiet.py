"""Lightning without its advice, for the many short runs of an experiment."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from gnn_limits.graph.graph import checked_device


@contextmanager
def without_advice() -> Iterator[None]:
    """Hide hints about loaders and log intervals, none of which applies to a single batch."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for hint in (
            "does not have many workers",
            "smaller than the logging interval",
            "GPU available but not used",
            "LeafSpec",
            "args parameter is intended",
            "tensorboardX",
            "but have no `validation_step`",
        ):
            warnings.filterwarnings("ignore", f".*{hint}")
        warnings.filterwarnings(
            "ignore", category=DeprecationWarning, module="lightning|jsonargparse"
        )
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, before in zip(loggers, levels, strict=True):
                logger.setLevel(before)


def placement(device: str) -> dict[str, Any]:
    """A torch device as arguments of a ``Trainer``."""
    place = checked_device(device)
    return {"accelerator": place.type, "devices": 1 if place.index is None else [place.index]}


def lone_process() -> LightningEnvironment:
    """The plugin under which a Trainer takes no other task of a Slurm job for its peer."""
    environment = LightningEnvironment()
    environment.set_global_rank(0)  # on import Lightning reads the task's rank, and logs only at 0
    return environment


def train(
    module: LightningModule,
    data: LightningDataModule,
    epochs: int,
    callbacks: Sequence[Callback] = (),
    device: str = "cpu",
) -> None:
    """Fit with no validation, no output and no files. The module ends up on the CPU."""
    with without_advice():
        trainer = Trainer(
            **placement(device),
            plugins=[lone_process()],
            max_epochs=epochs,
            callbacks=list(callbacks),
            limit_val_batches=0,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        try:
            trainer.fit(module, datamodule=data)
        except SystemExit:  # Lightning's answer to Ctrl-C
            if trainer.interrupted:
                raise KeyboardInterrupt from None
            raise
