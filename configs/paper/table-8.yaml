# The paper names its last row GNN. It stands among the kernels, so it is read as the GNTK.
title: Regression without biases
data: [Chameleon, Squirrel, Crocodile]
options: {preset: paper, bias_var: 0}
rows:
  FCN: {models: fcn, training: {bias: false}, paper: [0.54, 0.38, 0.75]}
  GCN: {models: gcn, training: {bias: false}, paper: [-0.13, -1.51, 0.17]}
  NNGP, sigmoid: {models: nngp, activation: sigmoid, paper: [0.46, 0.40, 0.75]}
  NTK, sigmoid: {models: ntk, activation: sigmoid, paper: [0.46, 0.40, 0.75]}
  NNGP, ReLU: {models: nngp, paper: [-1.59, -7.917, 0.726]}
  NTK, ReLU: {models: ntk, paper: [-1.481, -7.314, 0.725]}
  GNNGP: {models: gnngp, paper: [0.175, -0.817, 0.299]}
  GNTK: {models: gntk, paper: [0.202, -0.757, 0.34]}
