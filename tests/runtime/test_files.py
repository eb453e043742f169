"""Output folders lose no input, and keep nothing stale."""

import subprocess
import sys

import pytest

from gnn_limits.runtime.files import ResultFolder
from tests.helpers.commands import run_cli
from tests.helpers.tables import FILES


@pytest.mark.parametrize(
    ("command", "name"),
    [("gp", "predictions.csv"), ("compare", "results.csv"), ("sweep", "runs.csv")],
)
def test_no_result_replaces_an_input(command, name, tmp_path, capsys):
    (tmp_path / name).write_bytes(before := FILES["nodes"].read_bytes())
    (link := tmp_path / "link").symlink_to(name)
    files = "--nodes", link, "--edges", FILES["edges"], "--target=team"
    assert run_cli(command, *files, "--out", tmp_path) == 1
    assert f"{name} is an input" in capsys.readouterr().err
    assert link.read_bytes() == before


def test_earlier_results_and_a_killed_runs_staging_are_cleared(tmp_path):
    killed = (
        "import os, sys, pathlib; from gnn_limits.runtime.files import ResultFolder\n"
        "with ResultFolder(pathlib.Path(sys.argv[1]), []).replacing(): os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", killed, tmp_path], check=False)
    assert len(list(tmp_path.iterdir())) == 1
    for name in ("report.html", "mine.txt"):
        (tmp_path / name).touch()
    results = ResultFolder(tmp_path, ["results.csv", "report.html"])
    with results.replacing() as staging:
        results.prepare()  # as another run would, which must leave this one's staging alone
        (staging / "results.csv").touch()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.txt", "results.csv"]
