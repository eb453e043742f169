"""A second GP on top of the default prior, which reads its predictions around each node."""
