"""Saying which step of a user's model cannot be followed, and in which of its modules."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

UNDER_NO_GRAD = (
    "It runs under no_grad, or in an autograd.Function. Freeze parameters with requires_grad_."
)
STAYS_RANDOM = "It stays random in evaluation mode. For dropout, pass training=self.training."
HAS_MOVED = "Its scale, shift or running statistics have moved from their start. Pass a new model."


class Unsupported(Exception):
    """A step of a model cannot be followed. The message says what that step does."""


class Refusal(ValueError):
    """An ``Unsupported`` step, with its place in the model."""

    def __init__(self, place: str, cause: object = "") -> None:
        super().__init__(place, str(cause))

    def __str__(self) -> str:
        return f"{self.args[0]} has no rule for its limit. {self.args[1]}".strip()


@contextmanager
def refusing_at(place: str) -> Iterator[None]:
    """Turn an ``Unsupported`` step into a ``Refusal``."""
    try:
        yield
    except Unsupported as cause:
        raise Refusal(place, cause) from None


class ModuleStack:
    """Knows which module of a model is running. The model gets hooks, so it should be a copy."""

    def __init__(self, model: nn.Module) -> None:
        self._running: list[str] = []
        for name, module in model.named_modules():
            self._watch(module, f"{name} ({type(module).__name__})" if name else "")

    def _watch(self, module: nn.Module, name: str) -> None:
        def enter(*_: Any) -> None:
            self._running.append(name)

        def leave(*_: Any) -> None:
            self._running.pop()

        module.register_forward_pre_hook(enter)
        module.register_forward_hook(leave)

    def place(self, function: str) -> str:
        """Such as "relu in convs.0 (GCNConv)"."""
        return " in ".join(filter(None, [function, *self._running[-1:]])) or "It"
