title: The 0-1 adjacency, at the paper's step and at a stable one
sweep: ../sweep/adjacency.yaml
