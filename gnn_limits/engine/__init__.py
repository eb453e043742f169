"""Which blocks of which layers a request needs, and how to compute them within a memory budget."""
