"""The random numbers of one wide network: its parameters, their tangents, and its matrices.

Each parameter has a tangent of unit variance, so the outputs' tangents have the NTK as their
covariance. A hidden matrix is never made. At infinite width it acts only through the Gram matrix
of its input, and so does a Fourier transform after random phases, which keeps that matrix exactly
and makes the channels Gaussian (as in Le et al. 2013).
"""

import math
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gnn_limits.models.initialisation import Law


class Draws:
    """Whatever is asked for twice under one key is the same, as shared weights need."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator
        self._kept: dict[Hashable, Any] = {}

    def parameter(self, name: str, law: Law, replicas: int) -> Tensor:
        """A dual tensor with a row for each of the parameter's entries."""
        if name not in self._kept:
            shape = math.prod(law.shape), replicas
            values = law.sample(shape, self._generator)
            if law.is_learnt:
                signs = torch.empty(shape).bernoulli_(generator=self._generator).mul_(2).sub_(1)
                values = forward_ad.make_dual(values, signs)
            self._kept[name] = values
        return self._kept[name]

    def dense(self, key: Hashable, law: Law, hidden: Tensor, outputs: int, replicas: int) -> Tensor:
        """``hidden`` times a matrix, from ``(..., inputs, its replicas)`` to these outputs.

        With ``n`` inputs and weights of variance ``s``, the result has the covariance ``n s K``,
        and its tangent ``n K + n s Θ``. ``K`` and ``Θ`` are the input's means over all channels.
        """
        inputs, count = hidden.shape[-2], outputs * replicas
        value, tangent = forward_ad.unpack_dual(hidden.flatten(-2))
        gain = math.sqrt(inputs * law.variance)
        result, tangents = self._mixed((key, "value"), value, count, gain), []
        if tangent is not None:
            tangents.append(self._mixed((key, "value"), tangent, count, gain))
        if law.is_learnt:
            tangents.append(self._mixed((key, "tangent"), value, count, math.sqrt(inputs)))
        if tangents:
            result = forward_ad.make_dual(result, sum(tangents[1:], tangents[0]))
        return result.unflatten(-1, (outputs, replicas))

    def _mixed(self, key: Hashable, hidden: Tensor, count: int, gain: float) -> Tensor:
        """So many channels, from random orthogonal maps of an even number of them."""
        channels = hidden.shape[-1]
        if key not in self._kept:
            maps = math.ceil(count / channels)
            angles = math.tau * torch.rand(maps, channels // 2, generator=self._generator)
            chosen = torch.randperm(maps * channels, generator=self._generator)[:count]
            self._kept[key] = (1j * angles).exp(), chosen
        phases, chosen = self._kept[key]
        if not hidden.numel():  # a graph without edges has no messages
            return hidden.new_zeros(*hidden.shape[:-1], count)
        pairs = torch.view_as_complex(hidden.contiguous().unflatten(-1, (1, -1, 2)))
        spectrum = torch.view_as_real(torch.fft.fft(pairs * (gain * phases), norm="ortho"))
        return spectrum.flatten(-3).gather(-1, chosen.expand(*hidden.shape[:-1], -1))
