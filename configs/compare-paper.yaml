# The kernel rows of the paper's Tables 2 and 3.
data: [Cora, CiteSeer, PubMed, Wiki, Chameleon, Squirrel]
models: kernels
preset: paper
out: results/paper
