"""Classes: a regression on one-hot targets, and probabilities from its scores."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, pad

from gnn_limits.likelihoods.base import Columns, Likelihood, Moments, Scores
from gnn_limits.likelihoods.calibration import Calibration, reliability, tempered
from gnn_limits.likelihoods.conformal import thresholds
from gnn_limits.likelihoods.ranking import auc, average_precision

_MOST_DILUTION = 0.99  # so that classes of equal rates keep their order
_FAR_ABOVE = 0.05  # dilution
_RARE_BELOW, _SCORED_AS_RARE = 1 / 3, 1 / 2  # times an even share of the labels
_SUSPECT_BELOW = 0.5  # times the odds that a rare label has from its class alone
_SHARPNESSES = [0.25 * 1.25**step for step in range(14)]  # for logits of variance 1


@dataclass(frozen=True, eq=False)
class Classes(Likelihood):
    """Integer labels. There is an output for each class, numbered from 0."""

    task, metric, skill_name = "classification", "accuracy", "AUC"
    dtype, gap, label_shape = torch.int64, -1, ()
    losses = "cross_entropy", *Likelihood.losses
    needs_variance, calibration_labels = False, 10_000
    constant_guess, conformal_noun, conformal_size = "majority", "set", "hold {:.2f} classes"
    stored: ClassVar[tuple[str, ...]] = ("calibration",)

    calibration: Calibration = Calibration()  # noqa: RUF009

    @staticmethod
    def accepts(y: Tensor) -> bool:
        return not y.is_floating_point()

    @classmethod
    def read(cls, y: Tensor) -> tuple[Self, Tensor]:
        return cls((int(y.max()) + 1,)), y.flatten().long()

    @staticmethod
    def has_label(y: Tensor) -> Tensor:
        return y >= 0

    @staticmethod
    def strata(y: Tensor) -> np.ndarray:
        return y.numpy()

    def class_names(self, known: Sequence[str]) -> list[str]:
        return list(known[: self.outputs]) or list(map(str, range(self.outputs)))

    def table(self, y: Tensor) -> Tensor:
        return one_hot(y, self.outputs).double()

    def covering(self, y: Tensor) -> Self:
        return replace(self, shape=(int(y.max()) + 1,))

    def _pooled(self, variances: Tensor) -> Tensor:
        return variances.mean().expand_as(variances)  # so that the scores stay comparable

    def score(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs.argmax(-1) == y).double().mean(-1)

    def skill(self, outputs: Tensor, y: Tensor) -> Tensor:
        return _mean_auc(outputs, y)

    def point_scores(self, outputs: Tensor, y: Tensor) -> Scores:
        scores = super().point_scores(outputs, y) | _imbalance_scores(outputs, y)
        return scores | self._rare_scores(outputs, y)

    def _rare_scores(self, outputs: Tensor, y: Tensor) -> Scores:
        """The mean average precision of those classes in ``y`` that were rare in training."""
        rates = self.centre if self.centre.ndim else y.bincount() / len(y)
        rare = ((rates > 0) & (rates < _SCORED_AS_RARE / rates.count_nonzero())).nonzero()[:, 0]
        if not len(rare := rare[torch.isin(rare, y)]):
            return {}
        each = average_precision(_padded(outputs, y)[:, rare], y[:, None] == rare)
        return {"average_precision": float(each.mean())}

    def loss(self, outputs: Tensor, y: Tensor, sharpness: Any = None) -> Tensor:
        if sharpness is not None:
            return cross_entropy(tempered(outputs, gain=sharpness), y, reduction="sum")
        logits = tempered(outputs.float())
        logits = logits / logits.std((-2, -1), keepdim=True).clamp_min(1e-30)
        right, logits = logits[..., torch.arange(len(y)), y], logits.mT.contiguous()
        losses = [((logits * s).logsumexp(-2) - right * s).sum(-1) for s in _SHARPNESSES]
        return torch.stack(losses).amin(0)

    def calibrated_loss(self, outputs: Tensor, y: Tensor) -> float:
        logits = Calibration.fit(outputs, y).logits(outputs)
        return float(cross_entropy(logits, y, reduction="sum"))

    def calibrated(self, held_out: Moments, y: Tensor, left_out: int, tuned: int) -> Self:
        return replace(self, calibration=Calibration.fit(held_out.mean, y))

    def fitted_values(self) -> dict[str, float]:
        return self.calibration._asdict()

    def undiluted(self, scores: Tensor) -> Tensor:
        """The probabilities of examples that lie among labels, from their one-hot regression."""
        return self.calibration.logits(scores).softmax(-1)

    def probabilities(self, moments: Moments) -> Tensor:
        own, dilution = self.undiluted(moments.mean), moments.dilution
        return (
            own if dilution is None else own.lerp(self.centre, _MOST_DILUTION * dilution[:, None])
        )

    def expected(self, moments: Moments) -> Tensor:
        return self.probabilities(moments)

    def widened(self, moments: Moments, doubts: Tensor, is_reached: Tensor) -> Moments:
        if not doubts.any():
            return moments
        top, best = (own := self.undiluted(moments.mean)).max(1, keepdim=True)
        leads, arrears = top - own, self.centre - self.centre[best]
        until_a_tie = (leads / (leads + arrears)).where(arrears > 0, 1).amin(1)
        return replace(moments, dilution=doubts.minimum(until_a_tie).where(is_reached, doubts))

    def log_losses(self, moments: Moments, y: Tensor) -> Tensor:
        return -_at_labels(self.probabilities(moments), y).clamp_min(1e-300).log()

    def scores(self, moments: Moments, y: Tensor) -> Scores:
        probabilities = self.probabilities(moments)
        return probability_scores(probabilities, y) | self._rare_scores(probabilities, y)

    def doubts(self, moments: Moments, y: Tensor) -> Tensor:
        return 1 - _at_labels(self.probabilities(moments), y)

    def _evidence(self, moments: Moments, y: Tensor) -> Tensor:
        """A label's odds over those of its class among all labels, or 0 unless that is rare."""
        own = _at_labels(self.probabilities(moments), y)
        rates = _at_labels(self.centre.expand(len(y), self.outputs), y)
        is_rare = (rates > 0) & (rates < _RARE_BELOW / self.outputs)
        return (own.logit(1e-15) - rates.logit(1e-15)).exp() * is_rare

    def suspicions(self, moments: Moments, y: Tensor) -> Tensor:
        """``doubts``, or for a rare class what they would be if it were as common as any other."""
        if_even = 1 / (1 + self._evidence(moments, y) / max(self.outputs - 1, 1))
        return self.doubts(moments, y).minimum(if_even)

    def disagrees(self, moments: Moments, y: Tensor) -> Tensor:
        is_other = self.probabilities(moments).argmax(1) != y
        return is_other & (self._evidence(moments, y) < _SUSPECT_BELOW)

    def nonconformity(self, moments: Moments, y: Tensor) -> Tensor:
        is_other = self.probabilities(moments).argmax(1) != y
        return self.doubts(moments, y) * is_other  # each set holds the top class

    def sized_on(self, moments: Moments, y: Tensor) -> Self:
        return replace(super().sized_on(moments, y), conformity_strata=y)

    def conformal_sets(self, moments: Moments, level: float) -> Tensor:
        """Far from labels, a set also has the likeliest classes that together hold ``level``."""
        probabilities = self.probabilities(moments)
        limits = thresholds(self.conformity, self.conformity_strata, self.outputs, level)
        ranked, order = probabilities.sort(-1, descending=True)
        likelier = torch.empty_like(ranked).scatter(-1, order, ranked.cumsum(-1) - ranked)
        is_far = 0 if moments.dilution is None else moments.dilution[:, None] > _FAR_ABOVE
        return (1 - probabilities <= limits) | (likelier <= level * is_far)

    def coverage_and_size(self, sets: Tensor, y: Tensor) -> tuple[float, float]:
        return float(_at_labels(sets, y).double().mean()), float(sets.sum(1).double().mean())

    def outputs_in_words(self, mean: Tensor, names: Sequence[str]) -> dict[int, str]:
        top = int(mean.argmax())
        return {top: f"the score of class {self.class_names(names)[top]}"}

    def predicted(self, moments: Moments) -> Tensor:
        return self.probabilities(moments).argmax(1)

    def prediction_columns(self, moments: Moments, names: Sequence[str]) -> Columns:
        probabilities = self.probabilities(moments)
        best = self.predicted(moments)
        each = self._columns(probabilities, best, names, "probability")
        confidence = probabilities.gather(1, best[:, None])[:, 0]
        return {"prediction": each["prediction"], "confidence": confidence} | each

    def _columns(self, values: Tensor, best: Tensor, names: Sequence[str], what: str) -> Columns:
        """The ``best`` class, and then a column of values for each class."""
        classes = np.array(self.class_names(names), object)
        each = {f"{what}_{name}": column for name, column in zip(classes, values.T, strict=True)}
        return {"prediction": classes[best.numpy()], **each}

    def label_columns(self, y: Tensor, names: Sequence[str]) -> Columns:
        classes = np.array([*(names or range(self.outputs)), None], object)
        return {"given": classes[y.clamp_min(-1).numpy()]}

    def conformal_columns(self, sets: Tensor, names: Sequence[str]) -> Columns:
        distinct, which = sets.unique(dim=0, return_inverse=True)
        classes = np.array(self.class_names(names), object)
        lists = [json.dumps(classes[row].tolist(), ensure_ascii=False) for row in distinct.numpy()]
        written = np.array(lists, object)[which.numpy()]
        return {"conformal_set": written, "conformal_size": sets.sum(1)}

    @staticmethod
    def network_labels(y: Tensor, outputs: Tensor, names: Sequence[str]) -> Tensor:
        if len(unknown := y[y >= outputs.shape[1]].tolist()):
            name = dict(enumerate(names)).get(unknown[0], unknown[0])
            raise ValueError(
                f"The labels have the class {name!r}, for which the network has no output. Remove "
                "those labels, or fit again."
            )
        return y.flatten().long()

    def network_moments(self, outputs: Tensor, y: Tensor) -> tuple[Self, Moments]:
        calibration = Calibration.fit(outputs[: len(y)], y, are_rates=False)
        return replace(self, calibration=calibration), Moments(outputs)

    def network_columns(self, outputs: Tensor, names: Sequence[str], loss: str) -> Columns:
        if loss == "cross_entropy":
            return self._columns(outputs.softmax(1), outputs.argmax(1), names, "probability")
        return self._columns(outputs, outputs.argmax(1), names, "output")


