# gat-star for node regression, after Section 4.2 of the paper.
seed_everything: 0
data:
  dataset: Chameleon
  normalize_features: true
model:
  architecture:
    class_path: gnn_limits.GATStar
    init_args:
      depth: 2
      adjacency: row
      attention_activation: sigmoid
      first_layer: attention
  parameterization: standard
  width: 8
  heads: 8
  concat: true
  dropout: 0.5
  optimizer: Adam
  lr: 0.01
  weight_decay: 0.0
trainer:
  max_epochs: 300
  check_val_every_n_epoch: 10
out: results/regression/gat-star
