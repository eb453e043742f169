"""The column or columns to predict."""

import contextlib
import fnmatch
import re
import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from gnn_limits.likelihoods import likelihood_of
from gnn_limits.reader.numbers import MISSING, PERHAPS_MISSING, Numbers, Parsed
from gnn_limits.reader.options import Options
from gnn_limits.reader.table import Table, look_up, mask
from gnn_limits.runtime.text import key, listing, spelling
from gnn_limits.schema.schema import Schema

MOST_CLASSES = 1000
_FEW_CLASSES = 20  # whole numbers are classes up to this many, if they repeat
_FEW_NUMBERS = 5  # beside which a cell such as ">50" may still be the name of a class
_PERHAPS_NO_LABEL = (
    *("unknown", "unk", "unlabelled", "unlabeled", "unclassified", "unassigned", "undefined"),
    *("missing", "not available", "not known", "no label", "tbd", "todo", "-1"),
)
_UNITS, _RELATIONS = ("unit", "units"), ("relation", "qualifier")
_CONCENTRATION = re.compile(r"[pnuµμm]?(M|(mol|g) ?[./] ?[md]?[lL](-1)?)")
_BOUNDS = (
    "Censored values cannot be fitted. Write a number for each, turn the column into classes such "
    "as active and inactive, or empty those cells to fit on the others alone."
)


