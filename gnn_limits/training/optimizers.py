"""Optimisers and schedulers from plain descriptions, which a checkpoint can hold."""

import inspect
import pkgutil
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor
from torch.optim import SGD, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

_OPTIONS = "lr", "weight_decay"


def _named_class(what: str, name: str, home: str, base: type) -> Any:
    try:
        cls = pkgutil.resolve_name(name if "." in name else f"{home}.{name}")
    except (ImportError, AttributeError, TypeError, ValueError):
        cls = None
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise ValueError(
            f"Unknown {what} {name!r}. Name a class in {home}, or give an import path."
        )
    return cls


def is_descent(optimizer: str) -> bool:
    """Whether the optimiser of this name is plain gradient descent."""
    return _named_class("optimizer", optimizer, "torch.optim", Optimizer) is SGD


def _built(cls: Any, first: Any, **arguments: Any) -> Any:
    try:
        return cls(first, **arguments)
    except TypeError as error:
        raise ValueError(f"{cls.__name__} refuses its arguments: {error}.") from error


def build_optimizer(parameters: Iterable[Tensor], hparams: Mapping[str, Any]) -> Optimizer:
    """The optimiser that a ``GNNModule``'s hyperparameters describe."""
    cls = _named_class("optimizer", hparams["optimizer"], "torch.optim", Optimizer)
    chosen = {key: hparams[key] for key in _OPTIONS if hparams[key]}
    if "weight_decay" in inspect.signature(cls).parameters:
        chosen["weight_decay"] = hparams["weight_decay"]  # AdamW's own default is not 0
    return _built(cls, parameters, **chosen | (hparams["optimizer_args"] or {}))


def build_scheduler(
    optimizer: Optimizer, description: Mapping[str, Any], metric: str, validated_every: int
) -> dict[str, Any]:
    """Lightning's mapping with the ``scheduler``, and with what it watches for a plateau.

    Args:
        metric: The name of the module's score, of which more is better.
        validated_every: The epochs between two validations.
    """
    name, arguments = str(description.get("class_path")), dict(description.get("init_args", {}))
    cls = _named_class("scheduler", name, "torch.optim.lr_scheduler", LRScheduler)
    monitor = arguments.get("monitor", "val_loss")
    if "monitor" not in inspect.signature(cls).parameters:
        arguments.pop("monitor", None)
    is_plateau = issubclass(cls, ReduceLROnPlateau)
    if is_plateau and monitor.endswith(metric):
        arguments["mode"] = "max"
    epochs = validated_every if is_plateau and monitor.startswith("val_") else 1
    scheduler = _built(cls, optimizer, **arguments)
    return {"scheduler": scheduler, "monitor": monitor, "frequency": epochs}


def apply_new_options(checkpoint: dict[str, Any], hparams: Mapping[str, Any]) -> None:
    """Put a changed learning rate or weight decay into the states that a run resumes from.

    A schedule goes on from where it was, at the new scale, unless it names its own rates.
    """
    stored = checkpoint["hyper_parameters"]
    gain, changed = hparams["lr"] / stored["lr"], dict(hparams["optimizer_args"] or {})
    if gain != 1 and "max_lr" in (hparams["lr_scheduler"] or {}).get("init_args", {}):
        warnings.warn("The new lr is not used: these rates follow from max_lr.", stacklevel=1)
        gain = 1.0
    if stored["weight_decay"] != hparams["weight_decay"]:
        changed["weight_decay"] = hparams["weight_decay"]
    for state in checkpoint.get("optimizer_states", []):
        for group in state["param_groups"]:
            rates = {key: group[key] * gain for key in ("lr", "initial_lr") if key in group}
            is_unscheduled = gain != 1 and not hparams["lr_scheduler"]
            group.update(({"lr": hparams["lr"]} if is_unscheduled else rates) | changed)
    for state in checkpoint.get("lr_schedulers", []):
        for key in {"base_lrs", "_last_lr"} & set(state):
            state[key] = [rate * gain for rate in state[key]]
