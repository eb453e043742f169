"""Time the bare `gnn-limits gp`.

    GNN_LIMITS_DATA=FOLDER python scripts/benchmark_command.py [--beside CHECKOUT] [--only WORD]

Each time is that of a whole process, from the imports to the files.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from checkouts import parsed_options, print_times
from node_tasks import table_arguments

_LABELS = {"counties": None, "wordnet": 1000, "facebook": 1000}  # that are left in the table
_COMMAND = """
import tempfile, time
start = time.perf_counter()
from gnn_limits.cli.main import main
from measuring import peak_gigabytes
with tempfile.TemporaryDirectory() as out:
    assert main([*{arguments!r}, "--out", out]) == 0
seconds, gigabytes = time.perf_counter() - start, peak_gigabytes()
"""


def arguments(table: str, labels: int | None, folder: Path) -> list[str]:
    """The command line, on a copy of the node table in which only so many have a label."""
    options = table_arguments(table)
    if labels:
        nodes = pd.read_csv(options["nodes"], dtype=str, keep_default_na=False)
        hidden = np.random.default_rng(0).permutation(len(nodes))[labels:]
        nodes.loc[hidden, options["target"]] = ""
        options["nodes"] = folder / f"{table}.csv"
        nodes.to_csv(options["nodes"], index=False)
    return ["gp", *(f"--{name}={value}" for name, value in options.items())]


def main() -> None:
    options = parsed_options(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            table: _COMMAND.format(arguments=arguments(table, labels, Path(folder)))
            for table, labels in _LABELS.items()
            if options.only.lower() in table
        }
        print_times(cases, options)


if __name__ == "__main__":
    main()
