"""Time ``NodeGP()`` on the tasks of docs/results.md.

    GNN_LIMITS_DATA=FOLDER python scripts/benchmark_default.py [--beside CHECKOUT] [--only WORD]

Each time is that of fitting a task's first split and predicting its test nodes, in a process that
has already fitted a small graph. Each checkout reads the data in its own way.
"""

from checkouts import parsed_options, print_times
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
    options = parsed_options(__doc__)
    print_times({task.name: _TASK.format(name=task.name) for task in TASKS}, options)


if __name__ == "__main__":
    main()
