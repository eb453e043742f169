title: Regression
data: [Chameleon, Squirrel, Crocodile]
options: {preset: paper}
rows:
  FCN: {models: fcn, paper: [0.52, 0.39, 0.75]}
  GCN: {models: gcn, paper: [0.48, 0.35, 0.64]}
  Skip-GNN: {models: skip-gnn, paper: [0.38, 0.31, 0.58]}
  GAT: {models: gat, paper: [0.43, 0.30, 0.66]}
  GAT, one output head: {models: gat, training: {output_heads: 1}, paper: [0.43, 0.30, 0.66]}
  GAT*: {models: gat-star, paper: [0.54, 0.30, 0.65]}
  NNGP: {models: nngp, paper: [0.63, 0.45, 0.79]}
  NTK: {models: ntk, paper: [0.67, 0.48, 0.80]}
  GNNGP: {models: gnngp, paper: [0.64, 0.48, 0.78]}
  GNTK: {models: gntk, paper: [0.68, 0.51, 0.79]}
  SGNNGP: {models: sgnngp, paper: [0.59, 0.43, 0.64]}
  SGNTK: {models: sgntk, paper: [0.57, 0.46, 0.55]}
  GAT*GP: {models: gat-star-gp, paper: [-12.14, -8.6, 16.94]}
  GAT*NTK: {models: gat-star-ntk, paper: [-8.75, -8.2, -17.69]}
  GAT*GP, a tenth of the edges:
    {models: gat-star-gp, sparsify: 0.1, unit_weights: true, paper: [null, -8.6, 16.94]}
  GAT*NTK, a tenth of the edges:
    {models: gat-star-ntk, sparsify: 0.1, unit_weights: true, paper: [null, -8.2, -17.69]}