def probability_scores(probabilities: Tensor, y: Tensor) -> Scores:
    """Accuracy, log loss, calibration and so on, of probabilities ``(examples, classes)``."""
    truth = _at_labels(probabilities, y)
    more_likely = (probabilities * (probabilities > truth[:, None])).sum(1)
    confidence, accuracy, sizes = reliability(probabilities.amax(1), probabilities.argmax(1) == y)
    return {
        "accuracy": float((probabilities.argmax(1) == y).double().mean()),
        "nll": float(-truth.clamp_min(1e-300).log().mean()),
        "calibration_error": float((confidence - accuracy).abs() @ sizes.double() / len(y)),
        "coverage": float((more_likely < 0.95).double().mean()),
    } | _imbalance_scores(probabilities, y)


def _padded(values: Tensor, y: Tensor) -> Tensor:
    """The columns of the known classes, and one of zeros for each further class in ``y``."""
    return pad(values, (0, max(int(y.max()) + 1 - values.shape[1], 0)))


def _at_labels(values: Tensor, y: Tensor) -> Tensor:
    """Each row's value in the column of its label, and 0 for a class without a column."""
    return _padded(values, y).gather(1, y[:, None])[:, 0]


def _mean_auc(outputs: Tensor, y: Tensor) -> Tensor:
    """The mean AUC of the classes that occur in ``y``, each against the rest."""
    present = y.unique()
    return auc(outputs[..., present], y[:, None] == present).mean(-1)


def _imbalance_scores(probabilities: Tensor, y: Tensor) -> Scores:
    """Macro F1 over the classes that occur or are predicted, and the mean AUC if two occur."""
    probabilities = _padded(probabilities, y)
    predicted, classes = probabilities.argmax(1), probabilities.shape[1]
    hits, both = (
        own.bincount(minlength=classes) for own in (y[predicted == y], torch.cat([predicted, y]))
    )
    scores = {"macro_f1": float((2 * hits.double() / both).nanmean())}
    return scores | ({} if (y == y[0]).all() else {"auc": float(_mean_auc(probabilities, y))})
