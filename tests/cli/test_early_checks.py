"""Mistakes that the arguments and the headers show are named before torch is imported."""

import json

from gnn_limits.cli import options
from gnn_limits.datasets import catalogue, names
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
        (["gp", *files], "--target"),
        (["gp", "--data=Corra"], "cora"),
    ]
    assert run_python(MISTAKES, json.dumps(mistakes)).strip() == "False"


def test_the_names_that_are_checked_early_are_the_real_ones():
    assert set(options.NETWORKS) == set(models.NETWORKS)
    assert set(options.KERNELS) == {*models.KERNELS, models.AUTO}
    assert set(options.GROUPS) == set(models.GROUPS)
    keys = {names.resolved(name)[0] for name in names.GRAPHS}
    assert keys - {"karateclub", "blockmodel"} == set(catalogue._SOURCES) - {"karateclub"}
