"""A run has one estimate and one bar, whatever jobs it holds."""

import io
import re

from rich.console import Console

from gnn_limits.runtime import progress, run_bar
from tests.helpers.commands import EDGES, run_cli
from tests.helpers.tables import FILES


def test_a_slow_gp_run_is_announced_once_and_so_is_its_reuse(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_TRIVIAL_OPERATIONS", 0)
    monkeypatch.setattr(progress, "product_rate", lambda: 1e6)
    given = "gp", "--nodes", FILES["nodes"], *EDGES, "--target=team", "--out", tmp_path
    for options in ((), ("--model=gntk",), ("--load", tmp_path / "model.npz")):
        assert run_cli(*given, *options) == 0
        assert re.findall(r"(.*): about \d", capsys.readouterr().err) == ["The whole run"]


def test_the_bar_follows_the_clock_and_waits_when_the_run_grows_longer(monkeypatch):
    clock, log = [0.0], io.StringIO()
    monkeypatch.setattr(run_bar.time, "monotonic", lambda: clock[0])
    bar = run_bar.RunBar(Console(file=log))
    with bar.named("Fitting"):
        assert bar.make_room(100) == 100
        for now in bar.track([5, 31, 32, 41, 140, 900], 6):
            clock[0] = now
            if now == 32:
                assert bar.make_room(168) == 200
    shares = [f"Fitting: {share}% of the run" for share in (30, 70, 90)]
    assert log.getvalue().splitlines() == ["Fitting", *shares]


def test_a_terminal_shows_the_step_as_text_and_leaves_the_output_alone(monkeypatch, capsys):
    screen = io.StringIO()
    monkeypatch.setattr(progress, "_console", Console(file=screen, force_terminal=True))
    with progress.run(), progress.status("Fitting [red]"):
        print("a result")
    assert "Fitting [red]" in screen.getvalue()
    assert capsys.readouterr().out == "a result\n"
