"""The arguments of SciPy's rank filters and morphology as a problem, and its run on either device.

Whatever is not a plain, valid call raises `Rare`.
"""

import math
import operator
import sys
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, element_of
from halotile._core.machine import this_cpu
from halotile._core.plan import Algorithm
from halotile._ops.binding import Binder, Inputs
from halotile._ops.call import PlannedCall
from halotile._ops.devices import machine_for
from halotile._ops.filters.boundary import Span
from halotile._ops.filters.problem import MAX_AXES
from halotile._ops.rank import call, keys
from halotile._ops.rank.algorithms import OPERATION
from halotile._ops.rank.problem import RankProblem, Statistic, is_within_limits
from halotile._scipy import arguments
from halotile._scipy.dispatch import is_cupy
from halotile._scipy.handover import Rare

_AUTO = Algorithm("auto")
_BINDER = Binder(OPERATION, "input", "footprint")
_EXACT = 1 << 53  # SciPy takes every value through a double
_REFUSALS = (TypeError, ValueError, RuntimeError, OverflowError)


class Window(NamedTuple):
    """Each tuple has a value for each of `axes`, which ascend."""

    axes: tuple[int, ...]
    footprint: Array
    centres: tuple[int, ...]
    boundaries: tuple[str, ...]
    is_box: bool

    @property
    def cells(self) -> int:
        return self.footprint.size if self.is_box else int(np.count_nonzero(self.footprint))

    def part(self, axes: slice) -> "Window":
        """The box along some of its axes."""
        footprint = np.broadcast_to(True, self.footprint.shape[axes])
        return Window(self.axes[axes], footprint, self.centres[axes], self.boundaries[axes], True)

    def mirrored(self) -> "Window":
        centres = (n - 1 - c for n, c in zip(self.footprint.shape, self.centres, strict=True))
        return self._replace(footprint=np.flip(self.footprint), centres=tuple(centres))


def library_of(x: Any) -> Any:
    return np if type(x) is np.ndarray else sys.modules["cupy"]


def as_input(value: Any) -> Any:
    """A NumPy or CuPy array of a type that SciPy takes."""
    x = value if type(value) is np.ndarray or is_cupy(value) else np.asarray(value)
    if not is_usual(x.dtype):
        raise Rare(f"arrays of {x.dtype}")
    if not (x.ndim and x.size):
        raise Rare("arrays with no axis or no cell")
    return x


