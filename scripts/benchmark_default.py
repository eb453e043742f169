"""Time ``NodeGP()`` on the tasks of docs/results.md beside that of another checkout, in one run.

    GNN_LIMITS_DATA=FOLDER python scripts/benchmark_default.py CHECKOUT [--only WORD] [--rounds N]

Each time is that of fitting a task's first split and predicting its test nodes, in a process that
has already fitted a small graph. Each checkout reads the data in its own way.
"""

import argparse
from pathlib import Path

from benchmark_release import print_comparison
from node_tasks import TASKS

_TASK = """
import os, sys
sys.path.insert(0, os.path.join(os.environ["PYTHONPATH"], "scripts"))
import gnn_limits as gl
from measuring import peak_gigabytes, timed
from node_tasks import TASKS
def work(data):
    gl.NodeGP().fit(data).predict(data.test_mask)
work(gl.load_dataset("Cornell"))
seconds, _ = timed(work, next(next(t for t in TASKS if t.name == {name!r}).graphs()))
gigabytes = peak_gigabytes()
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="the folder of the other checkout")
    parser.add_argument("--only", default="", help="run the tasks whose name holds this text")
    parser.add_argument("--rounds", type=int, default=2, help="turns of each checkout")
    options = parser.parse_args()
    names = (task.name for task in TASKS if options.only.lower() in task.name.lower())
    cases = {name: _TASK.format(name=name) for name in names}
    print_comparison(cases, options.checkout, options.rounds)


if __name__ == "__main__":
    main()
