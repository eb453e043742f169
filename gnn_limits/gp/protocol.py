"""What scikit-learn asks of a classifier or a regressor, for a GP that may be either."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from gnn_limits.gp.estimator_base import Estimator
from gnn_limits.gp.input import Input
from gnn_limits.likelihoods import Classes, Flag
from gnn_limits.likelihoods.prediction import Prediction
from gnn_limits.reader.objects.labels import MANY_CLASSES, names_columns


class Supervised(Estimator):
    """A GP that learns from labels. Without a ``task``, only a fit tells which kind it is."""

    task: str | None
    _input: Input

    @abstractmethod
    def predict(self, examples: Any = None, /, *, variance: bool = True) -> Prediction:
        """The prediction for each of the examples."""

    @property
    def _task(self) -> str | None:
        return self._model.dataset.likelihood.task if self._model else self.task

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if (task := self.task or self._task) == Classes.task:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        elif task:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.multi_output = True
        return tags

    @property
    def _class_values(self) -> np.ndarray:
        model = self._fitted
        if not (count := len(model.dataset.class_names)):
            raise AttributeError("A regression has no classes_.")
        return np.array(model.schema.class_values[:count] or range(count))

    @property
    def classes_(self) -> np.ndarray:
        """The classes as they were given, sorted as scikit-learn's metrics expect."""
        return np.sort(self._class_values)

    @property
    def n_features_in_(self) -> int:
        """The number of columns of the table that ``fit`` was given."""
        if not (self._fitted and self._input.width):
            raise AttributeError(
                "It was not fitted to a table's rows, so it has no n_features_in_."
            )
        return self._input.width

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of those columns, if it was a DataFrame."""
        if not (self._fitted and self._input.columns):
            raise AttributeError("It was not fitted to a frame, so it has no feature_names_in_.")
        return np.array(self._input.columns, object)

    @available_if(lambda gp: gp.__sklearn_tags__().estimator_type != "regressor")
    def predict_proba(self, examples: Any) -> np.ndarray:
        """The probabilities of ``predict(examples)``, with a column for each of ``classes_``."""
        probabilities = self.predict(examples, variance=False).probabilities
        assert probabilities is not None
        return probabilities.numpy()[:, self._class_values.argsort()]

    def score(self, examples: Any, y: Any) -> float:
        """The accuracy or the R² of ``predict(examples)``, on those that have a label in ``y``.

        Several targets get their mean R² or, if all are 0 or 1, their mean average precision.
        """
        schema = self._fitted.schema
        if schema.may_be_ordered and len(schema.classes) > MANY_CLASSES and not self.task:
            raise ValueError(  # or some folds would give an accuracy, and others R²
                f"The {len(schema.classes)} whole numbers of {schema.target} may be classes or "
                "amounts, which have different scores. Give the GP a task, or name a scoring."
            )
        if isinstance(examples, pd.DataFrame) and names_columns(y, examples):
            y = examples[y]
        prediction = self.predict(examples, variance=False)
        labels, likelihood = prediction.naming.numbered(y), prediction.likelihood
        if len(labels) != len(prediction):
            raise ValueError(f"y has {len(labels):,} labels for {len(prediction):,} examples.")
        is_scored = likelihood.has_label(labels) & ~prediction.is_gap
        if prediction.probabilities is not None:
            predicted = likelihood.predicted(prediction.moments)
            return float((predicted == labels)[is_scored].double().mean())
        labels = labels[is_scored].double().reshape(-1, *likelihood.shape)
        if likelihood.metric == Flag.metric:
            return float(likelihood.score(prediction.mean[is_scored], labels))
        return likelihood.point_scores(prediction.moments.mean[is_scored], labels)["r2"]
