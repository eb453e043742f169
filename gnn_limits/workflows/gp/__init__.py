"""``gnn-limits gp``: scoring a fitted GP beside baselines, and the files about it."""