def is_usual(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or dtype.char in "fd"


def window_of(x: Any, size: Any, footprint: Any, mode: Any, origin: Any, axes: Any) -> Window:
    if (size is None) == (footprint is None):
        raise Rare("calls with both size and footprint, or neither")
    try:
        axes = arguments.axes_of(axes, x.ndim)
        if footprint is None:
            taps = tuple(map(operator.index, arguments.each(size, len(axes))))
        else:
            taps = np.shape(footprint)
        if len(taps) != len(axes) or min(taps) < 1 or not is_within_limits(taps):
            raise ValueError(f"a window of shape {taps}")
        centres = tuple(map(arguments.centre_of, arguments.each(origin, len(axes)), taps))
        boundaries = tuple(map(arguments.boundary_of, arguments.each(mode, len(axes))))
        cells = np.broadcast_to(True, taps) if footprint is None else _on_host(footprint)
    except _REFUSALS as error:
        raise Rare(f"these arguments ({error})") from None
    is_box = footprint is None or bool(cells.all())
    if list(axes) != sorted(axes):
        raise Rare("axes that do not ascend")
    if not is_box and not (isinstance(mode, str) and cells.any()):
        raise Rare("empty footprints, and footprints with a mode for each axis")
    return Window(axes, cells, centres, boundaries, is_box)


def filtered(x: Any, window: Window, rank: int, cval: Any, output: Any) -> Any:
    """The cell at sorted index `rank` of each window, in SciPy's `output`."""
    out = _output_for(output, x)
    fill = _fill(cval, x, out, "constant" in window.boundaries)
    problem = _problem(x, window, rank)
    if len(problem.axes) > MAX_AXES:
        if not (problem.is_extreme and window.is_box):
            raise Rare(f"windows of more than {MAX_AXES} axes, but for the extremes of a box")
        first, rest = window.part(slice(2)), window.part(slice(2, None))
        between = filtered(x, first, rank and first.cells - 1, cval, None)
        return filtered(between, rest, rank and rest.cells - 1, cval, out)
    if type(x) is not np.ndarray:
        target = out if out.dtype == x.dtype else None
        result = _BINDER.run(_on_gpu, ("auto", None, problem, fill), (x, None), target)
    else:
        if x.dtype.kind in "iu" and x.itemsize == 8 and max(-int(x.min()), x.max()) > _EXACT:
            raise Rare("integers beyond 2⁵³")
        is_direct = element_of(out.dtype) == problem.x and arrays.can_fill(out, x)
        result = out if is_direct else arrays.empty(x.shape, problem.x)
        runner = OPERATION.plan(problem, this_cpu(), _AUTO).runner
        if runner(x, keys.fill_key(problem, fill), result):
            raise Rare("NaN")
    if result is not out:
        out[...] = result
    return out


def _on_host(footprint: Any) -> Array:
    return np.asarray(footprint.get() if is_cupy(footprint) else footprint, bool)


def _output_for(output: Any, x: Any) -> Any:
    """Only a type that holds every value of x commutes with choosing one of them."""
    xp = library_of(x)
    if output is None:
        return xp.empty(x.shape, x.dtype.newbyteorder("="))
    out = xp.empty(x.shape, output) if isinstance(output, type | np.dtype) else output
    if not isinstance(out, xp.ndarray) or out.shape != x.shape:
        raise Rare("an output that is neither a type nor an array of the input's shape")
    if xp is np and not (out := np.asarray(out)).flags.writeable:
        raise Rare("a read-only output")
    if not (is_usual(out.dtype) and np.can_cast(x.dtype, out.dtype)):
        raise Rare("an output of a narrower type")
    return out


def _fill(cval: Any, x: Any, out: Any, is_used: bool) -> float:
    try:
        fill = arguments.fill_of(cval)
    except _REFUSALS:
        raise Rare("a cval that is no real number") from None
    if not is_used:
        return 0
    if x.dtype.kind != "f":
        is_held = abs(fill) <= _EXACT and keys.can_hold(element_of(x.dtype), fill)
    else:  # rounding keeps the order, so it may come first unless the result is wider
        with np.errstate(over="ignore"):
            is_held = x.itemsize == out.itemsize or float(x.dtype.type(fill)) == fill
    if not is_held or math.isnan(fill):
        raise Rare("a cval that the input's type cannot hold")
    return fill


def _problem(x: Any, window: Window, rank: int) -> RankProblem:
    taps, last = window.footprint.shape, window.cells - 1
    kept = [n for n, count in enumerate(taps) if count > 1] or [0]
    spans = tuple(
        Span(x.shape[window.axes[n]], taps[n], centre, taps[n] - 1 - centre, window.boundaries[n])
        for n in kept
        for centre in [window.centres[n]]
    )
    statistic: Statistic = "minimum" if rank == 0 else "maximum" if rank == last else "rank"
    pattern = None if window.is_box else window.footprint.tobytes()
    axes = tuple(window.axes[n] for n in kept)
    return RankProblem(x.shape, axes, spans, element_of(x.dtype).native, statistic, rank, pattern)


def _on_gpu(options: tuple[Any, ...], inputs: Inputs, out: Any) -> PlannedCall:
    (_, _, problem, fill), x = options, arrays.as_operand(inputs[0], "input")
    plan = OPERATION.plan(problem, machine_for(None, x, out), _AUTO)
    return call.planned_as(plan, x, fill, out)
