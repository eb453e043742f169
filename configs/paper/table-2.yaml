# Each cell is one run of `gnn-limits compare`, with `options` and the row's own.
# `paper` holds the published figures in the order of `data`. A null leaves the cell out.
title: Classification
data: [Cora, CiteSeer, PubMed, Wiki]
options: {preset: paper}
rows:
  FCN: {models: fcn, paper: [0.61, 0.59, 0.73, 0.72]}
  GCN: {models: gcn, paper: [0.81, 0.71, 0.79, 0.66]}
  Skip-GNN: {models: skip-gnn, paper: [0.81, 0.71, 0.79, 0.75]}
  Skip-GNN, two layers: {models: skip-gnn, depth: 2, paper: [0.81, 0.71, 0.79, null]}
  GAT: {models: gat, training: {output_heads: 1}, paper: [0.82, 0.71, 0.77, 0.66]}
  GAT*: {models: gat-star, paper: [0.82, 0.70, 0.77, 0.65]}
  NNGP: {models: nngp, paper: [0.60, 0.62, 0.73, 0.81]}
  NTK: {models: ntk, paper: [0.58, 0.62, 0.72, 0.81]}
  GNNGP: {models: gnngp, paper: [0.83, 0.71, 0.80, 0.78]}
  GNTK: {models: gntk, paper: [0.83, 0.72, 0.79, 0.79]}
  SGNNGP: {models: sgnngp, paper: [0.83, 0.71, 0.80, 0.78]}
  SGNTK: {models: sgntk, paper: [0.80, 0.72, 0.79, 0.78]}
  GAT*GP: {models: gat-star-gp, paper: [0.79, 0.71, 0.73, 0.78]}
  GAT*NTK: {models: gat-star-ntk, paper: [0.79, 0.71, 0.73, 0.77]}
  GAT*GP, a tenth of the edges:
    {models: gat-star-gp, sparsify: 0.1, unit_weights: true, paper: [null, null, 0.73, null]}
  GAT*NTK, a tenth of the edges:
    {models: gat-star-ntk, sparsify: 0.1, unit_weights: true, paper: [null, null, 0.73, null]}
