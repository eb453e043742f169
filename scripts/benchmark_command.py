"""Time the bare `gnn-limits gp` beside that of another checkout, in one run on one machine.

    GNN_LIMITS_DATA=FOLDER python scripts/benchmark_command.py CHECKOUT [--only WORD] [--rounds N]

Each time is that of a whole process, from the imports to the files. The two checkouts take turns,
and the best round of each counts.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from benchmark_release import print_comparison
from node_tasks import table_arguments

_LABELS = {"counties": None, "wordnet": 1000, "facebook": 1000}  # that are left in the table
_COMMAND = """
import time
start = time.perf_counter()
from gnn_limits.cli.main import main
from measuring import peak_gigabytes
assert main({arguments!r}) == 0
seconds, gigabytes = time.perf_counter() - start, peak_gigabytes()
"""


def arguments(table: str, labels: int | None, folder: Path) -> list[str]:
    """The command line, on a copy of the node table in which only so many have a label."""
    options = table_arguments(table) | {"out": folder / "out"}
    if labels:
        nodes = pd.read_csv(options["nodes"], dtype=str, keep_default_na=False)
        hidden = np.random.default_rng(0).permutation(len(nodes))[labels:]
        nodes.loc[hidden, options["target"]] = ""
        options["nodes"] = folder / f"{table}.csv"
        nodes.to_csv(options["nodes"], index=False)
    return ["gp", *(f"--{name}={value}" for name, value in options.items())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="the folder of the other checkout")
    parser.add_argument("--only", default="", help="run the tables whose name holds this text")
    parser.add_argument("--rounds", type=int, default=2, help="turns of each checkout")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            table: _COMMAND.format(arguments=arguments(table, labels, Path(folder)))
            for table, labels in _LABELS.items()
            if options.only.lower() in table
        }
        print_comparison(cases, options.checkout, options.rounds)


if __name__ == "__main__":
    main()
