# The paper gives the optimiser and the rate. The rest is from the configs in its repository.
title: "GCN under gradient descent: training loss, test accuracy"
data: [Wiki, Cora, CiteSeer]
columns: [train_loss, test]
options:
  models: gcn
  epochs: 200
  seeds: 3
  training:
    {optimizer: SGD, lr: 0.001, loss: mse, dropout: 0, weight_decay: 0, normalize_features: false}
rows:
  GCN-8: {training: {width: 8}, paper: [[0.09, 0.025], [0.14, 0.22], [0.17, 0.16]]}
  GCN-32: {training: {width: 32}, paper: [[0.07, 0.32], [0.14, 0.25], [0.18, 0.2]]}
  GCN-128: {training: {width: 128}, paper: [[0.07, 0.45], [0.15, 0.13], [0.17, 0.16]]}
  GCN-512: {training: {width: 512}, paper: [[0.08, 0.49], [0.16, 0.1], [0.17, 0.16]]}
