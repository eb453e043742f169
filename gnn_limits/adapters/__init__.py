"""The limits as kernels for GPyTorch and scikit-learn."""
