"""Infinitely wide graph neural networks: exact kernels, and the finite networks behind them.

``__init__.pyi`` lists the public names. They load on first use, so that importing the package costs
neither torch, Lightning nor GPyTorch.
"""

import lazy_loader

from gnn_limits.runtime import forks  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
