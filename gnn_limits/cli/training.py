"""``gnn-limits fit``, ``validate``, ``test`` and ``predict``, through LightningCLI."""

import pickle
import zipfile
from pathlib import Path
from typing import Any, NoReturn

import torch
from jsonargparse import Namespace
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from gnn_limits.cli import data
from gnn_limits.cli.options import refuse
from gnn_limits.files import prepare_folder
from gnn_limits.training.data_module import GraphDataModule
from gnn_limits.training.files import CHECKPOINT, LastCheckpoint, PredictionFile
from gnn_limits.training.module import GNNModule
from gnn_limits.training.quiet import placement, without_advice


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        refuse(message, self.prog)


class _Command(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--out", type=str, default="results", help="folder for logs and checkpoints"
        )
        parser.add_argument("--device", type=str, help="cpu, cuda or cuda:N, for the trainer")
        links = {"num_features": "in_channels", "num_outputs": "out_channels", "task": "task"}
        for source, target in links.items():
            parser.link_arguments(f"data.{source}", f"model.{target}", apply_on="instantiate")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Hold ``ckpt_path`` back, or Lightning lets its values replace those that were given."""
        super().parse_arguments(parser, args)
        config = self.config[self.config.subcommand]
        self.ckpt_path, config.ckpt_path = config.ckpt_path, None

    def before_instantiate_classes(self) -> None:
        config = self.config[self.subcommand]
        config.ckpt_path = self.ckpt_path
        out = config.out = str(config.trainer.default_root_dir or config.out)
        config.trainer.default_root_dir = None
        if config.ckpt_path is None and self.subcommand != "fit":
            found = list(Path(out).glob(f"lightning_logs/*/{CHECKPOINT}"))
            if not found:
                raise ValueError(
                    f"{out} holds no trained model. Run fit first, or pass --ckpt_path."
                )
            config.ckpt_path = str(max(found, key=lambda path: path.stat().st_mtime))
            print(f"Using {config.ckpt_path}")
        if config.ckpt_path is not None:
            _check_checkpoint(Path(config.ckpt_path))
        config.weights_only = True
        if config.device is not None:
            config.trainer.update(Namespace(**placement(config.device)))
        if (config.data.nodes or config.data.edges) and config.data.target is None:
            raise ValueError(data.NO_TARGET)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        config = self.config_init[self.subcommand]
        data.tell(self.datamodule.data)
        prepare_folder(Path(config.out))
        given = config.trainer.callbacks or []
        callbacks = list(given) if isinstance(given, list) else [given]
        if self.subcommand == "predict":
            callbacks.append(PredictionFile())
        elif config.trainer.enable_checkpointing is not False and not any(
            isinstance(callback, Checkpoint) for callback in callbacks
        ):
            callbacks.append(LastCheckpoint())
        self.writers = [c for c in callbacks if isinstance(c, PredictionFile | LastCheckpoint)]
        return super().instantiate_trainer(default_root_dir=config.out, callbacks=callbacks)


def _check_checkpoint(path: Path) -> None:
    if not path.is_file():
        raise FileNotFoundError(f"There is no checkpoint at {path}. Check --ckpt_path.")
    try:
        torch.load(path, map_location="cpu", weights_only=True, mmap=True)["state_dict"]
    except (pickle.PickleError, zipfile.BadZipFile, RuntimeError, LookupError, OSError) as error:
        raise ValueError(
            f"{path} is damaged, or is no checkpoint of plain tensors. Use one that fit wrote."
        ) from error


def run(command: str, arguments: list[str]) -> None:
    defaults = {"max_epochs": 300, "num_sanity_val_steps": 0, "enable_model_summary": False}
    try:
        with without_advice():
            done = _Command(
                GNNModule,
                GraphDataModule,
                args=[command, *data.for_lightning(arguments)],
                trainer_defaults=defaults,
                seed_everything_default=0,
                parser_class=_Parser,
                parser_kwargs={"prog": "gnn-limits"},
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
    except MisconfigurationException as error:
        raise ValueError(str(error)) from error
    for writer in done.writers:
        if writer.path:
            print(f"Wrote {writer.path}")
