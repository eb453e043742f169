"""Timing code in a process of its own, and on request beside another checkout's package."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from gnn_limits.cli.output import print_table

_OWN = Path(__file__).resolve().parents[1]


def parsed_options(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--beside", type=Path, help="the folder of another checkout")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--rounds", type=int, default=2, help="runs, of which the best counts")
    return parser.parse_args()


def measure(checkout: Path, code: str) -> tuple[float, float]:
    """The ``seconds`` and ``gigabytes`` that ``code`` finds, with that checkout's package."""
    command = [sys.executable, "-c", f"{code}print([seconds, gigabytes])"]
    environment = os.environ | {"PYTHONPATH": str(checkout), "GNN_LIMITS_PROGRESS": "0"}
    output = subprocess.check_output(command, cwd=Path(__file__).parent, env=environment, text=True)
    seconds, gigabytes = json.loads(output.splitlines()[-1])
    return seconds, gigabytes


def print_times(cases: dict[str, str], options: argparse.Namespace) -> None:
    """Measure the code of each case. Two checkouts take turns."""
    checkouts, rows = [_OWN, *([options.beside.resolve()] if options.beside else [])], []
    for name, code in cases.items():
        rounds = [[measure(path, code) for path in checkouts] for _ in range(options.rounds)]
        turns = zip(*rounds, strict=True)
        figures = [min(each) for own in turns for each in zip(*own, strict=True)]
        figures += [figures[2] / figures[0]] if options.beside else []
        rows.append([name, *(f"{figure:.3g}" for figure in figures)])
        print(*rows[-1], file=sys.stderr)
    others = ["other s", "other GB", "speed-up"] if options.beside else []
    print_table(f"The best of {options.rounds}", ["case", "s", "GB", *others], rows)
