"""Timing code in a process of its own, and on request beside another checkout's package."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gnn_limits.cli.output import print_table

_OWN = Path(__file__).resolve().parents[1]


def parsed_options(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--beside", type=Path, help="the folder of another checkout")
    parser.add_argument("--only", default="", help="run the cases whose name matches this")
    parser.add_argument("--rounds", type=int, default=3, help="runs, whose median counts")
    return parser.parse_args()


def measure(checkout: Path, code: str) -> tuple[float, float]:
    """The ``seconds`` and ``gigabytes`` that ``code`` finds, with that checkout's package."""
    command = [sys.executable, "-c", f"{code}print([seconds, gigabytes])"]
    environment = os.environ | {"PYTHONPATH": str(checkout), "GNN_LIMITS_PROGRESS": "0"}
    output = subprocess.check_output(command, cwd=Path(__file__).parent, env=environment, text=True)
    seconds, gigabytes = json.loads(output.splitlines()[-1])
    return seconds, gigabytes


def print_times(
    cases: dict[str, str], options: argparse.Namespace, units: Sequence[str] = ()
) -> None:
    """Measure the code of each case, and compare it with the cases ``units``.

    Cases and checkouts take turns, so that a slow spell of the machine meets all of them.
    """
    checkouts = [_OWN, *([options.beside.resolve()] if options.beside else [])]
    names = [name for name in cases if re.search(options.only, name, re.IGNORECASE)]
    runs = np.empty((options.rounds, len(names), len(checkouts), 2))
    for turn, case, checkout in np.ndindex(runs.shape[:-1]):
        runs[turn, case, checkout] = measure(checkouts[checkout], cases[names[case]])
        print(names[case], *runs[turn, case, checkout].round(2), file=sys.stderr)
    medians = np.median(runs, axis=0)
    seconds, columns = medians[..., 0], {"s": medians[:, 0, 0], "GB": medians[:, 0, 1]}
    for unit in (unit for unit in units if unit in names):
        columns[f"over {unit}"] = seconds[:, 0] / seconds[names.index(unit), 0]
    if options.beside:
        columns |= {"other s": seconds[:, 1], "over the other": seconds[:, 0] / seconds[:, 1]}
    rows = [[name, *(f"{own[i]:.3g}" for own in columns.values())] for i, name in enumerate(names)]
    print_table(f"The median of {options.rounds} fresh processes", ["case", *columns], rows)
