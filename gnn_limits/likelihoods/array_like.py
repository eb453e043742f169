"""Letting an object stand in for an array, as scikit-learn expects of what ``predict`` returns."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class ArrayLike(NDArrayOperatorsMixin):
    """Operators and NumPy's functions act on the array that a subclass's ``__array__`` gives."""

    __pandas_priority__ = 5000  # so that pandas leaves its operators to this too

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_as_arrays(inputs), **options)

    def __array_function__(self, function: Callable, types: Any, inputs: Any, options: Any) -> Any:
        return function(*_as_arrays(inputs), **{k: _as_arrays(v) for k, v in options.items()})

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    @property
    def shape(self) -> tuple[int, ...]:
        return np.asarray(self).shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.asarray(self).dtype

    def reshape(self, *shape: Any) -> np.ndarray:
        return np.asarray(self).reshape(*shape)

    def ravel(self) -> np.ndarray:
        return np.asarray(self).ravel()


def _as_arrays(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_as_arrays, value))
    return np.asarray(value) if isinstance(value, ArrayLike) else value
