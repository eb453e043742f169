"""How much memory there is, and sizes in words."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    import torch

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_CGROUP = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")
_HEADROOM = 0.85  # estimates leave out allocator slack and small arrays


def parse_size(size: float | str) -> int:
    """Bytes from a number, or from text such as ``"2GB"`` or ``"512 MiB"``."""
    match = re.fullmatch(r"([\d.]+(?:e\+?\d+)?) *([kmgt]i?)?b?", str(size).strip().lower())
    try:
        count = int(float(match[1]) * _UNITS[match[2] or ""]) if match else 0
    except ValueError:
        count = 0
    if count <= 0:
        raise ValueError(f"max_memory must be a positive size such as '2GB', not {size!r}.")
    return count


def format_size(count: float) -> str:
    """A number of bytes to three digits, such as ``1.55 GB``."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def available(device: torch.device | None = None) -> int:
    """Bytes that a computation may take on ``device``, or on the host within its job's limit."""
    if device is not None and device.type != "cpu":
        import torch

        backend = torch.get_device_module(device)
        idle = backend.memory_reserved(device) - backend.memory_allocated(device)
        return int(_HEADROOM * (backend.mem_get_info(device)[0] + idle))
    rooms = [limit - _held_by(group) for group, limit in _limits().items()] + _rooms_under_ulimit()
    return int(_HEADROOM * max(min([psutil.virtual_memory().available, *rooms]), 0))


def _rooms_under_ulimit() -> list[int]:
    """What is left under ``ulimit -v`` and ``ulimit -d``, if they are set."""
    if not psutil.LINUX:
        return []
    process, rooms = psutil.Process(), []
    for kind, field in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            rooms.append(limit - getattr(process.memory_info(), field))
    return rooms


@functools.cache
def _limits() -> dict[Path, int]:
    """The control groups that limit this process, as Slurm, systemd and containers set them.

    A limit may stand on any group above the process's own. A container sees its own as the root.
    """
    limits, total = {}, psutil.virtual_memory().total
    for line in _text(_OWN_GROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 has one limit. Version 2 kills at the first, and all but stops at the second.
        files = ["memory.limit_in_bytes"] if controllers else ["memory.max", "memory.high"]
        own = Path(path.lstrip("/"))
        for group in (_CGROUP / controllers / part for part in (own, *own.parents)):
            given = (_text(group / file).strip() for file in files)
            if (limit := min(map(int, filter(str.isdigit, given)), default=total)) < total:
                limits[group] = limit
    return limits


def _held_by(group: Path) -> int:
    """What all processes of a group hold, less the file cache, which gives way."""
    counts = dict(line.split() for line in _text(group / "memory.stat").splitlines())
    names = ("total_rss", "total_shmem") if "total_rss" in counts else ("anon", "shmem")
    return sum(int(counts.get(name, 0)) for name in names) or psutil.Process().memory_info().rss


def _text(path: Path) -> str:
    """The text of a file that this system may not have."""
    try:
        return path.read_text()
    except OSError:
        return ""


def require(needed: float, what: str, remedy: str, device: torch.device | None = None) -> None:
    """Refuse work that cannot fit, before it starts."""
    if needed > (free := available(device)):
        raise MemoryError(
            f"{what} needs {format_size(needed)}, but {format_size(free)} is available. {remedy}"
        )
