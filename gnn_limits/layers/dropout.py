"""Dropout for the finite networks."""

from dataclasses import replace

import torch
from torch import nn

from gnn_limits.graph.features import Features
from gnn_limits.layers.base import Hidden
from gnn_limits.primitives.sparse import Sparse


class Dropout(nn.Dropout):
    """``nn.Dropout`` that keeps sparse features sparse.

    Its mask comes from uniform draws, which a CPU makes several times faster than Bernoulli ones.
    """

    def forward(self, hidden: Hidden) -> Hidden:  # type: ignore[override]
        if not self.training or not self.p:
            return hidden
        if not isinstance(hidden, Features):
            return hidden * torch.rand_like(hidden).ge_(self.p).div_(1 - self.p)
        if not isinstance(hidden.x, Sparse):
            return replace(hidden, x=self(hidden.x))
        kept = hidden.x.csr.copy()
        kept.data = self(torch.from_numpy(kept.data)).numpy()
        kept.eliminate_zeros()
        return replace(hidden, x=Sparse(kept))
