"""Gaussian processes: the estimators, how they fit, and what a fitted model can be asked."""
