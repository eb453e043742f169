"""Finite networks: training them, measuring them, and what their limit predicts."""
