"""From the columns of a table to features and edges."""
