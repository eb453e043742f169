"""Pairs of nodes as examples: what a graph tells of a pair, and which pairs to learn from."""
