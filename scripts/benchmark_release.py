"""Time this checkout beside another, such as the last release, in one run on one machine.

    python scripts/benchmark_release.py CHECKOUT [--root DATA] [--only WORD] [--rounds N]

The cases are those of benchmark.py, and some that take longer. Each runs in a process of its own,
with one checkout's package. The two take turns, and the best round of each counts.
The exit status is 1 if a case here is more than a tenth slower or larger.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import benchmark
import torch
from measuring import peak_gigabytes
from torch_geometric.data import Batch, Data

import gnn_limits as gl
from gnn_limits.cli.output import print_table

_ALLOWED = 1.1
_MILLION = "BlockModel:1000000", 1000
_CASE = """
from benchmark_release import run
seconds, gigabytes = run({name!r}, {path!r})
"""


def _fit(data: Data, **options: Any) -> None:
    gp = gl.NodeGP(gl.GCN(), **options).fit(data)
    predicted = gp.predict(test := data.test_mask.nonzero().flatten()[:1000], variance=False)
    likelihood, scores = gp.fitted_values["log_marginal_likelihood"], predicted.scores(data.y[test])
    print(f"log likelihood {likelihood:.1f}, accuracy {scores['accuracy']:.3f}", file=sys.stderr)


def _few_labels(data: Data, everything: bool) -> None:
    """The means of all nodes, or the means and variances of 10,000."""
    data.val_mask = None
    gp = gl.NodeGP(gl.GCN(), "ntk", learn=(), dtype=torch.float32).fit(data)
    ids = torch.arange(data.num_nodes) if everything else data.test_mask.nonzero()[:10_000, 0]
    gp.predict(ids, variance=not everything)


def _gram(graphs: list[Data]) -> None:
    sums = (
        f"{kernel.sum():.9e}" for kernel in gl.GIN(4).graph_kernels(graphs) if kernel is not None
    )
    print("sums of the kernels", *sums, file=sys.stderr)


# The data set, how many labels it has if not its own, and the work.
CASES: dict[str, tuple[str, int | None, Callable[[Any], object]]] = {
    **{f"{c.dataset}, {c.name}": (c.dataset, None, c.work) for c in benchmark.CASES},
    "long: fit to 2,000 labels": ("BlockModel:20000", 2000, _fit),
    "long: fit to Amazon Photo, fixed variances": ("Photo", None, partial(_fit, learn=())),
    "long: Gram matrix of NCI1": ("NCI1", None, _gram),
    "a million nodes, 10,000 predictions": (*_MILLION, partial(_few_labels, everything=False)),
    "a million nodes, all means": (*_MILLION, partial(_few_labels, everything=True)),
}


def _stored(name: str, folder: Path) -> str:
    """The path of the case's data, which the other checkout may not be able to load by name."""
    dataset, labels, _ = CASES[name]
    if not (path := folder / f"{dataset}.pt").exists():
        data = gl.load_dataset(dataset, train_size=labels)
        graphs = data.to_data_list() if isinstance(data, Batch) else [data]
        torch.save([graph.to_dict() for graph in graphs], path)
    return str(path)


def run(name: str, path: str) -> tuple[float, float]:
    """The case's seconds, and the gigabytes of this process."""
    graphs = list(map(Data.from_dict, torch.load(path, weights_only=True)))
    seconds = benchmark.best_time(CASES[name][2], graphs if len(graphs) > 1 else graphs[0])
    return seconds, peak_gigabytes()


def measure(checkout: Path, code: str) -> tuple[float, float]:
    """The ``seconds`` and ``gigabytes`` that ``code`` finds, with that checkout's package."""
    command = [sys.executable, "-c", f"{code}print([seconds, gigabytes])"]
    environment = os.environ | {"PYTHONPATH": str(checkout), "GNN_LIMITS_PROGRESS": "0"}
    output = subprocess.check_output(command, cwd=Path(__file__).parent, env=environment, text=True)
    seconds, gigabytes = json.loads(output.splitlines()[-1])
    return seconds, gigabytes


def print_comparison(cases: dict[str, str], other: Path, rounds: int) -> float:
    """Measure the code of each case in both checkouts, and return the worst of the ratios."""
    checkouts = other.resolve(), Path(__file__).resolve().parents[1]
    rows, worst = [], 0.0
    for name, code in cases.items():
        results = [[measure(path, code) for path in checkouts] for _ in range(rounds)]
        (their_s, their_gb), (our_s, our_gb) = (
            map(min, zip(*turns, strict=True)) for turns in zip(*results, strict=True)
        )
        worst = max(worst, our_s / their_s, our_gb / their_gb)
        figures = their_s, our_s, their_s / our_s, their_gb, our_gb
        rows.append([name, *(f"{figure:.3g}" for figure in figures)])
        print(*rows[-1], file=sys.stderr)
    header = ["case", "other s", "s", "speed-up", "other GB", "GB"]
    print_table(f"Beside {other}", header, rows)
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="the folder of the other checkout")
    parser.add_argument("--root", type=Path, help="the data folder, if not GNN_LIMITS_DATA")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each checkout")
    options = parser.parse_args()
    if options.root:
        os.environ["GNN_LIMITS_DATA"] = str(options.root.resolve())

    with tempfile.TemporaryDirectory() as folder:
        cases = {
            name: _CASE.format(name=name, path=_stored(name, Path(folder)))
            for name in CASES
            if options.only.lower() in name.lower()
        }
        return int(print_comparison(cases, options.checkout, options.rounds) > _ALLOWED)


if __name__ == "__main__":
    sys.exit(main())
