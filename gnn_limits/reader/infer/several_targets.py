"""Several columns to predict, side by side."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnn_limits.reader.infer.targets import Labels, read_labels
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.options import Options
from gnn_limits.runtime.text import key, listing
from gnn_limits.schema.schema import Schema


def read_several(numbers: Numbers, columns: list[int], options: Options) -> Labels:
    """Several targets side by side. Each is a number, or one of two classes as 0 or 1."""
    table, like, found = numbers.table, options.like, {}
    known = {key(name): (name, *texts) for name, *texts in like.targets} if like else {}
    for column in columns:
        name = table.label(column)
        if known and key(name) not in known:
            raise ValueError(
                f"The model does not predict {name!r}. Name its targets, or fit again."
            )
        found[key(name)] = _one_of_several(numbers, column, options, known.get(key(name)))
    gaps = torch.full((len(table),), torch.nan, dtype=torch.float64)
    each = [found.get(name, (gaps, own)) for name, own in known.items()] or list(found.values())
    y, targets = zip(*each, strict=True)
    return Labels(torch.stack(y, 1), [], ", ".join(own[0] for own in targets), targets=targets)


def _one_of_several(
    numbers: Numbers, column: int, options: Options, known: Sequence[str] | None
) -> tuple[Tensor, Sequence[str]]:
    """A target's values, and its entry in ``Schema.targets``, which a model may already have."""
    table, task = numbers.table, None if known else options.task
    like = Schema(np.arange(0), known[1:]) if known else None
    labels = read_labels(numbers, column, task, options.missing, like)
    are_numbers = not numbers.parse(column).text[labels.known].any()
    if labels.classes and are_numbers and not known:
        labels = read_labels(numbers, column, "regression", options.missing, None)
    texts = list(known[1:] if known else labels.classes)
    if len(texts) > 2 or not set(labels.classes) <= set(texts):
        raise ValueError(
            f"{table.source}: {labels.name} has the classes {listing(labels.classes)}. One of "
            f"several targets is a number or has two classes{', as fitted' * bool(known)}. "
            "Predict it on its own."
        )
    values = torch.tensor([*map(texts.index, labels.classes), torch.nan], dtype=torch.float64)
    return values[labels.y] if texts else labels.y, known or (labels.name, *texts)
