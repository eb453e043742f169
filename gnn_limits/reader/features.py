"""From the columns of a node table, or from a file of features, to a feature matrix."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from gnn_limits import memory
from gnn_limits.reader.contents import damage
from gnn_limits.reader.numbers import Numbers
from gnn_limits.reader.table import listing, look_up, spelling

MOST_FEATURES = 10**8
_FEW_LEVELS = 20
IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|index|key)$|^unnamed: \d+$)|[a-z]I[dD]$|^$")

Block: TypeAlias = np.ndarray | sp.sparray


@dataclass
class Encoding:
    """Blocks of features, the names of their columns, and what became of each table column."""

    blocks: list[Block] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    fates: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    standardized: bool = False

    def add(self, block: Block, names: Iterable[str]) -> None:
        self.blocks.append(block.reshape(block.shape[0], -1).astype(np.float32))
        self.names += names

    def matrix(self) -> Block:
        entries = self.blocks[0].shape[0] * sum(block.shape[1] for block in self.blocks)
        stored = sum(block.size for block in self.blocks)  # of a sparse one, its non-zeros
        if entries > 4 * stored:
            return sp.hstack([sp.csr_array(block) for block in self.blocks], format="csr")
        memory.require(8 * entries, f"A matrix of {entries:,} features", "Leave out columns.")
        return np.hstack([b if isinstance(b, np.ndarray) else b.toarray() for b in self.blocks])

    def summary(self) -> list[str]:
        return [f"  {fate}: {listing(names)}" for fate, names in self.fates.items()]


def encode_columns(
    numbers: Numbers, columns: Iterable[int], categorical: Collection[int], raw: bool
) -> Encoding:
    """Numbers are standardised unless they are all 0 or 1, and each category gets a 0-1 column."""
    encoding, table = Encoding(), numbers.table
    for column in columns:
        name = table.label(column)
        parsed = None if column in categorical else numbers.parse(column)
        if parsed and parsed.mostly_numbers:
            remedy = (
                "Correct it or leave it empty, or name the column in --categorical or --ignore."
            )
            values = numbers.strict(column, remedy, parsed)
            is_id = IDENTIFIER.search(table.names[column]) and _all_distinct(values)
            fate = "left out, as ids" if is_id else _numeric(encoding, name, values, raw)
        else:
            fate = _categorical(encoding, name, table.text(column), column in categorical)
        encoding.fates[fate].append(name)
    return encoding


def _all_distinct(values: np.ndarray) -> bool:
    return bool((values == values.round()).all()) and len(np.unique(values)) == len(values)


def _numeric(encoding: Encoding, name: str, values: np.ndarray, raw: bool) -> str:
    missing = np.isnan(values)
    known = values[~missing]
    if not len(known):
        return "left out, as empty"
    binary, size = ((known == 0) | (known == 1)).all(), abs(known).max() or 1
    centre, spread = (known / size).mean(), (known / size).std()  # squares might overflow
    if not (binary or raw or missing.any()) and known.min() == known.max():
        return "left out, as constant"
    values = np.where(missing, centre * size, values)
    if not (binary or raw):
        values, encoding.standardized = (values / size - centre) / (spread or 1), True
    encoding.add(values, [name])
    if missing.any():
        encoding.add(missing, [f"{name} is missing"])
        encoding.fates["with gaps, which get the mean and a 0-1 column"].append(name)
    return "0 or 1" if binary else "numeric" if raw else "numeric, standardised"


def _categorical(encoding: Encoding, name: str, cells: pa.Array, forced: bool) -> str:
    levels = pc.unique(cells).sort()
    present = len(cells) - pc.sum(pc.equal(cells, "")).as_py()
    if len(levels) == 1:
        return "left out, as constant"
    if not forced and (len(levels) > max(present / 2, _FEW_LEVELS) or len(levels) == len(cells)):
        return "left out, as mostly distinct text"
    words = levels.to_pylist()
    keys = np.array(words if forced else list(map(spelling, words)), object)
    _, first, merged = np.unique(keys, return_index=True, return_inverse=True)
    if len(first) < len(words):
        encoding.fates["with spellings of one category merged (see --categorical)"].append(name)
    columns, starts = merged[look_up(cells, levels)], np.arange(len(cells) + 1)
    block = sp.csr_array((np.ones(len(cells)), columns, starts))
    encoding.add(block, (f"{name}={words[i]}" for i in first))
    return "categorical"


def read_feature_lists(name: str, text: str, ids: pa.Array, notes: list[str]) -> sp.csr_array:
    """MUSAE's JSON, which maps each id to the indices of its features that are 1."""
    with damage(name, "JSON", ValueError, RecursionError):
        pairs = json.loads(text, object_pairs_hook=tuple)
    if not isinstance(pairs, tuple):
        raise ValueError(f'{name} must map ids to feature indices, as in {{"a": [0, 7]}}.')
    rows = look_up(pa.array([node.strip() for node, _ in pairs], ids.type), ids)
    repeats = np.bincount(rows[rows >= 0], minlength=len(ids))
    for (node, indices), row in zip(pairs, rows, strict=True):
        if row < 0 or repeats[row] > 1:
            problem = "is not in the node table" if row < 0 else "is repeated"
            raise ValueError(f"{name}: the id {node!r} {problem}. Correct it, or remove it.")
        if not isinstance(indices, list) or not all(
            type(i) is int and 0 <= i < MOST_FEATURES for i in indices
        ):
            raise ValueError(
                f"{name}: {node!r} has {str(indices)[:60]}. Give it a list of feature indices, "
                f"each a whole number from 0 to {MOST_FEATURES - 1:,}."
            )
    if absent := int((repeats == 0).sum()):
        notes.append(f"{name} lists no features for {absent:,} nodes, which get zeros.")
    columns = np.array([i for _, indices in pairs for i in indices], np.int64)
    owners = np.repeat(rows, [len(indices) for _, indices in pairs])
    shape = len(ids), columns.max(initial=0) + 1
    return sp.csr_array((np.ones(len(columns)), (owners, columns)), shape).sign()
