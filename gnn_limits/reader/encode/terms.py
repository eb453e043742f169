"""Cells that hold several things: a list such as ``Action|Adventure``, or free text."""

import re
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from gnn_limits.reader.numbers import gaps
from gnn_limits.runtime.text import spelling
from gnn_limits.schema.columns import Bags

_SEPARATORS = "|", ";", ","
_SAMPLE = 5000  # different cells that tell what a column holds
_LEAST_SHARE = 0.1  # of those, that have the separator
_MOST_ITEM_WORDS, _LEAST_TEXT_WORDS = 3, 3  # on average. A person's name has fewer than a text.
_WRAPPING = " \t[]{}'\""  # of Python's, JSON's and PostgreSQL's lists


def list_separator(cells: pa.Array) -> str | None:
    """The sign between the items, if the cells are lists of short items that recur.

    Commas also stand in ``Paris, France``, so those lists have to differ in length, up to
    three or more.
    """
    distinct = pc.unique(cells)[:_SAMPLE]
    for sign in _SEPARATORS:
        if not pc.sum(pc.match_substring(distinct, sign), min_count=0).as_py() > _LEAST_SHARE * len(
            distinct
        ):
            continue
        lists = [own for cell in distinct.to_pylist() if (own := _items(sign, cell))]
        items, counts = np.unique_counts(np.array([i for own in lists for i in own], object))
        words = counts @ np.array([item.count(" ") + 1 for item in items])
        recur, are_short = (
            2 * counts[counts > 1].sum() > counts.sum(),
            words <= _MOST_ITEM_WORDS * counts.sum(),
        )
        if (
            recur
            and are_short
            and (sign != "," or max(map(len, lists)) > max(min(map(len, lists)), 2))
        ):
            return sign
    return None


def are_listed_ids(cells: pa.Array) -> bool:
    """Whether the cells are lists such as ``3|5|7``, whose lengths differ as no vectors' do."""
    sample = cells[:_SAMPLE]
    if not pc.any(pc.match_substring_regex(sample, "[|;]")).as_py():
        return False
    sample = sample.filter(~gaps(sample))
    lengths = np.bincount(pc.count_substring_regex(sample, "[|;]"))
    are_whole = pc.all(pc.match_substring_regex(sample, r"^\d+( ?[|;] ?\d+)*$")).as_py()
    return are_whole and lengths.max() < (1 - _LEAST_SHARE) * len(sample)


def is_free_text(cells: pa.Array) -> bool:
    """Whether the cells that are not empty have several words on average."""
    sample = cells.filter(~gaps(cells))[:_SAMPLE]
    words = pc.count_substring_regex(sample, r"\S*\pL\pL\S*")
    return (pc.mean(words).as_py() or 0) >= _LEAST_TEXT_WORDS


def bags(cells: pa.Array, separator: str) -> Bags:
    """The items of each cell's list or, without a separator, its words."""
    from sklearn.feature_extraction.text import CountVectorizer

    encoded = pc.if_else(gaps(cells), "", cells).dictionary_encode()
    analyser = partial(_items, separator) if separator else "word"
    counter = CountVectorizer(analyzer=analyser, strip_accents="unicode", binary=True)
    texts = encoded.dictionary.to_pylist()
    if not any(map(counter.build_analyzer(), texts)):
        return Bags([], sp.csr_array((len(cells), 0)))
    has = sp.csr_array(counter.fit_transform(texts))
    return Bags(counter.get_feature_names_out().tolist(), has[encoded.indices.to_numpy()])


def _items(separator: str, cell: str) -> list[str]:
    parts = re.split(f"[|{separator}]", cell)  # a data frame's lists were joined by the first
    return [item for part in parts if (item := spelling(part.strip(_WRAPPING)))]
