# The paper gives the optimiser and the rate. The rest is from the configs in its repository.
title: "GCN under Adam: training loss, test accuracy"
data: [Wiki, Cora, CiteSeer]
columns: [train_loss, test]
options:
  models: gcn
  epochs: 200
  seeds: 3
  training:
    {optimizer: Adam, lr: 0.001, loss: mse, dropout: 0, weight_decay: 0, normalize_features: false}
rows:
  GCN-8: {training: {width: 8}, paper: [[0.1, 0.15], [0, 0.75], [0.017, 0.57]]}
  GCN-32: {training: {width: 32}, paper: [[0.06, 0.08], [0, 0.73], [0, 0.6]]}
  GCN-128: {training: {width: 128}, paper: [[0.07, 0.45], [0.15, 0.13], [0.17, 0.16]]}
  GCN-512: {training: {width: 512}, paper: [[0.01, 0.73], [0, 0.76], [0, 0.625]]}
