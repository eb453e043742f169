"""Which row of a table is its header, and which column is what. If that is unclear, it asks."""
