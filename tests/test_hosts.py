"""Cluster jobs, containers and consoles."""

import io
import sys

import pytest
from lightning.pytorch.utilities import rank_zero_only

from gnn_limits.runtime import memory
from tests.helpers import run_cli
from tests.test_reader_forms import FILES

GB = 10**9
# What /proc/self/cgroup says, and the files under /sys/fs/cgroup. Each leaves 0.5 GB.
CONTROL_GROUPS = {
    "Slurm, version 2": (
        "0::/slurm/job_7/step_0/task_0",
        {
            "slurm/job_7/step_0/task_0/memory.max": "max",
            "slurm/job_7/memory.max": 2 * GB,
            "slurm/job_7/memory.stat": f"anon {GB}\nfile {GB}\nshmem {GB // 2}",
        },
    ),
    "Slurm, version 1": (
        "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7\n0::/",
        {
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/slurm/job_7/memory.limit_in_bytes": GB,
            "memory/slurm/job_7/memory.stat": f"rss 1\nshmem 1\ntotal_rss {GB // 2}",
        },
    ),
    "the tighter of two": (
        "0::/user.slice/run.scope",
        {
            "user.slice/run.scope/memory.max": 2 * GB,
            "user.slice/run.scope/memory.stat": "anon 1",
            "user.slice/memory.max": GB,
            "user.slice/memory.stat": f"anon {GB // 2}",
        },
    ),
    "a container that sees its host's path": (
        "4:memory:/docker/0a1b",
        {"memory/memory.limit_in_bytes": GB, "memory/memory.stat": f"total_rss {GB // 2}"},
    ),
}


@pytest.mark.parametrize(("own", "files"), CONTROL_GROUPS.values(), ids=CONTROL_GROUPS)
def test_a_jobs_memory_limit_is_seen(own, files, tmp_path, monkeypatch):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_limits", memory._limits.__wrapped__)
    with pytest.raises(MemoryError, match="needs 1 GB, but 425 MB is available"):
        memory.require(GB, "This", "")


@pytest.mark.parametrize(
    "command",
    [
        ["compare", "--models=gcn", "--epochs=2", "--seeds=1"],
        ["sweep", "--widths=[8,16]", "--steps=2", "--seeds=1"],
        ["fit", "--model.architecture=gnn_limits.GCN", "--trainer.max_epochs=1"],
    ],
    ids=lambda command: command[0],
)
def test_training_in_a_slurm_job_of_several_tasks(command, tmp_path, monkeypatch):
    job = {"NTASKS": "4", "JOB_NAME": "job.sh", "JOB_ID": "7", "PROCID": "1", "LOCALID": "1"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setattr(rank_zero_only, "rank", 1)  # as importing Lightning in that task sets it
    assert run_cli(*command, "--data=KarateClub", "--out", tmp_path) == 0
    assert list(tmp_path.rglob("*.csv"))


def windows_console(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    return console.buffer


@pytest.mark.parametrize("command", ["", "gp", "compare", "sweep", "fit", "predict"])
def test_help_is_whole_on_a_windows_console(command, monkeypatch):
    printed = windows_console(monkeypatch)
    with pytest.raises(SystemExit, match="0"):
        run_cli(*command.split(), "--help")
    assert b"usage:" in printed.getvalue()
    assert b"\\u" not in printed.getvalue()


def test_a_name_that_the_console_lacks_is_escaped(monkeypatch, tmp_path):
    nodes = tmp_path / "nodes.csv"
    nodes.write_text(FILES["nodes"].read_text().replace("team", "ομάδα"), encoding="utf-8")
    printed = windows_console(monkeypatch)
    files = "--nodes", nodes, "--edges", FILES["edges"], "--target=ομάδα", "--model=gntk"
    assert run_cli("gp", *files, "--out", tmp_path / "Θ") == 0
    assert b"\\u0398" in printed.getvalue()
