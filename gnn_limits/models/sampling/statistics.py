"""Batch normalisation on a second graph, as in a network that was trained on the first."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from gnn_limits.models.sampling.simpler import batch_statistics, normalised

_Statistics = tuple[Tensor, Tensor]


@contextmanager
def keeping_statistics(model: nn.Module) -> Iterator[None]:
    """After this block, the model normalises by the batch statistics that it met inside."""
    seen: dict[_BatchNorm, list[_Statistics]] = {
        module: []
        for module in model.modules()
        if isinstance(module, _BatchNorm) and module.training
    }
    hooks = [
        module.register_forward_pre_hook(
            lambda m, inputs: seen[m].append(batch_statistics(*inputs))
        )
        for module in seen
    ]
    yield
    for hook, (module, statistics) in zip(hooks, seen.items(), strict=True):
        hook.remove()
        if statistics:
            vars(module)["forward"] = partial(_by_earlier, module, itertools.cycle(statistics))


def _by_earlier(module: _BatchNorm, statistics: Iterator[_Statistics], x: Tensor) -> Tensor:
    return normalised(x, module.weight, module.bias, *next(statistics), module.eps)[0]
