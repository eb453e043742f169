"""Whether the verdicts hold for other seeds: four cases, three sets of seeds each."""

import gnn_limits as gl
from gnn_limits.cli.output import print_table

_SEEDS = range(3), range(3, 6), range(6, 9)
_NARROW, _WIDE = (16, 32, 64, 128), (256, 1024, 4096, 16384)
_CASES = {  # the graph, the depth, the widths and the parameterisation
    "wide GCN": ("KarateClub", 2, _WIDE, "ntk"),
    "narrow GCN": ("Cora", 2, _NARROW, "ntk"),
    "GCN of depth 1": ("Cora", 1, _NARROW, "ntk"),
    "wide GCN under muP": ("Cora", 2, _WIDE[:3], "mup"),
}


def main() -> None:
    for name, (graph, depth, widths, parameterization) in _CASES.items():
        rows = []
        for seeds in _SEEDS:
            result = gl.sweep(
                gl.GCN(depth),
                graph,
                widths,
                parameterization=parameterization,
                seeds=seeds,
                steps=60,
                every_n_steps=60,
            )
            drift = result.runs.groupby("width")["ntk_drift"].mean().iloc[-1]
            rows.append([f"{list(seeds)}", result.verdicts["verdict"][0], f"{drift:.1%}"])
        print_table(f"{graph}, {name}", ["seeds", "verdict", "NTK drift when widest"], rows, 2)


if __name__ == "__main__":
    main()
