root: README
subtrees:
  - caption: Tutorials
    entries:
      - file: docs/tutorials/own-graph
      - file: docs/tutorials/linked-tables
      - file: docs/tutorials/links
      - file: docs/tutorials/lazy
      - file: docs/tutorials/pyg-model
      - file: docs/tutorials/more-labels
      - file: docs/tutorials/gpytorch
  - caption: Predicting
    entries:
      - file: docs/own-graphs
      - file: docs/linked-tables
      - file: docs/time
      - file: docs/several-targets
      - file: docs/gp
      - file: docs/default-prior
      - file: docs/second-stage
      - file: docs/real-data
      - file: docs/decisions
      - file: docs/graph-gp
      - file: docs/links
      - file: docs/scale
  - caption: Networks and their limits
    entries:
      - file: docs/kernels
      - file: docs/own-models
      - file: docs/analysis
      - file: docs/whole-graphs
      - file: docs/formulas
      - file: docs/training
      - file: docs/ntk-regime
      - file: docs/compare
  - caption: Measurements
    entries:
      - file: docs/results
      - file: docs/paper
      - file: docs/speed
  - caption: Reference
    entries:
      - file: docs/api/index
        entries:
          - file: docs/api/graphs
          - file: docs/api/architectures
          - file: docs/api/layers
          - file: docs/api/gp
          - file: docs/api/training
      - file: CHANGELOG
      - file: CONTRIBUTING
      - file: docs/development
