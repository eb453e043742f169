"""The networks that the default prior may add up for pairs of nodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gnn_limits.layers import Dense
from gnn_limits.layers.inputs import PairColumns, Standardised
from gnn_limits.models.architecture import Part
from gnn_limits.priors.node_parts import TABLE_BIAS, Sources, mlp
from gnn_limits.priors.offer import Offer

# What a group of a pair's features draws on.
STRUCTURE, DETAILS = "the pair's structure", "the edges' direction, weight, time and type"
LIKENESS, ENDS = "how alike the nodes' features are", "both nodes' own features"
LEAST_SPREAD = 0.03  # of a feature, all of which are of order 1. One that hardly varies stays so.
_TOGETHER = "structure and more together"


@dataclass
class PairOffer(Offer):
    """Networks on each group of a pair's features and on all, and encoders of the nodes' own.

    Attributes:
        groups: The columns of the pairs' table, by what they draw on.
        sources: What the nodes' own features hold.
    """

    groups: Mapping[str, Sequence[int]] = field(default_factory=dict)
    sources: Sources | None = None

    def __iter__(self) -> Iterator[Part]:
        names = {STRUCTURE: "structure", DETAILS: "details of edges", LIKENESS: "likeness"}
        groups = {reads: (names[reads], own) for reads, own in self.groups.items() if own}
        if len(groups) > 1:
            groups[_TOGETHER] = "all of the pair", range(self.graph.table.features.width)
        for reads, (name, columns) in groups.items():
            table = Standardised.on(self.graph.table, PairColumns(tuple(columns)))
            table = replace(table, gains=tuple(min(gain, 1 / LEAST_SPREAD) for gain in table.gains))
            yield Part(name, reads, [table, *mlp(TABLE_BIAS)])
            yield Part(f"{name}, linear", reads, [table, Dense()])
        if self.sources and self.sources.table:
            yield Part("product of columns", ENDS, [self.sources.table, *mlp(TABLE_BIAS, depth=2)])
        for what, words in self.sources.bags.items() if self.sources else ():
            yield Part(
                f"product of {what}", ENDS, [replace(words, unit=True), Dense(1, TABLE_BIAS)]
            )
