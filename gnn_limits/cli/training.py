"""``gnn-limits fit``, ``validate``, ``test`` and ``predict``, through LightningCLI."""

import os
import sys
import warnings
from pathlib import Path
from signal import SIGINT, SIGTERM
from typing import Any, NoReturn

import torch
from jsonargparse import Namespace
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, LRSchedulerTypeTuple
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from gnn_limits.cli import data
from gnn_limits.cli.main import Stopped
from gnn_limits.cli.options import refuse
from gnn_limits.cli.trained_model import TrainedModel
from gnn_limits.runtime.files import prepare_folder
from gnn_limits.training.data_module import GraphDataModule
from gnn_limits.training.drift_report import DriftReport
from gnn_limits.training.files import (
    LastCheckpoint,
    LatestFit,
    PredictionFile,
    SavedConfig,
    latest_checkpoint,
    new_logger,
)
from gnn_limits.training.module import GNNModule
from gnn_limits.training.quiet import lone_process, placement, without_advice


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        refuse(message, self.prog)

    def add_class_arguments(self, cls: type, *arguments: Any, **options: Any) -> list[str]:
        if cls is GraphDataModule:  # ``like`` comes from a checkpoint, and is no option
            options["skip"] = {"like"}
        return super().add_class_arguments(cls, *arguments, **options)


def _as_dict(section: Any) -> dict[str, Any] | None:
    return section.as_dict() if isinstance(section, Namespace) else section


def _place(trainer: Namespace, device: str | None) -> None:
    """Settle the trainer's ``auto``, for which Lightning would take Apple's MPS or every GPU."""
    if device is not None:
        trainer.update(Namespace(**placement(device)))
    if trainer.accelerator == "auto":
        trainer.accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    if trainer.devices == "auto":
        trainer.devices = 1


def _plugins(trainer: Namespace) -> Any:
    """The trainer's plugins, with one that keeps a lone process from joining Slurm's tasks."""
    devices = trainer.devices
    is_alone = len(devices) == 1 if isinstance(devices, list) else str(devices) == "1"
    if is_alone and trainer.num_nodes == 1 and int(os.environ.get("SLURM_NTASKS", 1)) > 1:
        return trainer.plugins or [lone_process()]
    return trainer.plugins


class _Command(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--out", type=str, default="results", help="folder for logs and checkpoints"
        )
        parser.add_argument(
            "--device", type=str, help="cpu, cuda or cuda:N (one GPU, if there is any)"
        )
        parser.add_lr_scheduler_args(LRSchedulerTypeTuple)
        parser.link_arguments("lr_scheduler", "model.lr_scheduler", compute_fn=_as_dict)
        links = {"num_features": "in_channels", "num_outputs": "out_channels", "task": "task"}
        for source, target in links.items():
            parser.link_arguments(f"data.{source}", f"model.{target}", apply_on="instantiate")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """A first reading finds the checkpoint, whose settings are the defaults of the second."""
        command, *given = args
        unset = "--model.architecture=gnn_limits.FCN", "--data.dataset="
        first = parser.parse_args([command, *unset, *given])[command]
        self.out = Path(first.trainer.default_root_dir or first.out)
        self.trained = None
        if first.ckpt_path is not None:
            self.trained = TrainedModel(Path(first.ckpt_path))
        elif command != "fit":
            self.trained = TrainedModel(latest_checkpoint(self.out))
            print(f"Using {self.trained.path}")
        has_data = bool(first.data.dataset or first.data.nodes or first.data.edges)
        if not has_data and not self.trained:
            print(
                "Training on KarateClub, since neither --data nor --nodes and --edges were given."
            )
        stored = self.trained.arguments(has_data) if self.trained else []
        super().parse_arguments(parser, [command, *stored, *given])
        self.config[command].ckpt_path = None  # or Lightning lets it replace what was given

    def before_instantiate_classes(self) -> None:
        config = self.config[self.subcommand]
        config.ckpt_path = self.trained and str(self.trained.path)
        config.out, config.trainer.default_root_dir = str(self.out), None
        config.weights_only = True
        _place(config.trainer, config.device)
        config.data.like = self.trained and self.trained.names
        if (config.data.nodes or config.data.edges) and not (
            config.data.target or config.data.like
        ):
            raise ValueError(data.NO_TARGET)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        written, config = self.config[self.subcommand], self.config_init[self.subcommand]
        del written.data["like"]  # config.yaml has only what a user could have typed
        data.tell(self.datamodule.data)
        prepare_folder(self.out)
        given = config.trainer.callbacks or []
        callbacks = list(given) if isinstance(given, list) else [given]
        self.predictions = PredictionFile(data.input_files(written.data))
        self.drifts = DriftReport()
        resumed = self.trained.path if self.trained else None
        self.latest = LatestFit(self.out, resumed)
        if self.subcommand == "predict":
            callbacks.append(self.predictions)
        if self.subcommand == "fit":
            callbacks += [self.latest, self.drifts]
        if config.trainer.enable_checkpointing is not False:
            has_own = any(isinstance(callback, Checkpoint) for callback in callbacks)
            callbacks.append(LastCheckpoint(regular=not has_own))
        own = {"callbacks": callbacks, "plugins": _plugins(config.trainer)}
        if config.trainer.logger in (None, True) and not config.trainer.barebones:
            own["logger"] = new_logger(self.out)
        return super().instantiate_trainer(default_root_dir=config.out, **own)

    def fit(self, model: GNNModule, **arguments: Any) -> None:
        """Train, and tell where the checkpoint is, however the training ends."""
        try:
            self.trainer.fit(model, **arguments)
        except SystemExit as stop:  # Lightning's answer to Ctrl-C and to SIGTERM
            print(f"Training was stopped at epoch {self.trainer.current_epoch}.", file=sys.stderr)
            raise Stopped(SIGTERM if isinstance(stop, SIGTERMException) else SIGINT) from None
        finally:
            self.latest.update(self.trainer)
            print(f"Wrote {self.latest.path}" if self.latest.is_own else "No checkpoint was saved.")

    def after_fit(self) -> None:
        for path in self.drifts.paths:
            print(f"Wrote {path}")

    def after_predict(self) -> None:
        print(f"Wrote {self.predictions.path}")


def run(command: str, arguments: list[str]) -> None:
    defaults = {"max_epochs": 300, "num_sanity_val_steps": 0, "enable_model_summary": False}
    try:
        with without_advice():
            if command != "fit":  # only resuming needs the callbacks that wrote a checkpoint
                warnings.filterwarnings("ignore", "Be aware that when using `ckpt_path`")
            _Command(
                GNNModule,
                GraphDataModule,
                args=[command, *data.for_lightning(arguments)],
                trainer_defaults=defaults,
                seed_everything_default=0,
                save_config_callback=SavedConfig,
                parser_class=_Parser,
                parser_kwargs={"prog": "gnn-limits"},
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
    except MisconfigurationException as error:
        raise ValueError(str(error)) from error
