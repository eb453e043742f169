"""A GP on pairs of nodes: fitting it to a graph, and asking it about that graph's edges."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from gnn_limits.data.dataset import Dataset
from gnn_limits.data.pairs import Pairs
from gnn_limits.data.roles import Roles
from gnn_limits.gp import fitting
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.settings import Settings
from gnn_limits.likelihoods.base import Moments
from gnn_limits.likelihoods.edge import Edge
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.links import hiding
from gnn_limits.links.candidates import best_of_each
from gnn_limits.links.known import KnownGraph
from gnn_limits.links.pair_features import PairFeatures
from gnn_limits.links.sampling import Drawn, Sampling
from gnn_limits.primitives.row_tiles import even_slices
from gnn_limits.runtime import progress
from gnn_limits.schema.columns import text_width
from gnn_limits.schema.schema import Schema

_TRAINING = 3000  # pairs. The others calibrate.
PAIRS_AT_ONCE = 2**16
_MOST_CHECKED, _CHECKING = 50_000, 2e12  # edges that are looked at for suspects, and operations
_CLASSES = "no edge", "edge"


@dataclass(frozen=True, eq=False)
class LinkModel:
    """A ``FittedModel`` whose examples are ``Pairs``. Its methods take rows of the whole graph."""

    fitted: FittedModel

    @classmethod
    def fit(cls, settings: Settings, known: KnownGraph, names: Schema) -> Self:
        features = PairFeatures.on(known, text_width(names.columns))
        return cls(_fit(settings, _drawn(settings, features, names)))

    def updated(self, known: KnownGraph, names: Schema) -> tuple[Self, str]:
        """The model of a later state of its graph, and in a sentence what became of it.

        It learns from pairs of that graph. The prior keeps its fitted values if those pairs have
        the same features.
        """
        fitted, earlier = self.fitted, self.sampling.features
        if known.fingerprint() == self.known.fingerprint():
            dataset = replace(fitted.dataset, schema=_of_pairs(names))
            return type(self)(replace(fitted, dataset=dataset)), ""
        features = PairFeatures.on(known, text_width(names.columns))
        dataset = _drawn(fitted.settings, features, names)
        sizes = (
            f"The graph has {len(known):,} nodes and {known.edge_count:,} edges, and the model's "
            f"had {len(self.known):,} and {self.known.edge_count:,}."
        )
        if not features.is_like(earlier):
            news = f"{sizes} Its pairs have other features, so it was fitted anew."
            return type(self)(_fit(fitted.settings, dataset)), news
        return type(self)(fitting.relabelled(fitted, dataset)), f"{sizes} The prior is kept."

    @property
    def examples(self) -> Pairs:
        examples = self.fitted.dataset.examples
        assert isinstance(examples, Pairs)
        return examples

    @property
    def sampling(self) -> Sampling:
        return self.examples.sampling

    @property
    def known(self) -> KnownGraph:
        return self.sampling.known

    @property
    def names(self) -> Schema:
        """The schema of the graph's nodes."""
        return replace(self.fitted.schema, unit="node", classes=())

    def cost(self, starts: int, pairs: int) -> float:
        """The time of so many pairs from so many nodes, as ``progress.job`` takes it."""
        solver = self.fitted.solver
        each = solver.kernel.cost(solver.train, solver.train[::-1]) / len(solver.train)
        return self.known.walks.cost(starts, self.sampling.features.recipe.steps) + pairs * each

    def predict(self, pairs: np.ndarray) -> Prediction:
        """A known edge has the chance 1, and a pair that cannot be one has 0."""
        is_edge = self.known.places(pairs) >= 0
        certain = torch.from_numpy(np.where(is_edge, np.inf, 0))
        moments = Moments(torch.zeros(len(is_edge), 2).double(), draws=certain, pilot=certain.log())
        unknown = np.flatnonzero(~is_edge & ~self.known.kinds.rule_out(pairs))
        unknown = unknown[np.argsort(pairs[0, unknown], kind="stable")]
        batches = [unknown[batch] for batch in even_slices(len(unknown), PAIRS_AT_ONCE)]
        cost = self.cost(len(np.unique(pairs[0, unknown])), len(unknown))
        with progress.job(f"predicting {len(unknown):,} pairs", cost, 2**29) as track:
            for rows in track(batches, len(batches)):
                found = self._predict(self.sampling.described(pairs[:, rows])).moments
                for name in ("mean", "draws", "pilot"):
                    getattr(moments, name)[rows] = getattr(found, name)
        return Prediction.of(self.fitted.dataset.likelihood, moments)

    def chances(self, pairs: np.ndarray) -> np.ndarray:
        return _chances(self.predict(pairs))

    def shortlisted(
        self, pairs: np.ndarray, groups: np.ndarray, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each group's ``most`` missing pairs that the pilot likes best, and their chances.

        An encoder has no pilot, and scores them all.
        """
        drawn = self.sampling.described(pairs)
        kept = best_of_each(groups, drawn.pilot, len(groups) if self.sampling.has_encoder else most)
        return pairs[:, kept], _chances(self._predict(drawn.at(kept)))

    def _predict(self, drawn: Drawn) -> Prediction:
        examples, count = Pairs(*drawn, self.sampling), len(drawn.draws)
        y, none = torch.full((count,), -1), np.empty(0, int)
        roles, schema = Roles(none, none, none, np.zeros(count, bool)), Schema(np.arange(count))
        other = Dataset(schema, examples, self.fitted.dataset.likelihood, y, roles)
        return self.fitted.predict(np.arange(count), False, other)

    @property
    def usual_chance(self) -> float:
        """The mean chance of the pairs that could be edges."""
        return self.known.missing_edges(self.sampling.missing) / self.known.missing_pairs

    def chances_if_hidden(self) -> tuple[np.ndarray, np.ndarray]:
        """Known edges, and the chance that each would have if it were not. The lowest are first.

        It takes all edges or, in a large graph, a sample.
        """
        known, fitted = self.known, self.fitted
        most = min(int(_CHECKING / self.cost(1, 1)), _MOST_CHECKED)
        random = np.random.default_rng(fitted.settings.seed)
        places = random.permutation(np.flatnonzero(known.kinds.allow(known.edges)))[:most]
        chances, train = np.zeros(known.edge_count), fitted.solver.train
        folds = hiding.at_random(known, places, random)
        cost = self.cost(min(len(places) // 2, hiding.FOLDS * len(known)), len(places))
        with progress.job(f"checking {len(places):,} edges", cost, 2**29) as track:
            for fold in track(folds, hiding.FOLDS):
                drawn = self.sampling.described(known.edges[:, fold.places], fold)
                chances[fold.places] = _chances(self._predict(drawn))
        learnt = np.flatnonzero(fitted.training_labels)  # which must do without their own label
        own = known.places(self.examples.ends[:, train[learnt]])
        chances[own] = _chances(fitted.leave_one_out(learnt))
        places = places[np.argsort(chances[places], kind="stable")]
        return known.kinds.oriented(known.edges[:, places]), chances[places]


def _fit(settings: Settings, dataset: Dataset) -> FittedModel:
    with warnings.catch_warnings():  # the GP may have nothing to add to a good pilot
        warnings.filterwarnings("ignore", "The noise ended")
        return fitting.fit(settings, dataset)


def _chances(prediction: Prediction) -> np.ndarray:
    return prediction.mean[:, 1].numpy()


def _of_pairs(names: Schema) -> Schema:
    """The schema of a model of pairs, whose ids stay those of the nodes."""
    of_labels = {"target": "", "targets": (), "time": "", "split": "", "drawn_split": ""}
    return replace(names, unit="pair", classes=_CLASSES, may_be_ordered=False, **of_labels)  # type: ignore[arg-type]


def _drawn(settings: Settings, features: PairFeatures, names: Schema) -> Dataset:
    """The data set of hidden edges and drawn pairs."""
    random = np.random.default_rng(settings.seed)
    has_encoder = not settings.learns_prior
    sampling, drawn, y = Sampling.with_sample(features, settings.missing, has_encoder, random)
    train, val = map(np.sort, np.split(random.permutation(len(y)), [_TRAINING]))
    roles = Roles(train, val, val[:0], np.ones(len(y), bool))
    examples = Pairs(*drawn, sampling)
    return Dataset(_of_pairs(names), examples, Edge((2,)), torch.from_numpy(y), roles)
