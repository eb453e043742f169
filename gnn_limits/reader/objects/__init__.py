"""What an estimator's ``fit`` and ``predict`` take: frames, arrays, SMILES and NetworkX graphs."""
