"""Time the bare `gnn-limits gp`, beside the import of torch and PyG.

    GNN_LIMITS_DATA=FOLDER python scripts/benchmark_command.py [--beside CHECKOUT] [--only WORD]

Each time is that of a whole process, from its start to its end.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from checkouts import parsed_options, print_times
from node_tasks import table_arguments

_EXAMPLE = Path(__file__).resolve().parents[1] / "docs/example"
_LABELS = {"counties": None, "wordnet": 1000, "facebook": 1000}  # that are left in the table
_PROCESS = """
import resource, subprocess, sys, tempfile, time
from measuring import peak_gigabytes
with tempfile.TemporaryDirectory() as out:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *{arguments!r}], cwd=out, capture_output=True, text=True)
    seconds, gigabytes = time.perf_counter() - start, peak_gigabytes(resource.RUSAGE_CHILDREN)
assert bool(done.returncode) == {fails}, done.stderr
"""


def _command(options: dict[str, Any], fails: bool = False) -> str:
    arguments = ["-m", "gnn_limits", "gp", *(f"--{name}={own}" for name, own in options.items())]
    return _PROCESS.format(arguments=arguments, fails=fails)


def _on_table(table: str, labels: int | None, folder: Path) -> str:
    """The command on a copy of the node table, in which only so many have a label."""
    options = table_arguments(table)
    if labels:
        nodes = pd.read_csv(options["nodes"], dtype=str, keep_default_na=False)
        hidden = np.random.default_rng(0).permutation(len(nodes))[labels:]
        nodes.loc[hidden, options["target"]] = ""
        options["nodes"] = folder / f"{table}.csv"
        nodes.to_csv(options["nodes"], index=False)
    return _command(options)


def _on_made_up(name: str, x: np.ndarray, y: object, edges: np.ndarray, folder: Path) -> str:
    files = {kind: folder / f"{name}_{kind}.csv" for kind in ("nodes", "edges")}
    nodes = pd.DataFrame(x.round(3)).add_prefix("x").assign(y=y)
    nodes.rename_axis("id").to_csv(files["nodes"])
    pd.DataFrame(edges, columns=["source", "target"]).to_csv(files["edges"], index=False)
    return _command(files | {"target": "y"})


def _odd_shapes(folder: Path) -> dict[str, str]:
    """The commands on a wide table, on many classes, and on a star with 300 labelled leaves."""
    random = np.random.default_rng(0)
    wide, leaves = random.normal(size=(200, 20_000)), random.normal(size=(100_001, 4))
    classes = np.arange(1500) % 500
    near = random.normal(size=(500, 8))[classes] + random.normal(size=(1500, 8)) / 2
    names = [f"class {k}" for k in classes]
    some = np.append(np.full(len(leaves) - 300, np.nan), leaves[-300:, 0] + random.normal(size=300))
    star = np.column_stack([np.zeros(100_000, int), np.arange(1, 100_001)])
    shapes = {
        "20,000 columns": (wide, wide[:, :500].sum(1), random.integers(200, size=(600, 2))),
        "500 classes": (near, names, random.integers(1500, size=(4500, 2))),
        "a hub of 100,000": (leaves, some, star),
    }
    return {name: _on_made_up(name, *shape, folder) for name, shape in shapes.items()}


def main() -> None:
    options = parsed_options(__doc__)
    example = {kind: _EXAMPLE / f"{kind}.csv" for kind in ("nodes", "edges")}
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "import": _PROCESS.format(
                arguments=["-c", "import torch, torch_geometric"], fails=False
            ),
            "a misspelt target": _command(example | {"target": "taem"}, fails=True),
            "the README's example": _command(example | {"target": "team"}),
            **{table: _on_table(table, labels, Path(folder)) for table, labels in _LABELS.items()},
            **_odd_shapes(Path(folder)),
        }
        print_times(cases, options, units=["import", "counties"])


if __name__ == "__main__":
    main()
