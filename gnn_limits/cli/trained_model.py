"""What a command takes from a checkpoint, so that a user need not repeat it."""

import json
import pickle
import zipfile
from pathlib import Path

import torch

from gnn_limits.models.description import importable, is_whole
from gnn_limits.training.history import stored_trainings
from gnn_limits.upgrades import upgrade_checkpoint

_LINKED = "in_channels", "out_channels", "task", "lr_scheduler"
_FOR_ANY_GRAPH = (
    *("directed", "normalize_features", "feature_scale", "missing"),
    *("sparsify", "sparsifier", "unit_weights", "keep_connected"),
)
_UNREADABLE = pickle.PickleError, zipfile.BadZipFile, RuntimeError, LookupError, OSError, TypeError


class TrainedModel:
    """A checkpoint.

    Attributes:
        names: The schema of the table that it was trained on, or ``None`` if it knows no columns.
    """

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"There is no checkpoint at {path}. Check --ckpt_path.")
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
            self._model, _ = dict(stored["hyper_parameters"]), stored["state_dict"]
        except _UNREADABLE as error:
            raise ValueError(
                f"{path} is damaged, or is no checkpoint of plain tensors. Use one that fit wrote."
            ) from error
        upgrade_checkpoint(stored, path=path)
        self.path, self._data = path, stored["gnn_limits"]["data"]
        names = [training.identity.schema for training in stored_trainings(stored)]
        self.names = names[-1] if names and names[-1].columns else None

    def arguments(self, has_data: bool) -> list[str]:
        """The stored settings as a command line. With ``has_data``, the user names the graph."""
        model = {key: value for key, value in self._model.items() if key not in _LINKED}
        # A file must not be able to have just any module imported.
        if "." in str(model.get("optimizer")):
            model = {key: value for key, value in model.items() if "optimizer" not in key}
        if is_whole(described := model.pop("architecture", None)):
            model["architecture"] = importable(described)
        data = self._data
        if has_data:
            data = {key: data[key] for key in _FOR_ANY_GRAPH if key in data}
        elif not data:
            raise ValueError(
                f"{self.path} does not say which data it was trained on. Pass --data NAME, or "
                "--nodes and --edges."
            )
        for file in filter(None, map(data.get, ("nodes", "edges", "features"))):
            if not Path(str(file).partition("::")[0]).exists():
                raise FileNotFoundError(
                    f"{self.path} was trained on {file}, which is no longer there. Name all of its "
                    "files again, with --nodes, --edges and any --features."
                )
        sections = {"model": model, "data": data}
        scheduler = self._model.get("lr_scheduler") or {}
        if str(scheduler.get("class_path")).startswith(("torch.optim.", "lightning.")):
            sections["lr_scheduler"] = scheduler
        return [f"--{name}={json.dumps(values)}" for name, values in sections.items()]
