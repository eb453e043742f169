"""What ``gnn-limits links`` does."""
