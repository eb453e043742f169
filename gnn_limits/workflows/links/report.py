"""All that ``gnn-limits links`` finds, and the files that it writes."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gnn_limits.gp.link_model import LinkModel
from gnn_limits.gp.link_search import top_of_each, top_of_graph
from gnn_limits.likelihoods.base import Columns
from gnn_limits.links.candidates import ranks_within
from gnn_limits.priors.offer import learnt_parts, shares_by_source
from gnn_limits.runtime.files import write_columns, write_json
from gnn_limits.runtime.results import ResultFolder
from gnn_limits.runtime.text import listing
from gnn_limits.workflows.links.reasons import pair_columns
from gnn_limits.workflows.links.scoring import LISTED, OURS, Check, Listed
from gnn_limits.workflows.model_folder import MODEL, UPDATED_MODEL, with_model
from gnn_limits.workflows.pages import Table, first_rows, write_page

RESULTS = (
    *("report.html", "links.csv", "predictions.csv", "suspects.csv"),
    *("metrics.json", MODEL, UPDATED_MODEL),
)
_METHODS = {OURS: "this GP", "pagerank": "PageRank"}
_SCORES = {
    "auc": "AUC",
    "mrr": "mean reciprocal rank",
    f"hits_at_{LISTED}": f"among the first {LISTED}",
}
_BINS = 8


def proposed(model: LinkModel, count: int, overall: bool) -> Columns:
    """The columns of ``links.csv``: each source's likeliest edges, or the whole graph's."""
    if overall:
        pairs, chances = top_of_graph(model, count)
        return pair_columns(model, pairs, chance=chances, rank=1 + np.arange(len(chances)))
    kinds = model.known.kinds
    sends = np.append(kinds.leads.any(1), False)[kinds.of_nodes]
    sources = np.flatnonzero(kinds.of_nodes == 0 if model.names.sides else sends)
    pairs, chances = top_of_each(model, count, sources)
    order, ranks = np.argsort(-chances, kind="stable"), 1 + ranks_within(pairs[0])
    return pair_columns(model, pairs[:, order], chance=chances[order], rank=ranks[order])


def asked(model: LinkModel, pairs: np.ndarray) -> Columns:
    """The columns of ``predictions.csv``, for the pairs that the user listed."""
    known, notes = model.known, np.full(pairs.shape[1], "", object)
    notes[~known.kinds.allow(pairs)] = "a node's side is unknown, so the edge may be impossible"
    notes[known.kinds.rule_out(pairs)] = "this graph cannot have such an edge"
    notes[known.places(pairs) >= 0] = "a known edge"
    return pair_columns(model, pairs, chance=model.chances(pairs)) | {"note": notes}


def suspects(model: LinkModel) -> tuple[Columns, int]:
    """The columns of ``suspects.csv``, and the number of edges that were looked at.

    An edge is suspect if, hidden, it would have a lower chance than the mean of all missing pairs.
    """
    pairs, chances = model.chances_if_hidden()
    kept = chances < model.usual_chance
    figures = {"chance": chances[kept], "times_usual": chances[kept] / model.usual_chance}
    return pair_columns(model, pairs[:, kept], **figures), len(chances)


@dataclass(frozen=True, eq=False)
class Report:
    """A model of a whole graph, what it says, and how such a model fared on hidden edges.

    Attributes:
        title: The name of the data.
        read: The reader's summary, if files were read.
        is_loaded: Whether the prior was tuned earlier, perhaps on edges that ``check`` hid.
        checked: The number of edges among which the ``suspects`` were looked for.
    """

    title: str
    read: str
    model: LinkModel
    is_loaded: bool
    check: Check | None
    links: Columns | None
    predictions: Columns | None
    suspects: Columns
    checked: int

    @property
    def hidden_words(self) -> str:
        assert self.check
        which = "hidden" if self.model.known.listed.times is None else "of the latest"
        return f"{self.check.hidden:,} {which} edges"

    @property
    def scores(self) -> Table:
        assert self.check
        rows = [
            [_METHODS.get(method, method.replace("_", " "))]
            + [f"{own[name]:.3f} ± {own[f'{name}_se']:.3f}" for name in _SCORES]
            for method, own in self.check.scores.items()
        ]
        title = f"{self.title}, on {self.hidden_words}, ± standard error"
        return Table(title, ["method", *_SCORES.values()], rows)

    @property
    def remarks(self) -> list[str]:
        """What the scores and the chances rest on."""
        known, sampling = self.model.known, self.model.sampling
        count = f"{known.missing_edges(sampling.missing):,.0f}"
        meaning = f"The chances take {count} edges, {sampling.missing:.0%} of all, to be missing."
        if known.listed.times is not None:
            meaning = f"A chance is that of being among the next {count} new edges."
        meaning += " See --missing-share."
        if not self.check:
            return ["There are too few edges to score the model on some of them.", meaning]
        chances, were_hidden = self.check.listed
        top = (
            f"Of {len(chances):,} edges that it proposed, {were_hidden.sum():,} were among those "
            f"held out, and their chances promised {chances.sum():,.0f}."
        )
        flattered = "The loaded prior may have been tuned on those, which flatters it a little."
        return [top, *[flattered] * self.is_loaded, meaning]

    def write(self, results: ResultFolder, command: str, is_updated: bool) -> list[str]:
        """Write all files or none into a folder from ``result_folder``, and return their names."""
        tables = {"links": self.links, "predictions": self.predictions, "suspects": self.suspects}
        with with_model(results, self.model.fitted, is_updated) as folder:
            for name, columns in tables.items():
                if columns is not None:
                    write_columns(folder / f"{name}.csv", columns)
            write_json(folder / "metrics.json", self._metrics())
            if self.links and not (self.model.known.is_directed or self.model.names.sides):
                tables["links"] = _each_once(self.links)
            shown = {name: own and _shown(own) for name, own in tables.items()}
            write_page(folder / "report.html", "links.html", command, self._content() | shown)
            return [name for name in RESULTS if (folder / name).exists()]

    def _content(self) -> dict[str, Any]:
        is_drawn = self.check and len(self.check.listed.chances)
        return {
            "report": self,
            "listed": LISTED,
            "ours": self.check and self.check.scores[OURS],
            "calibration": _calibration(self.check.listed) if self.check and is_drawn else None,
            "sources": shares_by_source(learnt_parts(self.model.fitted.prior.architecture)),
        }

    def _metrics(self) -> dict[str, Any]:
        fitted = self.model.fitted
        metrics = {"dataset": self.title, "fitted": fitted.fitted_values, "summary": fitted.summary}
        if not self.check:
            return metrics
        baselines, (chances, were_hidden) = dict(self.check.scores), self.check.listed
        top = {"proposed": len(chances), "promised": chances.sum(), "found": int(were_hidden.sum())}
        test = {"edges": self.check.hidden} | baselines.pop(OURS)
        return metrics | {"test": test, "baselines": baselines, "top": top}


def _shown(columns: Columns) -> Table:
    """The top of a file: its ids and its lists as plain text, and then its figures."""
    words: Columns = {
        name: columns[name] for name in ("source", "target", "note") if name in columns
    }
    reasons = zip(columns["shared_neighbours"], columns["linked_through"], strict=True)
    words["reason"] = np.array([_reason(*own) for own in reasons], object)
    figures = {name: columns[name] for name in ("chance", "shared")}
    return first_rows(words | figures, len(words))


def _reason(shared: str, through: str) -> str:
    names = listing(list(map(str, json.loads(shared or through or "[]"))))
    return names and f"{'both have' if shared else 'linked through'} {names}"


def _each_once(links: Columns) -> Columns:
    """The rows of an undirected graph's list, without a pair that its other end had already."""
    ends = np.sort(np.array([links["source"], links["target"]], str), 0)
    first = np.sort(np.unique(ends, axis=1, return_index=True)[1])
    return {name: column[first] for name, column in links.items()}


def _calibration(listed: Listed) -> Figure:
    """Promised against observed rates, in bins that each promise about as many edges."""
    order = np.argsort(listed.chances)
    chances, found = listed.chances[order], listed.were_hidden[order]
    count = int(np.clip(chances.sum() // 10, 1, _BINS))
    bins = np.unique(
        (count * (chances.cumsum() - chances) / chances.sum()).astype(int), return_inverse=True
    )[1]
    sizes = np.bincount(bins)
    promised, observed = (np.bincount(bins, own) / sizes for own in (chances, found))
    figure = Figure(figsize=(5.5, 4.6), layout="constrained")
    axes, errors = figure.subplots(), np.sqrt(promised * (1 - promised) / sizes)
    end = 1.1 * max((observed + errors).max(), promised.max())
    axes.plot([0, end], [0, end], ":", color="gray", label="calibrated")
    axes.errorbar(promised, observed, errors, fmt="o-", label="observed ± standard error")
    axes.set(xlabel="chance of a proposed edge", ylabel="share that were hidden edges")
    axes.legend(loc="upper left")
    return figure
