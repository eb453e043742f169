"""Running the commands, and Python in a process of its own."""

import json
import os
import subprocess
import sys
import textwrap

import pandas as pd

from gnn_limits.cli.main import main
from tests.helpers.tables import FILES


def run_cli(*arguments):
    return main([str(argument) for argument in arguments])


def run_python(code, *arguments, **environment):
    """What a new interpreter prints when it runs ``code``. It must end well."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout.decode(errors="replace").strip()


EDGES = "--edges", FILES["edges"]


def run_gp(out, *options, nodes=FILES["nodes"]):
    assert run_cli("gp", "--nodes", nodes, *EDGES, *options, "--out", out) == 0
    table = pd.read_csv(out / "predictions.csv", dtype={"id": str})
    return table, json.loads((out / "metrics.json").read_text())
