"""Users' own graphs, from the files and the objects that they have."""
