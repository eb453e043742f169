"""The two forms of a set of graphs: a column of SMILES, and tables with a column of graphs."""
