"""The rank filters, tile by tile."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from halotile._core import arrays
from halotile._core.elements import Array, element_of
from halotile._core.plan import Algorithm, Plan
from halotile._ops.binding import Binder, Inputs
from halotile._ops.call import PlannedCall
from halotile._ops.conv.problem import Axis
from halotile._ops.devices import machine_for
from halotile._ops.filters.problem import filtered_axes
from halotile._ops.rank import call
from halotile._ops.rank.algorithms import OPERATION
from halotile._ops.rank.call import Options
from halotile._ops.rank.problem import RankProblem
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


def median_filter(
    x: Any,
    size: int | Sequence[int] | None = None,
    *,
    footprint: Any = None,
    boundary: str = "reflect",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
) -> Lazy:
    """The lazy form of `halotile.median_filter`. It has the chunks of `x`."""
    options = Options(algorithm, device, "median", size, boundary, cval, axes, nan_policy)
    return _filtered(x, footprint, options)


def minimum_filter(
    x: Any,
    size: int | Sequence[int] | None = None,
    *,
    footprint: Any = None,
    boundary: str = "reflect",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
) -> Lazy:
    """The lazy form of `halotile.minimum_filter`. It has the chunks of `x`."""
    options = Options(algorithm, device, "minimum", size, boundary, cval, axes, nan_policy)
    return _filtered(x, footprint, options)


def maximum_filter(
    x: Any,
    size: int | Sequence[int] | None = None,
    *,
    footprint: Any = None,
    boundary: str = "reflect",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
) -> Lazy:
    """The lazy form of `halotile.maximum_filter`. It has the chunks of `x`."""
    options = Options(algorithm, device, "maximum", size, boundary, cval, axes, nan_policy)
    return _filtered(x, footprint, options)


@dataclass(frozen=True)
class _RankFilter:
    """Filters the whole of a haloed tile, and drops the outputs that lie in its halo."""

    whole: RankProblem
    cval: float
    algorithm: Algorithm
    device: str | None
    binder: Binder = field(default_factory=lambda: Binder(OPERATION, "x", "footprint"))

    def plan(self, tile: Array, reaches: Sequence[Reach]) -> Plan:
        return self._planned((), (tile, None), None).plan

    def run(self, tile: Array, reaches: Sequence[Reach]) -> Array:
        options = self.algorithm, self.device
        result: Array = self.binder.run(self._planned, options, (tile, None), None)
        kept = [slice(None)] * tile.ndim
        for axis, span in self.whole.span_of.items():
            reach = reaches[axis]
            kept[axis] = slice(
                span.before - reach.before, tile.shape[axis] - span.after + reach.after
            )
        return result[tuple(kept)]

    def _planned(self, options: tuple[Any, ...], inputs: Inputs, out: None) -> PlannedCall:
        tile = arrays.as_operand(inputs[0], "x")
        spans = tuple(span._replace(size=tile.shape[a]) for a, span in self.whole.span_of.items())
        problem = self.whole._replace(shape=tile.shape, spans=spans)
        plan = OPERATION.plan(problem, machine_for(self.device, tile), self.algorithm)
        return call.planned_as(plan, tile, self.cval, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _RankFilter, (self.whole, self.cval, self.algorithm, self.device)


def _filtered(x: Any, footprint: Any, options: Options) -> Lazy:
    lazy = as_lazy(x, "x")
    require_in_memory(footprint=footprint)
    require_known(lazy, "x", filtered_axes(options.axes, lazy.ndim))
    algorithm, device = choice_of(OPERATION, options.algorithm, options.device, lazy)
    whole = arrays.as_array(hollow(lazy.shape, lazy.dtype), "x")
    window = None if footprint is None else call.as_footprint(footprint)
    problem, cval = call.problem_for(whole.shape, element_of(whole.dtype), window, options)
    cuts = [_cuts.untouched(chunks) for chunks in lazy.chunks]
    for axis, span in problem.span_of.items():
        along = Axis(span.size, span.taps, before=span.before, after=span.after)
        cuts[axis] = _cuts.swept(lazy.chunks[axis], along, span)
    name = name_for(f"{options.statistic}_filter", lazy, problem, algorithm, device, cval)
    return map_tiles(name, _RankFilter(problem, cval, algorithm, device), lazy, cuts, problem.x)
