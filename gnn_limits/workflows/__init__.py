"""Experiments on whole data sets, with their tables and plots."""
