"""Lightning callbacks that tell whether a network trains in the NTK regime."""

from gnn_limits.training.callbacks import NTKDrift, WeightDrift, WidthLogger

__all__ = ["NTKDrift", "WeightDrift", "WidthLogger"]
