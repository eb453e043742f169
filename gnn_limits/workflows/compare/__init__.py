"""``gnn-limits compare``: models scored side by side, and the report on them."""
