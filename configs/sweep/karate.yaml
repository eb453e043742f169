# The paper's Figure 1: all five networks on the karate club.
data: KarateClub
train_size: 27
feature_scale: 5.831  # √34, which gives the one-hot features variance 1
models: [fcn, gcn, skip-gnn, gat, gat-star]
widths: [64, 256, 1024]
attention_widths: [32, 64, 128]  # with as many heads
learning_rates: [auto]
seeds: 3
steps: 200
every_n_steps: 40
out: results/sweep/karate
