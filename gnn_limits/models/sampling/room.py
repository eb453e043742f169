"""Whether the networks of a graph fit into memory."""

import math
from dataclasses import dataclass

import torch
from torch_geometric.data import Data

from gnn_limits.engine.budget import MaxMemory
from gnn_limits.models.sampling.plan import Plan
from gnn_limits.runtime import memory


@dataclass(frozen=True)
class Room:
    """A graph's size, and the budget that a user has set."""

    nodes: int
    edges: int
    max_memory: MaxMemory

    def require(self, more: int, held: int = 0) -> None:
        """Refuse more bytes than there are, with the size of a graph that would fit."""
        free = min(memory.available() + held, memory.parse_size(self.max_memory or 2**62))
        if (share := free / (needed := more + held)) < 1:
            nodes, edges = (math.floor(share * count) for count in (self.nodes, self.edges))
            raise MemoryError(
                f"Sampling this model's kernels needs {memory.format_size(needed)}, but "
                f"{memory.format_size(free)} is available. About {nodes:,} nodes with {edges:,} "
                "edges would fit. Take a subgraph or fewer graphs, or a larger tolerance."
            )

    def expected(self, plan: Plan, small: Data) -> int:
        """The bytes of one network on this graph, by its plan on a ``small`` one."""

        def entries(shape: torch.Size) -> int:
            if small.num_nodes in shape:
                return math.prod(self.nodes if size == small.num_nodes else size for size in shape)
            # Self-loops may have been dropped or added.
            is_on_edges = len(shape) > 1 and 0.5 < shape[0] / small.num_edges < 2
            return self.edges * shape[1:].numel() if is_on_edges else shape.numel()

        return plan.peak_bytes(entries)
