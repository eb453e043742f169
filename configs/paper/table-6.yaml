title: GAT* kernels with no, one and two nonlinearities
data: [Cora, CiteSeer, Wiki]
options: {preset: paper}
rows:
  GAT*GP, linear: {models: gat-star-gp, activation: identity, paper: [0.79, 0.72, 0.74]}
  GAT*NTK, linear: {models: gat-star-ntk, activation: identity, paper: [0.79, 0.72, 0.74]}
  GAT*GP: {models: gat-star-gp, paper: [0.79, 0.71, 0.78]}
  GAT*NTK: {models: gat-star-ntk, paper: [0.79, 0.71, 0.77]}
  GAT*GP, erf scores: {models: gat-star-gp, attention_activation: erf, paper: [0.79, 0.71, 0.78]}
  GAT*NTK, erf scores: {models: gat-star-ntk, attention_activation: erf, paper: [0.8, 0.71, 0.80]}
