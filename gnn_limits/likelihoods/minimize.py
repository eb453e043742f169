"""SciPy's L-BFGS-B for objectives that run in torch."""

import functools
from typing import Any

import scipy.optimize
from threadpoolctl import ThreadpoolController


@functools.cache
def _scipys_blas() -> ThreadpoolController:
    return ThreadpoolController().select(prefix="libscipy_openblas")


def minimize(*args: Any, **kwargs: Any) -> scipy.optimize.OptimizeResult:
    """L-BFGS-B on one BLAS thread. More would spin on the cores that torch needs."""
    with _scipys_blas().limit(limits=1):
        return scipy.optimize.minimize(*args, method="L-BFGS-B", **kwargs)
