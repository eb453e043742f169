"""Mistakes that the arguments and the headers show are named before torch is imported."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from gnn_limits.cli import options
from gnn_limits.datasets import catalogue, names
from gnn_limits.reader.preview import check_files
from gnn_limits.workflows import models
from tests.helpers.commands import run_python
from tests.helpers.tables import FILES

MISTAKES = """
import contextlib, io, json, sys
from gnn_limits.cli.main import main
for arguments, words in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        assert main(arguments) == 1
    assert words in said.getvalue(), said.getvalue()
print("torch" in sys.modules)
"""


def test_mistakes_are_named_without_torch():
    files = [f"--{name}={path}" for name, path in FILES.items()]
    gp = ["gp", *files, "--target=team"]
    mistakes = [
        (["gp", *files, "--target=taem"], "team"),
        (["compare", *files, "--target=taem"], "team"),
        ([*gp, "--ignore=nothing"], "nothing"),
        ([*gp, "--weight=nothing"], "nothing"),
        ([*gp, "--edges=absent.csv"], "absent.csv"),
        ([*gp, "--table=more.csv"], "--table goes with --nodes"),
        ([*gp, "--model=gntj"], "gntk"),
        ([*gp, "--max-memory=much"], "2GB"),
        (["links", *files, "--time=nothing"], f"{FILES['edges'].name} has no column"),
        (["gp", *files], "--target"),
        (["gp", "--data=Corra"], "cora"),
    ]
    assert run_python(MISTAKES, json.dumps(mistakes)).strip() == "False"


@pytest.mark.parametrize("hiding", ["database", "comments"])
def test_a_column_of_edges_that_the_first_rows_hide_is_left_to_the_reader(tmp_path, hiding):
    table = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "own": [1, 2]})
    edges = tmp_path / ("edges.sqlite" if hiding == "database" else "edges.csv")
    if hiding == "database":
        with closing(sqlite3.connect(edges)) as database:
            table.to_sql("edges", database, index=False)
    else:
        edges.write_text("# a remark\n" * 150 + table.to_csv(index=False))
    others = str(FILES["nodes"])
    check_files({"nodes": others, "edges": str(edges), "time": "own"}, edges_have_times=True)
    check_files({"graphs": others, "edges": str(edges), "graph_id": "own"})
    with pytest.raises(ValueError, match="no column 'own' for --time"):
        check_files({"nodes": others, "time": "own"})


def test_the_names_that_are_checked_early_are_the_real_ones():
    assert set(options.NETWORKS) == set(models.NETWORKS)
    assert set(options.KERNELS) == {*models.KERNELS, models.AUTO}
    assert set(options.GROUPS) == set(models.GROUPS)
    keys = {names.resolved(name)[0] for name in names.GRAPHS}
    assert keys - {"karateclub", "blockmodel"} == set(catalogue._SOURCES) - {"karateclub"}
