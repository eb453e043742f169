"""The time that is announced before long work, beside the time that the work then takes.

GNN_LIMITS_DATA=FOLDER python scripts/benchmark_estimates.py [WORD]
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from measuring import timed

import gnn_limits as gl
from gnn_limits.cli.output import print_table
from gnn_limits.runtime import progress

_SHORTEST_SECONDS = 2.0


def kernels(architecture: gl.Architecture, name: str, rows: int, cols: int, **options: Any) -> None:
    architecture.kernels(gl.load_dataset(name), torch.arange(rows), torch.arange(cols), **options)


def graph_kernels(architecture: gl.Architecture, name: str) -> None:
    architecture.graph_kernels(gl.load_dataset(name))


def gp(name: str, labels: int | None, *architecture: Any, **options: Any) -> None:
    data = gl.load_dataset(name, train_size=labels)
    gl.NodeGP(*architecture, **options).fit(data).predict(torch.arange(min(data.num_nodes, 50_000)))


_GCN, _LARGE, _SINGLE = gl.GCN(), "BlockModel:100000", {"dtype": torch.float32}
CASES: dict[str, Callable[[], None]] = {
    "whole, depth 4": partial(kernels, gl.GCN(4), "PubMed", 19_717, 19_717, **_SINGLE),
    "whole, dense graph": partial(kernels, gl.GCN(8), "Squirrel", 5201, 5201),
    "whole, attention": partial(kernels, gl.GATStar(), "PubMed", 19_717, 19_717, **_SINGLE),
    "whole, GELU": partial(kernels, gl.GCN(activation="gelu"), "PubMed", 19_717, 19_717, **_SINGLE),
    "streamed": partial(kernels, _GCN, _LARGE, 10_000, 2000),
    "streamed, APPNP": partial(kernels, gl.APPNP(), "PubMed", 1000, 60),
    "streamed, deep": partial(kernels, gl.GCN(3), "PubMed", 2000, 500, max_memory="500MB"),
    "graphs": partial(graph_kernels, gl.GIN(4), "PROTEINS"),
    "graphs, many small": partial(graph_kernels, gl.GIN(4), "NCI1"),
    "fit": partial(gp, "BlockModel:20000", 2000, _GCN),
    "fit, fixed variances": partial(gp, "Photo", None, _GCN, learn=()),
    "fit, validation": partial(gp, "BlockModel:20000", 3000, _GCN, method="validation"),
    "fit, default prior": partial(gp, "BlockModel:20000", 4000),
    "fit, Nyström": partial(gp, _LARGE, 20_000, _GCN, inducing=1000),
}
COMMANDS = [
    "--data Squirrel",
    "--data Squirrel --model gntk",
    "--data PROTEINS",
    "--data BlockModel:20000 --train-size 10000",
]


def announced_and_taken(case: Callable[[], None]) -> list[tuple[str, float, float]]:
    """The words, the estimate and the time of each of its jobs that lies in no other."""
    jobs, open_jobs = [], []

    @contextmanager
    def timed_job(what: str, operations: float, *_: Any) -> Iterator[progress.Tracker]:
        open_jobs.append(time.perf_counter())
        yield progress.untracked
        taken = time.perf_counter() - open_jobs.pop()
        if not open_jobs:
            jobs.append((what, operations / progress.product_rate(), taken))

    with mock.patch.object(progress, "job", timed_job):
        case()
    return [job for job in jobs if max(job[1:]) > _SHORTEST_SECONDS]


def whole_run(options: str) -> list[tuple[str, float, float]]:
    """The same for the one estimate of ``gnn-limits gp``."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "gnn_limits", "gp", *options.split(), f"--out={out}"]
        seconds, done = timed(subprocess.run, command, capture_output=True, text=True, check=True)
    found = re.findall(r"The whole run: about (\d+) (s|min)", done.stderr)
    return [("the whole run", int(n) * (1 if unit == "s" else 60), seconds) for n, unit in found]


def main() -> None:
    for dtype in (torch.float32, torch.float64):  # compiles the loops
        kernels(_GCN, "Cora", 2708, 2708, dtype=dtype)
    cases = {name: partial(announced_and_taken, case) for name, case in CASES.items()}
    rows, cases = [], cases | {f"gp {own}": partial(whole_run, own) for own in COMMANDS}
    for name in (name for name in cases if "".join(sys.argv[1:]) in name):
        for what, announced, taken in cases[name]():
            rows.append(
                [name, what, f"{announced:.1f}", f"{taken:.1f}", f"{announced / taken:.2f}"]
            )
            print(*rows[-1], file=sys.stderr)
    print_table("Estimates", ["case", "job", "announced s", "s", "ratio"], rows)


if __name__ == "__main__":
    main()
