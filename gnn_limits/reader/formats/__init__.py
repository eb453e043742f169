"""From the bytes of a file to a table, a matrix or a NetworkX graph."""
