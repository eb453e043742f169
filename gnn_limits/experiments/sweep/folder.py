"""The folder in which a sweep keeps its finished runs.

Format 1: ``sweep.json`` holds ``format`` and the ``config`` that the folder belongs to, and
``runs/SERIES-WIDTH-SEED.json`` holds one ``Run``. All other files are derived from these.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gnn_limits.checks import check_format
from gnn_limits.files import prepare_folder, write_json

FORMAT = 1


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


class SweepFolder:
    def __init__(self, path: Path, config: dict[str, Any]) -> None:
        """Open the folder of this ``config``, or start one. Refuse any other."""
        self.path, manifest = path, path / "sweep.json"
        if not manifest.exists():
            if path.is_dir() and any(not p.name.startswith(".") for p in path.iterdir()):
                raise ValueError(f"{path} holds files that no sweep made. Choose another --out.")
            prepare_folder(path)
            write_json(manifest, {"format": FORMAT, "config": config})
            return
        stored = _read(manifest)
        check_format("sweep folder", stored.get("format"), FORMAT)
        for key in stored["config"] | config:
            if (theirs := stored["config"].get(key)) != config.get(key):
                raise ValueError(
                    f"{path} belongs to a sweep with {key}={theirs}, not {config.get(key)}. "
                    "Choose another --out."
                )

    def _file(self, key: tuple[int, int, int]) -> Path:
        return self.path / "runs" / f"{'-'.join(map(str, key))}.json"

    def load(self, key: tuple[int, int, int]) -> Run | None:
        return Run(**_read(self._file(key))) if self._file(key).exists() else None

    def save(self, key: tuple[int, int, int], run: Run) -> None:
        write_json(self._file(key), asdict(run))


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}). Delete it and run again.") from error
