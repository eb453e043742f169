"""The memory limits of containers and cluster jobs."""

import psutil
import pytest

from gnn_limits.runtime import memory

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
    "systemd's MemoryHigh": (
        "0::/run.scope",
        {
            "run.scope/memory.max": "max",
            "run.scope/memory.high": GB,
            "run.scope/memory.stat": f"anon {GB // 2}",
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


@pytest.mark.skipif(not psutil.LINUX, reason="Only Linux enforces it.")
def test_ulimit_v_is_seen():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + GB, before[1]))
    try:
        room = memory.available()
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
    assert 0 < room < GB
