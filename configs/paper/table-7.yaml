# A row without `paper` is a control, which the paper does not have.
title: Sparsified graphs
data: [Cora, CiteSeer, PubMed, Wiki, Chameleon, Squirrel, Crocodile]
options: {preset: paper}
rows:
  GNNGP: {models: gnngp, paper: [0.83, 0.71, 0.80, 0.78, 0.64, 0.48, 0.78]}
  GNTK: {models: gntk, paper: [0.83, 0.72, 0.79, 0.79, 0.68, 0.51, 0.79]}
  GNNGP, half:
    models: gnngp
    <<: &half {sparsify: 0.5, unit_weights: true}
    paper: [0.77, 0.66, 0.75, 0.70, 0.52, 0.4, 0.45]
  GNNGP, half, uniform: {models: gnngp, <<: *half, sparsifier: uniform}
  GNTK, half: {models: gntk, <<: *half, paper: [0.76, 0.67, 0.75, 0.71, 0.52, 0.46, 0.15]}
  GNTK, half, uniform: {models: gntk, <<: *half, sparsifier: uniform}
  GNNGP, a tenth:
    models: gnngp
    <<: &tenth {sparsify: 0.1, unit_weights: true}
    paper: [0.77, 0.69, 0.77, 0.40, 0.45, 0.28, 0.42]
  GNNGP, a tenth, uniform: {models: gnngp, <<: *tenth, sparsifier: uniform}
  GNTK, a tenth: {models: gntk, <<: *tenth, paper: [0.78, 0.69, 0.77, 0.40, 0.45, 0.27, 0.38]}
  GNTK, a tenth, uniform: {models: gntk, <<: *tenth, sparsifier: uniform}
