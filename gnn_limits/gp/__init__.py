"""Inference with the kernels."""
