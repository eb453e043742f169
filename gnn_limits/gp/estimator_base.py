"""What every GP estimator is: settings, and perhaps the model that was fitted under them."""

import html
import inspect
import os
from abc import ABC, abstractmethod
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch_geometric.data import Data

from gnn_limits.gp import model_file
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.settings import Prior, Settings
from gnn_limits.models.architecture import Architecture
from gnn_limits.runtime.checks import check_choice

_ARGUMENTS = {field.name for field in fields(Settings)}
_OF_A_RECIPE = "architecture__"
_ESTIMATORS = {"node": "NodeGP", "graph": "GraphGP", "pair": "LinkGP"}


class Estimator(BaseEstimator, ABC):
    """The base of ``NodeGP``, ``GraphGP`` and ``LinkGP``."""

    _unit: ClassVar[str]

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._model: FittedModel | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, which no fit changes. ``sklearn.clone`` reads them."""
        arguments = vars(self) | vars(self._settings)
        return {name: arguments[name] for name in inspect.signature(type(self)).parameters}

    def set_params(self, **arguments: Any) -> Self:
        """Change some arguments for the next ``fit``. ``architecture__depth`` is a recipe's."""
        recipe = {
            name.removeprefix(_OF_A_RECIPE): arguments.pop(name)
            for name in list(arguments)
            if name.startswith(_OF_A_RECIPE)
        }
        for name in arguments:
            check_choice("parameter", name, tuple(self.get_params()))
        settings = {name: arguments.pop(name) for name in _ARGUMENTS & set(arguments)}
        if recipe:
            architecture: Any = settings.get("architecture", self._settings.architecture)
            if not is_dataclass(type(architecture)):
                raise ValueError(f"{_OF_A_RECIPE}{min(recipe)} needs a recipe such as GCN().")
            settings["architecture"] = replace(architecture, **recipe)
        self._settings = replace(self._settings, **settings)
        for name, value in arguments.items():
            setattr(self, name, value)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def __getattr__(self, name: str) -> Any:
        """An argument, as it was given. Any other name fails again, with its own message."""
        return getattr(self._settings, name) if name in _ARGUMENTS else self.__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Setting an argument checks it, and takes effect at the next ``fit``."""
        if name in _ARGUMENTS:
            name, value = "_settings", replace(self._settings, **{name: value})
        super().__setattr__(name, value)

    @property
    def _fitted(self) -> FittedModel:
        if self._model is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit(data) first.")
        return self._model

    @property
    def _prior(self) -> Prior:
        return self._model.prior if self._model else self._settings.prior

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, the fitted values, the training labels and the graph with its ids."""
        model_file.save(self._fitted, Path(path))

    @classmethod
    def _opened(
        cls,
        path: str | os.PathLike[str],
        fitted_on: Data | None,
        architecture: Architecture | None,
        max_memory: float | str | None,
        device: torch.device | str,
    ) -> FittedModel:
        """The model in a file, if it is one of this estimator's."""
        model = model_file.load(Path(path), lambda: fitted_on, architecture, max_memory, device)
        if (unit := model.schema.unit) != cls._unit:
            name = _ESTIMATORS.get(unit, f"{unit.title()}GP")
            raise ValueError(f"{path} is a model of {unit}s. Open it with {name}.load.")
        return model

    @classmethod
    def _holding(cls, model: FittedModel) -> Self:
        loaded = cls()  # type: ignore[call-arg]
        loaded._settings, loaded._model = model.settings, model
        return loaded

    @property
    def architecture(self) -> Any:
        """The prior's architecture: the given one, or after ``fit`` the learnt or chosen one."""
        return self._prior.architecture

    @property
    def kind(self) -> str:
        """Whether the prior is the ``"nngp"`` or the ``"ntk"``, as given or as chosen."""
        return self._prior.kind

    @property
    def fitted_values(self) -> dict[str, Any]:
        """The variances, and ``scale``, ``noise`` and ``jitter`` in the targets' squared units.

        Also ``unit_diagonal``, ``log_marginal_likelihood``, and what calibrates it: for classes
        ``temperature``, ``exponent`` and ``rate_power``, and else ``tail_degrees`` and
        ``tail_scale``. A value is a list where layers or targets differ. A sum adds ``weights``,
        and has those and its variances by the name of the summand. An approximation adds
        ``inducing``, and its ``kernel_error`` and ``missed_variance`` on exact sampled entries.
        The iterative solver adds its ``residual``, and a ``second_stage`` its share.
        """
        return self._fitted.fitted_values

    @property
    def summary(self) -> str:
        """The prior in words. For the default prior, that is the shares of what it draws on."""
        return self._fitted.summary

    @abstractmethod
    def _facts(self) -> dict[str, str]:
        """What it was fitted to, in a few words under each heading."""

    def _repr_html_(self) -> str:
        facts = self._facts() | {"Prior": self.summary} if self._model else {"Fitted": "not yet"}
        row = '<tr><th style="text-align: left">{}</th><td style="text-align: left">{}</td></tr>'
        rows = "".join(row.format(name, html.escape(words)) for name, words in facts.items())
        return f"<p><code>{html.escape(repr(self))}</code></p><table>{rows}</table>"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
