"""The folder in which a sweep keeps its finished runs.

Format 2: ``sweep.json`` holds ``format`` and the ``config`` that the folder belongs to, and
``runs/SERIES-WIDTH-SEED.json`` holds one ``Run``. All other files are derived from these.
"""

import json
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gnn_limits.data.dataset import Dataset
from gnn_limits.runtime.files import parsing, prepare_folder, write_json
from gnn_limits.runtime.results import ResultFolder
from gnn_limits.upgrades import SWEEP_FORMAT, upgrade_sweep

_MAY_GROW = "seeds", "widths", "attention_widths"  # they only say which runs are wanted


@dataclass(frozen=True)
class Run:
    """One training. ``curve`` has a row per step, with whatever was measured at that step."""

    model: str
    width: int
    seed: int
    lr: float
    lr_times_lambda_max: float
    diverged: bool
    curve: list[dict[str, float]]

    def checked(self) -> "Run":
        """This run, if a file gave it values of the right types and a curve that starts at 0."""
        numbers = [self.width, self.seed, self.lr, self.lr_times_lambda_max]
        numbers += [value for row in self.curve for value in row.values()]
        if not isinstance(self.model, str) or not all(isinstance(n, int | float) for n in numbers):
            raise TypeError("a value has the wrong type")
        if min(row["step"] for row in self.curve) != 0 or "loss" not in self.curve[0]:
            raise ValueError("its curve has no start")
        return self


class SweepFolder:
    def __init__(self, results: ResultFolder, config: dict[str, Any], dataset: Dataset) -> None:
        """Open the folder of this ``config``, or start one. Refuse any other."""
        self.path = path = results.path
        if not (manifest := path / "sweep.json").exists():
            results.check()
            if path.is_dir() and any(not p.name.startswith(".") for p in path.iterdir()):
                raise ValueError(f"{path} holds files that no sweep made. Choose another --out.")
            prepare_folder(path)
            write_json(manifest, {"format": SWEEP_FORMAT, "config": config})
            return
        with _readable(manifest):
            stored = json.loads(manifest.read_bytes())
            earlier = stored["config"] = dict(stored.get("config", {}))
        upgrade_sweep(stored, dataset, results)
        results.prepare()
        for key in (key for key in earlier | config if key not in _MAY_GROW):
            if (theirs := earlier.get(key)) != config.get(key):
                raise ValueError(
                    f"{path} belongs to a sweep with {key}={theirs}, not {config.get(key)}. "
                    "Choose another --out."
                )

    def _file(self, key: tuple[int, int, int]) -> Path:
        return self.path / "runs" / f"{'-'.join(map(str, key))}.json"

    def load(self, key: tuple[int, int, int]) -> Run | None:
        return _read_run(path) if (path := self._file(key)).exists() else None

    def any_of(self, series: int) -> Run | None:
        """A stored run of the series that has this index."""
        path = next((self.path / "runs").glob(f"{series}-*-*.json"), None)
        return _read_run(path) if path else None

    def save(self, key: tuple[int, int, int], run: Run) -> None:
        write_json(self._file(key), asdict(run))


def _read_run(path: Path) -> Run:
    with _readable(path):
        return Run(**json.loads(path.read_bytes())).checked()


def _readable(path: Path) -> AbstractContextManager[None]:
    return parsing(f"{path} is damaged or was edited", "Delete it and run again.", ValueError)
