"""The default prior: a sum of shallow limits, whose weights are learnt from held-out labels."""
