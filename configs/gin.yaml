# GIN for whole graphs.
seed_everything: 0
data:
  dataset: MUTAG
  batch_size: 64
model:
  architecture:
    class_path: gnn_limits.GIN
    init_args:
      depth: 4
  pooling: sum
  parameterization: standard
  width: 32
  batch_norm: true
trainer:
  max_epochs: 50
  check_val_every_n_epoch: 10
out: results/gin
