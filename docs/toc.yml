root: README
subtrees:
  - caption: Start
    entries:
      - file: docs/commands
      - file: docs/concepts
  - caption: Predicting on my data
    entries:
      - file: docs/tutorials/ten-lines
      - file: docs/tutorials/own-graph
      - file: docs/tutorials/linked-tables
      - file: docs/tutorials/links
      - file: docs/tutorials/more-labels
      - file: docs/python
      - file: docs/own-graphs
      - file: docs/linked-tables
      - file: docs/graph-gp
      - file: docs/links
      - file: docs/time
      - file: docs/several-targets
      - file: docs/importances
      - file: docs/decisions
      - file: docs/results
      - file: docs/gp
      - file: docs/default-prior
      - file: docs/second-stage
      - file: docs/real-data
      - file: docs/scale
  - caption: Studying a network
    entries:
      - file: docs/tutorials/lazy
      - file: docs/tutorials/pyg-model
      - file: docs/tutorials/gpytorch
      - file: docs/kernels
      - file: docs/own-models
      - file: docs/whole-graphs
      - file: docs/analysis
      - file: docs/formulas
      - file: docs/training
      - file: docs/ntk-regime
      - file: docs/compare
      - file: docs/paper
  - caption: Changing the code
    entries:
      - file: CONTRIBUTING
      - file: docs/development
      - file: docs/api/index
        entries:
          - file: docs/api/graphs
          - file: docs/api/architectures
          - file: docs/api/layers
          - file: docs/api/gp
          - file: docs/api/training
      - file: docs/speed
      - file: CHANGELOG
