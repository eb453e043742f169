"""``gnn-limits sweep``: networks trained at many widths, and the verdict on their regime."""
