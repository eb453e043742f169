"""Time ``LinkGP`` on a large graph: a fit, and the ten likeliest edges of 10,000 nodes.

    python scripts/benchmark_links.py [--nodes 1000000] [--only WORD]

Each graph has five edges a node, most of them within communities of 50. A tenth is hidden, and the
table gives the share of the asked nodes' hidden edges that their lists hold. Each case runs in a
process of its own, so that its peak memory is its own.
"""

import argparse

import numpy as np
import torch
from measuring import isolated, timed
from torch_geometric.data import Data

import gnn_limits as gl
from gnn_limits.cli.output import print_table

ASKED, COUNT, COMMUNITY = 10_000, 10, 50
CASES = {"even degrees": (False, 0), "hubs": (True, 0), "hubs and 32 features": (True, 32)}


def edges_of(nodes: int, has_hubs: bool, random: np.random.Generator) -> np.ndarray:
    """Distinct edges. With hubs, the ends of those between communities follow Zipf's law."""
    sources, far = random.integers(nodes, size=5 * nodes), random.random(5 * nodes)
    anywhere = random.permutation(nodes)[(nodes * far ** (3 if has_hubs else 1)).astype(int)]
    near = sources - sources % COMMUNITY + random.integers(COMMUNITY, size=len(sources))
    ends = np.sort([sources, np.where(random.random(len(sources)) < 0.7, near, anywhere)], 0)
    keys = np.unique((ends[0] * nodes + ends[1])[ends[0] < ends[1]])
    return np.stack(np.divmod(random.permutation(keys), nodes))


def run(nodes: int, has_hubs: bool, width: int) -> list[str]:
    random = np.random.default_rng(0)
    hidden, known = np.split(edges := edges_of(nodes, has_hubs, random), [edges.shape[1] // 10], 1)
    data = Data(edge_index=torch.from_numpy(np.hstack([known, known[::-1]])), num_nodes=nodes)
    if width:
        centres = torch.randn(nodes // COMMUNITY, width).repeat_interleave(COMMUNITY, 0)
        data.x = centres + 2 * torch.randn(nodes, width)
    fitting, gp = timed(gl.LinkGP().fit, data)
    asked = random.choice(nodes, ASKED, replace=False)
    listing, (pairs, chances) = timed(gp.top, COUNT, asked)

    wanted = (both := np.hstack([hidden, hidden[::-1]]))[:, np.isin(both[0], asked)]
    found = np.isin(*(own[0] * nodes + own[1] for own in (wanted, pairs.numpy())))
    sizes = np.bincount(known.ravel()).max(), found.sum(), chances.sum()
    return [
        f"{fitting:.0f}",
        f"{listing:.0f}",
        *(f"{n:,.0f}" for n in sizes),
        f"{found.mean():.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=10**6, help=f"a multiple of {COMMUNITY}")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    options = parser.parse_args()

    rows = []
    for name in (name for name in CASES if options.only in name):
        figures, gigabytes = isolated(run, options.nodes, *CASES[name])
        rows.append([name, *figures, f"{gigabytes:.1f}"])
    header = ["graph", "fit s", "top s", "largest degree", "found", "promised", "share", "GB"]
    print_table(f"{options.nodes:,} nodes, {torch.get_num_threads()} threads", header, rows)


if __name__ == "__main__":
    main()
