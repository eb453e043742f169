"""From a network's layers to any block of its kernels, within a memory budget.

``limit.LimitKernel`` is the way in, and ``docs/development.md`` follows a request from there. The
engine knows the steps in ``steps.py``, and no layer.
"""
