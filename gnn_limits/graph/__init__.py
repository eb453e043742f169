"""From a PyG ``Data`` to checked operators, and the data sets."""
