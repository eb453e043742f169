# skip-gnn for node regression, after Section 4.2 of the paper.
seed_everything: 0
data:
  dataset: Chameleon
  normalize_features: true
model:
  architecture:
    class_path: gnn_limits.SkipGNN
    init_args:
      depth: 3
  parameterization: standard
  width: 32
  dropout: 0.5
  batch_norm: true
  optimizer: Adam
  lr: 0.1
  weight_decay: 0.0
trainer:
  max_epochs: 300
  check_val_every_n_epoch: 10
out: results/regression/skip-gnn
