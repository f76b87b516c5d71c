"""`conv2d`, split by batch and by image region. A tile holds every channel."""

from collections.abc import Sequence
from typing import Any

from halotile._core.elements import Array, element_of
from halotile._core.plan import Algorithm, Plan
from halotile._ops.conv import api, pickling
from halotile._ops.conv.algorithms import OPERATION
from halotile._ops.conv.calls import Parts
from halotile._ops.conv.options import Pair, parse
from halotile._ops.conv.problem import problem_of
from halotile._ops.conv.weights import read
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
    weights = read(weight, bias, slope, options.groups, prepared=True)
    y, across, channels = axes = _AXES[options.layout]
    if lazy.ndim >= len(axes):
        require_known(lazy, "x", axes)
    shape = hollow(lazy.shape, lazy.dtype).shape
    whole = problem_of(shape, None, element_of(lazy.dtype), weights.facts, options)
    cuts = [_cuts.untouched(chunks) for chunks in lazy.chunks]
    cuts[y] = _cuts.swept(lazy.chunks[y], whole.y)
    cuts[across] = _cuts.swept(lazy.chunks[across], whole.x)
    cuts[channels] = _cuts.gathered(lazy.chunks[channels], whole.groups * whole.outputs)
    operator = _Layer(
        parts := Parts(weights, options, *choice_of(OPERATION, algorithm, device, lazy))
    )
    numbers = weights.plain, weights.bias, weights.slope
    name = name_for("conv2d", lazy, whole, options, parts.algorithm, parts.device, *numbers)
    return map_tiles(name, operator, lazy, cuts, whole.result_type)


class _Layer:
    """It pads each tile in its own way, with layers that share one set of packed weights."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._layers: dict[tuple[Pair, Pair], api.Conv2d] = {}

    def plan(self, tile: Array, reaches: Sequence[Reach]) -> Plan:
        return api.describe_layer(self._layer(reaches), tile)

    def run(self, tile: Array, reaches: Sequence[Reach]) -> Array:
        result: Array = self._layer(reaches)(tile)
        return result

    def _layer(self, reaches: Sequence[Reach]) -> api.Conv2d:
        options = self._parts.options
        y, x, _ = (reaches[axis] for axis in _AXES[options.layout])
        padding = (y.before, y.after), (x.before, x.after)
        if padding not in self._layers:
            parts = self._parts._replace(options=options._replace(padding=padding))
            self._layers[padding] = api.layer_of(parts)
        return self._layers[padding]

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (pickling.state_of(*self._parts),)

    def __sizeof__(self) -> int:
        """Dask weighs this when it chooses a worker, and counts it towards the memory limit."""
        return self._parts.weights.plain.nbytes


def _restored(state: dict[str, Any]) -> _Layer:
    return _Layer(Parts(*pickling.restore(state)))
