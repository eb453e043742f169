"""What the columns, ids and classes of a table mean, and how a later table is matched to them."""
