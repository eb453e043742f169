"""Layer normalisation."""

from dataclasses import dataclass

from torch import Tensor, nn

from gnn_limits.checks import check_number
from gnn_limits.layers.base import Build, Hidden, Layer, Side, State, as_tensor


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Each node's channels get mean 0 and variance 1, with no learnt scale or shift.

    In the limit both kernels are divided by ``√((K_ii + eps) (K_jj + eps))``.
    """

    eps: float = 1e-12

    def __post_init__(self) -> None:
        check_number("eps", self.eps, positive=True)

    @property
    def keeps_gaussian(self) -> bool:
        return True

    @property
    def reads_variances(self) -> bool:
        return True

    def check_limit(self, gaussian: bool) -> None:
        if not gaussian:
            raise ValueError(
                "LayerNorm has a known limit only where the channels have mean 0. "
                "Put it after a layer with weights, and before the activation."
            )

    def module(self, in_channels: int, width: int, build: Build) -> tuple[nn.Module, int]:
        return _Normalize(in_channels, self.eps, elementwise_affine=False), in_channels

    def limit(self, state: State, rows: Side, cols: Side) -> State:
        assert rows.variance is not None
        assert cols.variance is not None
        down, across = (
            (variance + self.eps).rsqrt() for variance in (rows.variance, cols.variance)
        )
        scale = (down[:, None] if state.nngp.ndim == 2 else down) * across
        return state.map(lambda kernel: kernel * scale)


class _Normalize(nn.LayerNorm):
    def forward(self, hidden: Hidden) -> Tensor:
        return super().forward(as_tensor(hidden))
