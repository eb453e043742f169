"""Layer normalisation."""

from dataclasses import dataclass

from torch import Tensor, nn

from gnn_limits.layers.base import Build, Hidden, Layer, as_tensor
from gnn_limits.layers.signal import NoLimit, Signal
from gnn_limits.primitives.kernel_pair import KernelPair
from gnn_limits.runtime.checks import check_number


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Each node's channels get mean 0 and variance 1, with no learnt scale or shift.

    In the limit ``K`` loses the product of the nodes' means, and both kernels are then divided by
    ``√((K_ii + eps) (K_jj + eps))``. After the last layer with weights it normalises the outputs,
    and its limit then needs many of those.

    Args:
        eps: What is added to each variance.

    Example:
        >>> gl.Architecture([Dense(), LayerNorm(), Dense(2.0)]).kernels(data, [0], diag=True).nngp
        tensor([2.0000], dtype=torch.float64)
    """

    eps: float = 1e-12

    def __post_init__(self) -> None:
        check_number("eps", self.eps, positive=True)

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return _Normalize(in_channels, self.eps, elementwise_affine=False), in_channels

    def lower(self, signal: Signal) -> Signal:
        if not signal.is_hidden or len(signal.groups) > 1:
            raise NoLimit(
                "It has a rule only where the channels are distributed alike. Put it after a "
                "layer with weights, and before any concatenation."
            )
        return signal.centred().pointwise(_UnitVariance(self.eps), mean=None)


@dataclass(frozen=True)
class _UnitVariance:
    """The limit rule of ``LayerNorm``."""

    eps: float
    rectifier = None

    def __call__(self, kernels: KernelPair, row_var: Tensor, col_var: Tensor) -> KernelPair:
        rows, cols = ((variance + self.eps).rsqrt() for variance in (row_var, col_var))
        scale = (rows[:, None] if kernels.nngp.ndim == 2 else rows) * cols
        return kernels.map(lambda kernel: kernel * scale)


class _Normalize(nn.LayerNorm):
    def forward(self, hidden: Hidden) -> Tensor:
        return super().forward(as_tensor(hidden))
