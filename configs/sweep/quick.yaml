# A first sweep, which takes seconds: a GCN on the karate club.
data: KarateClub
models: [gcn]
widths: [256, 2048, 16384]
seeds: 3
steps: 40
out: results/sweep/quick
