"""Labelled data sets: their examples, their labels, and the role of each example."""
