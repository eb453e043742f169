"""Draw the paper's Figures 1 and 2 into results/sweep. Arguments go on to ``gnn-limits sweep``."""

import sys
from pathlib import Path

from gnn_limits.cli.main import main

CONFIGS = Path(__file__).parents[1] / "configs" / "sweep"

if __name__ == "__main__":
    for name in ("karate", "adjacency"):
        if status := main(["sweep", "--config", str(CONFIGS / f"{name}.yaml"), *sys.argv[1:]]):
            sys.exit(status)
