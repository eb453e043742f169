"""The made-up shop of the manual: orders that refer to customers and to products."""

import json

import pandas as pd

import gnn_limits as gl
from tests.helpers import ROOT
from tests.helpers.commands import run_cli

FOLDER = ROOT / "docs/example/shop"


def frames(rows=None):
    """Each table by its name, with the first so many orders."""
    found = {n: pd.read_csv(FOLDER / f"{n}.csv") for n in ("orders", "customers", "products")}
    return found | {"orders": found["orders"][:rows].copy()}


def read(tables, target="rating", **options):
    return gl.read_tables("orders", tables, target, **options)


def run_shop(folder, tables, *options):
    """What ``gp`` writes for these tables: the predictions and the metrics."""
    folder.mkdir(exist_ok=True)
    files = []
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
        files += ["--table" if files else "--nodes", folder / f"{name}.csv"]
    assert run_cli("gp", *files, *options, "--out", folder / "out") == 0
    metrics = json.loads((folder / "out/metrics.json").read_text())
    return pd.read_csv(folder / "out/predictions.csv"), metrics
