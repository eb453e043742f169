"""Architectures: their finite networks and their limits, from recipes or from PyG models."""
