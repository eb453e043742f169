"""From a user's PyG model to the architecture that has its kernels."""
