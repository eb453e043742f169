"""What any part needs of the machine: memory, progress, files, forks and the cluster."""
