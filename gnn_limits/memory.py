"""How much memory there is, and sizes in words."""

import re
from pathlib import Path

import psutil
import torch

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_CGROUP = Path("/sys/fs/cgroup")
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
    """Bytes that a computation may take on ``device``, within a container's limit if any."""
    if device is not None and device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(_HEADROOM * (torch.cuda.mem_get_info(device)[0] + idle))
    free = psutil.virtual_memory().available
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        try:
            free = min(free, int((_CGROUP / name).read_text()) - psutil.Process().memory_info().rss)
        except (OSError, ValueError):  # no such controller, or no limit
            continue
    return int(_HEADROOM * free)


def require(needed: float, what: str, remedy: str, device: torch.device | None = None) -> None:
    """Refuse work that cannot fit, before it starts."""
    if needed > (free := available(device)):
        raise MemoryError(
            f"{what} needs {format_size(needed)}, but {format_size(free)} is available. {remedy}"
        )