class NothingToLearn(ValueError):
    """No labels, or none that differ. ``labelled`` is a mask of the examples that have one."""

    def __init__(self, message: str, labelled: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.labelled = labelled


class Labels(NamedTuple):
    """The column ``name``. ``y`` is -1 or NaN without a label, and a regression has no classes.

    ``targets`` is as in ``Schema``.
    """

    y: Tensor
    classes: list[str]
    name: str
    may_be_ordered: bool = False
    targets: Sequence[Sequence[str]] = ()

    @classmethod
    def none(cls, nodes: int, like: Schema) -> "Labels":
        """No label for any node, in the task of ``like``."""
        gaps = (
            torch.full((nodes,), -1) if like.classes else torch.full((nodes,), torch.nan).double()
        )
        return cls(gaps, list(like.classes), like.target)

    @property
    def known(self) -> np.ndarray:
        """A mask of the rows that have a label."""
        return likelihood_of(self.y).has_label(self.y).numpy()


def target_columns(table: Table, options: Options, may_lack: bool = False) -> list[int]:
    """The columns that the options name, also by patterns such as ``NR-*``.

    A table for a fitted model need not have its targets, nor one that ``may_lack`` them.
    """
    given, like = options.target, options.like
    if like and like.target and (given is None or given == like.target):
        return [
            column for name in like.target_columns if (column := table.search(name)) is not None
        ]
    if given is None:
        return []
    if isinstance(given, str | int) and (column := table.search(str(given))) is not None:
        return [column]
    found = []
    for name in map(str, table.names_in(str(given) if isinstance(given, int) else given)):
        matches = [k for k, own in enumerate(table.names) if own and fnmatch.fnmatchcase(own, name)]
        if table.search(name) is None and (matches or may_lack):
            found += matches
        else:
            found.append(table.find(name, "--target"))
    return list(dict.fromkeys(found)) if found or may_lack else [table.find(str(given), "--target")]


def read_labels(
    numbers: Numbers, column: int, task: str | None, missing: str | None, like: Schema | None
) -> Labels:
    """The column's classes or numbers. With ``like``, that task holds, and it may be empty."""
    table, notes, label = numbers.table, numbers.notes, numbers.table.label(column)
    cells, parsed = table.text(column), numbers.parse(column)
    token = "" if missing is None else str(missing)
    unlabelled = mask(pc.is_in(cells, pa.array(["", token], cells.type)))
    if token.lower() in _PERHAPS_NO_LABEL:
        unlabelled |= mask(pc.equal(pc.utf8_lower(cells), token.lower()))
    with contextlib.suppress(ValueError):  # -1 stands for -1.0 too
        unlabelled |= parsed.values == float(token)
    if token and not mask(pc.not_equal(cells, ""))[unlabelled].any():
        notes.append(f"No label is {token!r}, which --missing names.")
    values = np.where(unlabelled, np.nan, parsed.values)
    parsed = Parsed(values, parsed.text & ~unlabelled, parsed.words)
    name = f"{table.source}: {label}"
    if not (parsed.text.any() or np.isfinite(parsed.values).any()):
        if like:
            return Labels.none(len(table), like)
        raise NothingToLearn(f"{name} holds no labels. Fill it in for some of the rows.")
    if like and not task:
        task = "classification" if like.classes else "regression"
    table.refuse_errors(column, "Correct it, or leave it empty.", ~unlabelled)
    if task != "classification" and len(np.unique(values[~np.isnan(values)])) > _FEW_NUMBERS:
        is_bound = mask(pc.match_substring_regex(cells, r"^[<>≤≥]=? ?[+-]?\.?\d")) & ~unlabelled
        table.refuse_any(is_bound, column, f"is only a bound. {_BOUNDS}")
    if not task and label in table.categories:
        task = "classification"

    as_written = task == "classification" and not (values == values.round())[~unlabelled].all()
    if as_written or (not task and parsed.text.any() and _names(cells, parsed)):
        if missing is None:
            unlabelled = _unlabelled(table, column, notes, like)
        classes = pc.unique(cells.filter(~unlabelled)).sort()
        labels = Labels(torch.from_numpy(look_up(cells, classes)), classes.to_pylist(), label)
        if len(set(map(spelling, labels.classes))) < len(classes) and not task:
            raise ValueError(
                f"{name} has classes that differ only in their spelling: "
                f"{listing(labels.classes, 20)}. Spell them alike, or pass --task classification "
                "to keep them apart."
            )
    else:
        remedy = "Correct it or leave it empty, or name it with --missing."
        remedy += " For classes, pass --task classification." * (not task)
        values = numbers.strict(column, remedy, parsed)
        known = np.flatnonzero(~np.isnan(values))
        levels, first, y = np.unique(values[known], return_index=True, return_inverse=True)
        few = len(levels) <= max(min(_FEW_CLASSES, len(known) / 2), 2)
        if task == "regression" or not (task or (few and (levels == levels.round()).all())):
            return Labels(torch.from_numpy(values), [], label)
        is_apart = levels[0] < 0 <= levels[1:].min(initial=0) and list(levels) != [-1, 1]
        if is_apart and missing is None:
            _ask_if_missing(table, known[first[0]], column, like)
        ids = torch.full((len(values),), -1).index_put((torch.tensor(known),), torch.tensor(y))
        written = cells.take(known[first]).to_pylist()
        may_be_ordered = like.may_be_ordered if like else not task and len(levels) > 2
        labels = Labels(ids, _number_names(levels, written, like), label, may_be_ordered)
    if not (1 if like else 2) <= len(labels.classes) <= MOST_CLASSES:
        problem = (
            f"{name} has {len(labels.classes):,} classes ({listing(labels.classes, 3)}), but there "
            f"must be from 2 to {MOST_CLASSES:,}. Check --target and --task."
        )
        too_many = len(labels.classes) > MOST_CLASSES
        raise ValueError(problem) if too_many else NothingToLearn(problem, (labels.y >= 0).numpy())
    return labels


def refuse_unlike_values(
    table: Table, column: int, known: np.ndarray, ignored: Collection[int]
) -> None:
    """Refuse labels that another column, as ChEMBL's, calls bounds or gives several units."""
    stem, problems = key(table.names[column]).removesuffix("value"), []
    for other, name in enumerate(map(key, table.names)):
        if other in (column, *ignored) or not name.endswith(_UNITS + _RELATIONS):
            continue
        words = [w for w in pc.unique(table.text(other).filter(known)).to_pylist() if w]
        owner = re.sub("(value)?(units?|relation|qualifier)$", "", name)
        may_be_its = owner in (stem, "", "standard")
        are_its_units = owner == stem or (may_be_its and all(map(_CONCENTRATION.fullmatch, words)))
        if name.endswith(_UNITS) and are_its_units and len(words) > 1:
            problems.append(f"{table.label(other)} gives it several units: {listing(words)}.")
        elif may_be_its and any(set(word) & set("<>≤≥") for word in words):
            problems.append(f"{table.label(other)} says that some of its values are only bounds.")
    if problems:
        raise ValueError(
            f"{table.source}: {table.label(column)} does not hold one kind of measurement. "
            f"{' '.join(problems)} Convert those values or empty them. To take them as they stand, "
            "name such a column in --ignore."
        )


def _number_names(levels: np.ndarray, written: list[str], like: Schema | None) -> list[str]:
    """Classes that are numbers, as they were written or else as the model has them: 2 for 2.0."""
    known: dict[float, str] = {}
    for name in like.classes if like else ():
        with contextlib.suppress(ValueError):
            known[float(name)] = name
    return [known.get(level, text) for level, text in zip(levels, written, strict=True)]


def _names(cells: pa.Array, parsed: Parsed) -> bool:
    """Whether a column with some text holds names of classes, and not numbers with a mistake."""
    levels = np.unique(parsed.values[~np.isnan(parsed.values)])
    few = len(levels) <= _FEW_CLASSES and bool((levels == levels.round()).all())
    rarest = pc.min(pc.value_counts(cells.filter(parsed.text)).field("counts")).as_py()
    return not parsed.mostly_numbers or (few and rarest > 1)


def _ask_if_missing(table: Table, row: int, column: int, like: Schema | None) -> None:
    """Refuse a label that may stand for none, unless the model has a class of that name."""
    if (word := table.text(column)[int(row)].as_py()) not in (like.classes if like else ()):
        table.refuse(
            row,
            column,
            f"may be a class or a missing label. Pass {shlex.quote(f'--missing={word}')} if it is "
            "missing, or --missing='' if it is a class.",
        )


def _unlabelled(table: Table, column: int, notes: list[str], like: Schema | None) -> np.ndarray:
    """A mask of the rows whose text says that they have no class."""
    lower = pc.utf8_lower(cells := table.text(column))
    gaps = mask(pc.is_in(lower, pa.array(MISSING, lower.type)))
    words = [*_PERHAPS_NO_LABEL, *(() if gaps.any() else PERHAPS_MISSING)]
    if len(unclear := np.flatnonzero(mask(pc.is_in(lower, pa.array(words, lower.type))))):
        _ask_if_missing(table, unclear[0], column, like)
    if words := [word for word in pc.unique(cells.filter(gaps)).to_pylist() if word]:
        notes.append(f"A label of {listing(words)} counts as empty (see --missing).")
    return gaps
