# Lazy training beside feature learning: one GCN on Cora, in three parameterisations.
data: Cora
feature_scale: 8.9  # which gives the features a mean square of 1
models: [gcn]
parameterization: [ntk, standard, mup]
loss: cross_entropy
widths: [32, 128, 512, 2048]
learning_rates: [auto]
seeds: 3
steps: 100
every_n_steps: 50
out: results/sweep/parameterizations
