"""The choice between the compiled CPU forms and the plain torch forms."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

_CACHE_LINE = 64  # bytes
_plain = ContextVar("plain", default=False)


@contextmanager
def plain_path() -> Iterator[None]:
    """Run CPU tensors through the code that CUDA tensors take, to check one against the other."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


@contextmanager
def outside_transforms() -> Iterator[None]:
    """For tensors that become arrays, which those that ``torch.func`` has wrapped cannot.

    The switch has no public counterpart.
    """
    with torch._C._DisableFuncTorch():
        yield


def needs_grad(*values: object) -> bool:
    """Whether autograd is recording what happens to any of these."""
    return torch.is_grad_enabled() and any(
        isinstance(v, Tensor) and v.requires_grad for v in values
    )


def can_compile(*tensors: Tensor | None) -> bool:
    """Whether these can go to compiled code, and be overwritten there."""
    return (
        not _plain.get()
        and not needs_grad(*tensors)
        and all(
            t is None or (t.is_cpu and t.dtype in (torch.float32, torch.float64)) for t in tensors
        )
    )


def refuse_mps(device: torch.device) -> None:
    """Raise an error with the remedy if ``device`` is Apple's GPU."""
    if device.type == "mps":
        raise ValueError(
            "Apple's MPS has neither sparse products nor float64. Use the device 'cpu', or "
            "Trainer(accelerator='cpu')."
        )


def empty(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """An uninitialised tensor. NumPy asks Linux for huge pages, which fill several times faster."""
    if not like.is_cpu:
        return like.new_empty(shape)
    size = math.prod(shape) * like.element_size()
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    aligned = memory[-memory.ctypes.data % _CACHE_LINE :][:size]
    return torch.from_numpy(aligned.view(f"f{like.element_size()}").reshape(shape))
