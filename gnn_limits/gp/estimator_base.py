"""What every GP estimator is: settings, and perhaps the model that was fitted under them."""

import inspect
import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch_geometric.data import Data

from gnn_limits.gp import model_file
from gnn_limits.gp.fitted_model import FittedModel
from gnn_limits.gp.settings import Prior, Settings
from gnn_limits.models.architecture import Architecture

_ARGUMENTS = {field.name for field in fields(Settings)}
_ESTIMATORS = {"node": "NodeGP", "graph": "GraphGP", "pair": "LinkGP"}


class Estimator:
    """The base of ``NodeGP``, ``GraphGP`` and ``LinkGP``."""

    _unit: ClassVar[str]

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._model: FittedModel | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, which no fit changes. ``sklearn.clone`` reads them."""
        classes = (cls for cls in type(self).__mro__ if issubclass(cls, Estimator))
        taken = {name for cls in classes for name in inspect.signature(cls.__init__).parameters}
        return {name: value for name, value in vars(self._settings).items() if name in taken}

    def __getattr__(self, name: str) -> Any:
        """An argument, as it was given."""
        if name not in _ARGUMENTS:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._settings, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Setting an argument checks it, and takes effect at the next ``fit``."""
        if name in _ARGUMENTS:
            name, value = "_settings", replace(self._settings, **{name: value})
        super().__setattr__(name, value)

    @property
    def _fitted(self) -> FittedModel:
        if self._model is None:
            raise ValueError(f"This {type(self).__name__} is not fitted. Call fit(data) first.")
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
