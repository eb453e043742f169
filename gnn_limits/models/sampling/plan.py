"""A tape, made ready to run on many more channels than its model has.

Each tensor keeps the model's own shape, and gains a last axis of *replicas*. These are further
channels, so an operation that treats channels one by one needs no change. One that sums over the
channels on the way to a dense map sums over the replicas too. After the last wide dense map,
each replica is a copy of the model's own outputs, and any operation is right as it stands.
"""

import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gnn_limits.models.initialisation import NARROW, Law
from gnn_limits.models.refusals import Unsupported, refusing_at
from gnn_limits.models.sampling import products, rules
from gnn_limits.models.sampling.draws import Draws
from gnn_limits.models.sampling.layout import Layout, Site, Weights, replicas_for
from gnn_limits.models.sampling.tape import Step

_WORKSPACE = 3  # further copies of a step's largest tensor, while it is computed


class _Instruction(NamedTuple):
    """``run`` takes the draws, and then the value of each of ``inputs`` at so many replicas."""

    step: Step
    inputs: list[Step]
    replicas: int
    run: Callable[..., Tensor]


@dataclass
class _Use:
    """How a parameter is read: one draw cannot serve as a matrix, a scalar and channels at once."""

    kind: str
    replicas: int = 1


class Plan:
    """The instructions for one wide network.

    Args:
        laws: How each parameter is drawn, by name.
        channels: About how many a hidden layer gets.

    Attributes:
        has_finite_draws: Whether hidden layers share a few random numbers, as attention's logits.
    """

    def __init__(self, tape: list[Step], laws: Mapping[str, Law], channels: int) -> None:
        self._laws, self._channels, self._output = laws, channels, tape[-1]
        self._weights: dict[Step, Weights] = {}
        self._layouts: dict[Step, Layout] = {}
        self._uses: dict[str, _Use] = {}
        self._blocks: list[tuple[Weights, int]] = []
        self._instructions: list[_Instruction] = []
        self.has_finite_draws = False
        for step in tape:
            with refusing_at(step.place):
                if weights := rules.as_weights(step, self._weights, laws):
                    self._weights[step] = weights
        self._hidden = self._before_dense_maps(tape)
        for step in (step for step in tape if step not in self._weights):
            with refusing_at(step.place):
                self._add(step)
        self._draw(self._output, [])
        self._last_reader = {s: each for each in self._instructions for s in each.inputs}
        self._parameters = set(self._weights)
        self._weights.clear()

    @property
    def stays_random(self) -> bool:
        """Whether a network's kernel differs from one draw to the next, however wide it is."""
        return self.has_finite_draws or not self._layouts[self._output].is_centred

    @property
    def output_shape(self) -> tuple[int, int]:
        """The rows and the columns of what ``run`` returns."""
        rows, *others = self._output.shape or [1]
        return rows, math.prod(others) * self._layouts[self._output].replicas

    def peak_bytes(self, entries: Callable[[torch.Size], float] = torch.Size.numel) -> int:
        """The most memory that ``run`` takes, or would if the tensors had so many ``entries``."""

        def size(step: Step) -> float:
            count = step.shape.numel() if step in self._parameters else entries(step.shape)
            return count * self._layouts[step].replicas

        held: float = sum(
            math.prod(self._laws[name].shape) * use.replicas
            for name, use in self._uses.items()
            if use.kind != "matrix"
        )
        peak = 0.0
        for each in self._instructions:
            held += size(each.step)
            peak = max(peak, held + _WORKSPACE * max(map(size, [each.step, *each.inputs])))
            held -= sum(map(size, self._finished_by(each)))
        return int(2 * torch.float32.itemsize * peak)

    @torch.inference_mode(False)
    @torch.no_grad()
    def run(self, draws: Draws) -> tuple[Tensor, Tensor]:
        """The outputs and their tangents, each of ``output_shape``."""
        values: dict[Step, Tensor] = {}
        with forward_ad.dual_level(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`torch.jit.script`")  # which torch itself calls
            for each in self._instructions:
                inputs = (values[step][..., : each.replicas] for step in each.inputs)
                with refusing_at(each.step.place):
                    values[each.step] = each.run(draws, *inputs)
                for step in self._finished_by(each):
                    del values[step]
            out, tangent = forward_ad.unpack_dual(values[self._output].reshape(self.output_shape))
        return out, torch.zeros_like(out) if tangent is None else tangent

    def _finished_by(self, instruction: _Instruction) -> Iterator[Step]:
        return (step for step in set(instruction.inputs) if self._last_reader[step] is instruction)

    def _before_dense_maps(self, tape: list[Step]) -> set[Step]:
        """The steps whose results reach a dense map that has many inputs."""
        hidden = set()
        for step in reversed(tape):
            if step in hidden:
                hidden.update(step.inputs)
            elif (matrix := products.matrix_of(step, self._weights)) and products.is_wide(step):
                hidden.update(each for each in step.inputs if each is not matrix)
        return hidden

    def _add(self, step: Step) -> None:
        matrix = products.matrix_of(step, self._weights)
        inputs = [each for each in step.inputs if each is not matrix]
        for each in inputs:
            self._draw(each, inputs)
        site = Site(step, {each: self._layouts[each] for each in inputs}, step in self._hidden)
        if matrix is None:
            self._add_fixed(site)
            return
        dense = products.DenseMap(site, matrix, self._weights[matrix], self._channels)
        if dense.reads_channels:
            keys = tuple(self._key(block, site.replicas) for block in dense.blocks())
            self._emit(site, dense.layout(keys), partial(dense.sampled, keys))
        else:
            self._draw_as(matrix, dense.layout_of_weights)
            self._add_fixed(replace(site, layouts={s: self._layouts[s] for s in step.inputs}))

    def _add_fixed(self, site: Site) -> None:
        """Add a step that draws nothing itself."""
        step = site.step
        layout, run = (products.product if step.name in products.NAMES else rules.rule_for(step))(
            site
        )
        self._emit(site, layout, lambda _, *values: run(*values))

    def _emit(self, site: Site, layout: Layout, run: Callable[..., Tensor]) -> None:
        is_new_draw = layout.replicas == 1 < site.replicas and layout.is_centred
        self.has_finite_draws |= is_new_draw and site.is_hidden
        self._layouts[site.step] = layout
        inputs = [each for each in site.step.inputs if each in site.layouts]
        self._instructions.append(_Instruction(site.step, inputs, site.replicas, run))

    def _draw(self, step: Step, beside: list[Step]) -> None:
        """If it is a parameter, draw it: in each replica if it runs along channels, else once."""
        if step in self._layouts:
            return
        weights, others = self._weights[step], [self._layouts.get(each) for each in beside]
        axis = next((each.axis for each in others if each and each.axis), None)
        if not (axis and weights.varies_along(axis)):
            axis = -1 if weights.varies_along(-1) and step.shape[-1] >= NARROW else None
        replicas = replicas_for(step.shape[axis], self._channels) if axis else 1
        if not any(w.name == weights.name and s in self._hidden for s, w in self._weights.items()):
            replicas = max([replicas, *(each.replicas for each in others if each)])
        self._draw_as(step, Layout(axis, replicas))

    def _draw_as(self, step: Step, layout: Layout) -> None:
        weights = self._weights[step]
        name, law, replicas = weights.name, weights.law, layout.replicas
        use = self._use(name, "channels" if replicas > 1 else "scalars")
        use.replicas = max(use.replicas, replicas)
        self.has_finite_draws |= bool(replicas == 1 and law.variance and step in self._hidden)
        if step in self._layouts:
            return

        def run(draws: Draws) -> Tensor:
            entries = draws.parameter(name, law, use.replicas)[:, :replicas][weights.entries]
            return entries if weights.gain == 1 else weights.gain * entries

        sources = frozenset([name] if law.variance else [])
        self._layouts[step] = replace(layout, is_centred=not law.mean, sources=sources)
        self._instructions.append(_Instruction(step, [], replicas, run))

    def _use(self, name: str, kind: str) -> _Use:
        if (use := self._uses.setdefault(name, _Use(kind))).kind != kind:
            raise Unsupported(f"It reads {name} in two ways, which cannot share one draw.")
        return use

    def _key(self, block: Weights, replicas: int) -> Hashable:
        """The same number for each use of one hidden matrix, and another for one apart from it."""
        self._use(block.name, "matrix")
        for key, (earlier, its_replicas) in enumerate(self._blocks):
            if earlier.name != block.name:
                continue
            if earlier.entries.equal(block.entries) and its_replicas == replicas:
                return key
            if torch.isin(block.entries, earlier.entries).any():
                raise Unsupported(f"It uses {block.name} again, but transposed or in other parts.")
        self._blocks.append((block, replicas))
        return len(self._blocks) - 1
