"""`conv2d` and `conv3d`, split by batch and by image region. A tile holds every channel."""

from collections.abc import Sequence
from typing import Any

from halotile._core.elements import Array, element_of
from halotile._core.plan import Algorithm, Plan
from halotile._ops.conv import api, pickling
from halotile._ops.conv.algorithms import OPERATIONS
from halotile._ops.conv.calls import Parts
from halotile._ops.conv.options import Kind, Options, Pair, parse
from halotile._ops.conv.shapes import problem_of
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
    given = stride, padding, dilation, groups, layout, activation
    return _layer(Kind(2), x, weight, bias, given, algorithm, device)


def conv3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCDHW",
    activation: Any = None,
    algorithm: str | Algorithm = "auto",
    device: Any = None,
) -> Lazy:
    """The lazy form of `halotile.conv3d`, for volumes larger than memory."""
    given = stride, padding, dilation, groups, layout, activation
    return _layer(Kind(3), x, weight, bias, given, algorithm, device)


def _layer(
    kind: Kind, x: Any, weight: Any, bias: Any, given: tuple[Any, ...], algorithm: Any, device: Any
) -> Lazy:
    lazy = as_lazy(x, "x")
    options, slope = parse(kind, *given)
    require_in_memory(weight=weight, bias=bias, slope=slope)
    weights = read(weight, bias, slope, options, prepared=True)
    spatial, channels = _axes(options)
    if lazy.ndim > kind.rank:
        require_known(lazy, "x", (*spatial, channels))
    shape = hollow(lazy.shape, lazy.dtype).shape
    whole = problem_of(shape, None, element_of(lazy.dtype), weights.facts, options)
    cuts = [_cuts.untouched(chunks) for chunks in lazy.chunks]
    for place, axis in zip(spatial, whole.axes, strict=True):
        cuts[place] = _cuts.swept(lazy.chunks[place], axis)
    cuts[channels] = _cuts.gathered(lazy.chunks[channels], whole.groups * whole.out_channels)
    parts = Parts(weights, options, *choice_of(OPERATIONS[kind], algorithm, device))
    name = name_for(kind.function_name, lazy, whole, *parts[1:], *weights.arrays)
    return map_tiles(name, _Layer(parts), lazy, cuts, whole.result_type)


def _axes(options: Options) -> tuple[range, int]:
    """The spatial axes and that of the channels, counted from the end."""
    rank = options.kind.rank
    return (range(-rank - 1, -1), -1) if options.channels_last else (range(-rank, 0), -rank - 1)


class _Layer:
    """It pads each tile in its own way, with layers that share one set of packed weights."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._layers: dict[tuple[Pair, ...], api.Layer] = {}

    def plan(self, tile: Array, reaches: Sequence[Reach]) -> Plan:
        return api.describe_layer(self._layer(reaches), tile)

    def run(self, tile: Array, reaches: Sequence[Reach]) -> Array:
        result: Array = self._layer(reaches)(tile)
        return result

    def _layer(self, reaches: Sequence[Reach]) -> api.Layer:
        options = self._parts.options
        padding = tuple((reaches[a].before, reaches[a].after) for a in _axes(options)[0])
        if padding not in self._layers:
            parts = self._parts._replace(options=options._replace(padding=padding))
            self._layers[padding] = api.layer_of(parts)
        return self._layers[padding]

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (pickling.state_of(self._parts), self._parts.options.kind)

    def __sizeof__(self) -> int:
        """Dask weighs this when it chooses a worker, and counts it towards the memory limit."""
        return self._parts.weights.plain.nbytes


def _restored(state: dict[str, Any], kind: Kind) -> _Layer:
    return _Layer(pickling.restore(state, kind))
