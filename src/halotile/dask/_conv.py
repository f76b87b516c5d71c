"""`conv2d`, split by batch and by image region. A tile holds every channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from halotile._core import arrays
from halotile._core.elements import Array, element_of
from halotile._core.plan import Algorithm, Plan
from halotile._ops.conv import pickling
from halotile._ops.conv.algorithms import OPERATION
from halotile._ops.conv.options import Options, parse
from halotile._ops.conv.problem import problem_of
from halotile._ops.conv.weights import Weights
from halotile._ops.devices import machine_for, require
from halotile.dask import _cuts
from halotile.dask._cuts import Reach
from halotile.dask._operands import (
    Lazy,
    as_lazy,
    choice_of,
    hollow,
    name_for,
    require_in_memory,
    require_known,
)
from halotile.dask._tiles import map_tiles

_AXES = {"NCHW": (-2, -1, -3), "NHWC": (-3, -2, -1)}  # of the rows, the columns and the channels


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCHW",
    activation: Any = None,
    algorithm: str | Algorithm = "auto",
    device: Any = None,
) -> Lazy:
    """The lazy form of `halotile.conv2d`. The result's channels are in one chunk.

    The weights are copied now. Each worker receives them once, and packs them once.
    """
    lazy = as_lazy(x, "x")
    options, slope = parse(stride, padding, dilation, groups, layout, activation)
    require_in_memory(weight=weight, bias=bias, slope=slope)
    weights = Weights(weight, bias, slope, options.groups, prepared=True)
    y, across, channels = axes = _AXES[options.layout]
    if lazy.ndim >= len(axes):
        require_known(lazy, "x", axes)
    shape = hollow(lazy.shape, lazy.dtype).shape
    whole = problem_of(shape, None, element_of(lazy.dtype), weights.facts, options)
    cuts = [_cuts.untouched(chunks) for chunks in lazy.chunks]
    cuts[y] = _cuts.swept(lazy.chunks[y], whole.y)
    cuts[across] = _cuts.swept(lazy.chunks[across], whole.x)
    cuts[channels] = _cuts.gathered(lazy.chunks[channels], whole.groups * whole.outputs)
    operator = _Layer(weights, options, *choice_of(OPERATION, algorithm, device))
    numbers = weights.plain, weights.bias, weights.slope
    name = name_for("conv2d", lazy, whole, options, operator.algorithm, operator.device, *numbers)
    return map_tiles(name, operator, lazy, cuts, whole.result_type)


@dataclass(frozen=True)
class _Layer:
    """Unlike a `Conv2d`, it pads each tile in its own way, with one set of packed weights."""

    weights: Weights
    options: Options
    algorithm: Algorithm
    device: str | None

    def plan(self, tile: Array, reaches: Sequence[Reach]) -> Plan:
        y, x, _ = (reaches[axis] for axis in _AXES[self.options.layout])
        options = self.options._replace(padding=((y.before, y.after), (x.before, x.after)))
        form = tile.shape, tile.strides, element_of(tile.dtype)
        problem = problem_of(*form, self.weights.facts, options)
        return OPERATION.plan(problem, machine_for(self.device), self.algorithm)

    def run(self, tile: Array, reaches: Sequence[Reach]) -> Array:
        batch = tile if tile.ndim == 4 else tile[None]
        plan = self.plan(batch, reaches)
        require(plan.machine)
        result = arrays.empty(plan.problem.result_shape, plan.problem.result_type)
        plan.runner(batch, self.weights, result, None)
        return result if tile.ndim == 4 else result[0]

    def __reduce__(self) -> tuple[Any, ...]:
        state = pickling.state_of(self.weights, self.options, self.algorithm, self.device)
        return _restored, (state,)

    def __sizeof__(self) -> int:
        """Dask weighs this when it chooses a worker, and counts it towards the memory limit."""
        return self.weights.plain.nbytes


def _restored(state: dict[str, Any]) -> _Layer:
    return _Layer(*pickling.restore(state))
