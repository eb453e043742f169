import runpy

import pytest
import yaml

from gnn_limits.cli.compare import _parser
from gnn_limits.datasets import download
from tests.helpers import ROOT

main = runpy.run_path(ROOT / "scripts/reproduce_paper.py")["main"]
TABLE = """
title: Small
data: [KarateClub, Crocodile]
options: {preset: paper}
rows:
  GNTK: {models: gntk, paper: [0.1, 0.2]}
  Control: {models: gntk, sparsify: 0.5, sparsifier: uniform}
"""


def test_a_table_resumes_and_says_what_it_skipped(tmp_path, capsys, monkeypatch):
    def offline(*_):
        raise OSError("no network")

    monkeypatch.setattr(download, "_fetch", offline)
    (tmp_path / "table-1.yaml").write_text(TABLE)
    (tmp_path / "table-2.yaml").write_text("not asked for")
    arguments = ["table-1", *(f"--{name}={tmp_path}" for name in ("configs", "out", "root"))]
    main(arguments)
    page = (tmp_path / "table-1.md").read_text("utf-8")
    assert "** (.10) |" in page
    assert "Skipped Crocodile" in page
    assert "crocodile.json" in page
    times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("results.csv")}
    main(arguments)
    assert len(times) == 2
    assert times == {path: path.stat().st_mtime_ns for path in times}
    assert (tmp_path / "table-1.md").read_text("utf-8") == page


@pytest.mark.parametrize("number", range(2, 9))
def test_each_row_is_a_valid_comparison(number):
    config = yaml.safe_load((ROOT / f"configs/paper/table-{number}.yaml").read_text("utf-8"))
    for row in config["rows"].values():
        assert len(row.pop("paper", config["data"])) == len(config["data"])
        assert _parser("compare").parse_object(config["options"] | row).models
