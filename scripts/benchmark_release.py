"""Time this checkout beside another, such as the last release, in one run on one machine.

    python scripts/benchmark_release.py CHECKOUT [--root DATA] [--only WORD] [--rounds N]

The cases are those of benchmark.py, and the exact fits on a million nodes. Each checkout runs its
own copy of a case, in a process of its own. The two take turns, and the best round of each counts.
The exit status is 1 if a case here is more than a tenth slower or larger.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmark import CASES

from gnn_limits.cli.output import print_table

_ALLOWED = 1.1
_CASE = """
from benchmark import CASES, measure
(case,) = [case for case in CASES if (case.dataset, case.name) == {key!r}]
seconds, gigabytes = measure(case.work, case.dataset, None)
"""
_MILLION = """
from benchmark_scale import exact, isolated
figures, gigabytes = isolated(exact, 1_000_000, {everything})
seconds = figures["fit s"] + figures["predict s"]
"""


def measure(checkout: Path, code: str) -> tuple[float, float]:
    """The ``seconds`` and ``gigabytes`` that ``code`` finds, with that checkout's package."""
    command = [sys.executable, "-c", f"{code}print([seconds, gigabytes])"]
    environment = os.environ | {"PYTHONPATH": str(checkout), "GNN_LIMITS_PROGRESS": "0"}
    output = subprocess.check_output(command, cwd=checkout / "scripts", env=environment, text=True)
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
        figures = their_s, our_s, our_s / their_s, their_gb, our_gb, our_gb / their_gb
        rows.append([name, *(f"{figure:.3g}" for figure in figures)])
        print(*rows[-1], file=sys.stderr)
    header = ["case", "other s", "s", "ratio", "other GB", "GB", "ratio"]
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

    cases = {f"{c.dataset}, {c.name}": _CASE.format(key=(c.dataset, c.name)) for c in CASES}
    cases["a million nodes, 10,000 predictions"] = _MILLION.format(everything=False)
    cases["a million nodes, all means"] = _MILLION.format(everything=True)
    chosen = {name: code for name, code in cases.items() if options.only.lower() in name.lower()}
    return int(print_comparison(chosen, options.checkout, options.rounds) > _ALLOWED)


if __name__ == "__main__":
    sys.exit(main())
