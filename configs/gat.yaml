# gat for node classification, after Section 4.2 of the paper.
seed_everything: 0
data:
  dataset: Cora
  normalize_features: true
model:
  architecture:
    class_path: gnn_limits.GAT
    init_args:
      depth: 2
  parameterization: standard
  width: 8
  heads: 8
  concat: true
  dropout: 0.5
  input_dropout: 0.5
  optimizer: Adam
  lr: 0.005
  weight_decay: 0.0005
trainer:
  max_epochs: 300
  check_val_every_n_epoch: 10
out: results/gat
