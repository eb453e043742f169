"""The ``gnn-limits`` command: argument parsing and printing only."""
