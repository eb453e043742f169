# The paper's Figure 2 both ways: the 0-1 adjacency at the paper's step, and at a stable one.
data: KarateClub
train_size: 27
feature_scale: 5.831  # √34, which gives the one-hot features variance 1
models: [gcn]
adjacencies: [self_loops, sym]
widths: [64, 256, 1024, 4096]
learning_rates: [0.001, auto]
seeds: 3
steps: 200
out: results/sweep/adjacency
