"""The four filters, tile by tile."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from halotile._core import arrays
from halotile._core.elements import Array
from halotile._core.plan import Algorithm, Plan
from halotile._ops import operands
from halotile._ops.binding import Binder, Inputs
from halotile._ops.call import PlannedCall
from halotile._ops.conv.problem import Axis
from halotile._ops.devices import machine_for
from halotile._ops.filters import call
from halotile._ops.filters.algorithms import OPERATION
from halotile._ops.filters.call import FilterCall, Options
from halotile._ops.filters.problem import Problem, filtered_axes, on_gpu, refuse_huge
from halotile._ops.filters.weights import Weights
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


def correlate(
    x: Any,
    kernel: Any,
    *,
    mode: str = "same",
    boundary: str = "constant",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    dtype: Any = None,
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
) -> Lazy:
    """The lazy form of `halotile.correlate`. Under mode "same", it has the chunks of `x`."""
    options = Options(mode, boundary, cval, axes, nan_policy, dtype, algorithm, device, None)
    return _with_kernel("correlate", x, kernel, options, flip=False)


def convolve(
    x: Any,
    kernel: Any,
    *,
    mode: str = "same",
    boundary: str = "constant",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    dtype: Any = None,
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
) -> Lazy:
    """The lazy form of `halotile.convolve`. Under mode "same", it has the chunks of `x`."""
    options = Options(mode, boundary, cval, axes, nan_policy, dtype, algorithm, device, None)
    return _with_kernel("convolve", x, kernel, options, flip=True)


def box_blur(
    x: Any,
    size: int | Sequence[int],
    *,
    boundary: str = "reflect",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    dtype: Any = None,
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
) -> Lazy:
    """The lazy form of `halotile.box_blur`. It has the chunks of `x`."""
    options = Options("same", boundary, cval, axes, nan_policy, dtype, algorithm, device, None)
    return _filtered("box_blur", x, options, lambda a, o: call.with_box(a, size, o))


def gaussian_blur(
    x: Any,
    sigma: float | Sequence[float],
    *,
    truncate: float = 4.0,
    boundary: str = "reflect",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    dtype: Any = None,
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
) -> Lazy:
    """The lazy form of `halotile.gaussian_blur`. It has the chunks of `x`."""
    options = Options("same", boundary, cval, axes, nan_policy, dtype, algorithm, device, None)
    return _filtered(
        "gaussian_blur", x, options, lambda a, o: call.with_gaussian(a, sigma, o, truncate)
    )


@dataclass(frozen=True)
class _Filter:
    whole: Problem
    weights: Weights
    algorithm: Algorithm
    device: str | None
    binder: Binder = field(default_factory=lambda: Binder(OPERATION, "x", "kernel"))

    def plan(self, tile: Array, reaches: Sequence[Reach]) -> Plan:
        return self._planned(self._options(reaches), (tile, None), None).plan

    def run(self, tile: Array, reaches: Sequence[Reach]) -> Array:
        result: Array = self.binder.run(self._planned, self._options(reaches), (tile, None), None)
        return result

    def _options(self, reaches: Sequence[Reach]) -> tuple[Any, ...]:
        ghosts = tuple((reaches[axis].before, reaches[axis].after) for axis in self.whole.axes)
        return self.algorithm, self.device, ghosts

    def _planned(self, options: tuple[Any, ...], inputs: Inputs, out: None) -> PlannedCall:
        tile, ghosts = arrays.as_operand(inputs[0], "x"), options[-1]
        spans = tuple(
            span._replace(size=tile.shape[axis], before=before, after=after)
            for (axis, span), (before, after) in zip(
                self.whole.span_of.items(), ghosts, strict=True
            )
        )
        problem = self.whole._replace(shape=tile.shape, spans=spans)
        plan = OPERATION.plan(problem, machine_for(self.device, tile), self.algorithm)
        return FilterCall(plan, tile, self.weights).planned()

    def __reduce__(self) -> tuple[Any, ...]:
        bare = copy.copy(self.weights)
        bare.packed = {}
        return _Filter, (self.whole, bare, self.algorithm, self.device)


def _with_kernel(label: str, x: Any, kernel: Any, options: Options, flip: bool) -> Lazy:
    require_in_memory(kernel=kernel)
    refuse_huge(kernel)
    kernel = operands.on_host(kernel, "kernel")
    return _filtered(
        label, x, options, lambda a, o: call.with_kernel(a, kernel, o, flip), by_taps=True
    )


def _filtered(
    label: str,
    x: Any,
    options: Options,
    prepare: Callable[[Array, Options], FilterCall],
    by_taps: bool = False,  # whether the kernel was given whole, and factors only come close to it
) -> Lazy:
    lazy = as_lazy(x, "x")
    require_known(lazy, "x", filtered_axes(options.axes, lazy.ndim))
    algorithm, device = choice_of(OPERATION, options.algorithm, options.device, lazy)
    # The algorithm and the device need suit only the tiles, and not the whole array.
    anywhere = options._replace(algorithm="auto", device=None)
    whole = prepare(hollow(lazy.shape, lazy.dtype), anywhere)
    problem, weights = whole.plan.problem, whole.weights
    if by_taps and machine_for(device).kind != "cpu":
        problem = on_gpu(problem)
    cuts = [_cuts.untouched(chunks) for chunks in lazy.chunks]
    for axis, span in problem.span_of.items():
        window = Axis(span.size, span.taps, before=span.before, after=span.after)
        cuts[axis] = _cuts.swept(lazy.chunks[axis], window, span)
    operator = _Filter(problem, weights, algorithm, device)
    taps = (weights.dense,) if by_taps else weights.factors
    name = name_for(label, lazy, problem, algorithm, device, weights.cval, *taps)
    return map_tiles(name, operator, lazy, cuts, problem.out)
