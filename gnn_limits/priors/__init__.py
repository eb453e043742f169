"""The networks that the default prior may add up."""
