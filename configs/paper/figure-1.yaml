title: Five networks on the karate club, at growing widths
sweep: ../sweep/karate.yaml
