"""How the prior and its hyperparameters are chosen from the labels."""
