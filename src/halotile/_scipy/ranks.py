"""The rank filters of `scipy.ndimage`."""

import numbers
import operator
from typing import Any

from halotile._scipy.handover import Rare, or_else
from halotile._scipy.windows import Window, as_input, filtered, window_of

_or_scipy = or_else("scipy.ndimage._filters")


@_or_scipy
def minimum_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The least value of each window, as `scipy.ndimage.minimum_filter` gives it."""
    window = window_of(x := as_input(input), size, footprint, mode, origin, axes)
    return filtered(x, window, 0, cval, output)


@_or_scipy
def maximum_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The greatest value of each window, as `scipy.ndimage.maximum_filter` gives it."""
    window = window_of(x := as_input(input), size, footprint, mode, origin, axes)
    return filtered(x, window, window.cells - 1, cval, output)


@_or_scipy
def minimum_filter1d(
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    """The least value along one axis, as `scipy.ndimage.minimum_filter1d` gives it."""
    window = window_of(x := as_input(input), [size], None, [mode], [origin], [axis])
    return filtered(x, window, 0, cval, output)


@_or_scipy
def maximum_filter1d(
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    """The greatest value along one axis, as `scipy.ndimage.maximum_filter1d` gives it."""
    window = window_of(x := as_input(input), [size], None, [mode], [origin], [axis])
    return filtered(x, window, window.cells - 1, cval, output)


@_or_scipy
def median_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The median of each window, as `scipy.ndimage.median_filter` gives it."""
    window = window_of(x := as_input(input), size, footprint, mode, origin, axes)
    return _ranked(x, window, window.cells // 2, output, mode, cval, origin)


@_or_scipy
def rank_filter(
    input: Any,
    rank: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """One of each window's sorted values, as `scipy.ndimage.rank_filter` gives it."""
    rank = operator.index(rank)
    window = window_of(x := as_input(input), size, footprint, mode, origin, axes)
    return _ranked(x, window, rank + window.cells * (rank < 0), output, mode, cval, origin)


@_or_scipy
def percentile_filter(
    input: Any,
    percentile: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """A percentile of each window, as `scipy.ndimage.percentile_filter` gives it."""
    window = window_of(x := as_input(input), size, footprint, mode, origin, axes)
    if not (isinstance(percentile, numbers.Real) and -100 <= float(percentile) <= 100):
        raise Rare("a percentile that is no number from -100 to 100")
    share: Any = percentile + 100.0 if percentile < 0 else percentile
    rank = window.cells - 1 if share == 100 else int(float(window.cells) * share / 100.0)
    return _ranked(x, window, rank, output, mode, cval, origin)


def _ranked(
    x: Any, window: Window, rank: int, output: Any, mode: Any, cval: Any, origin: Any
) -> Any:
    if not (0 <= rank < window.cells and isinstance(mode, str)):
        raise Rare("a rank outside the window, or a mode for each axis")
    # In one dimension SciPy has another algorithm, which reads such windows in its own way.
    is_plain = window.is_box and window.cells <= x.size and isinstance(origin, numbers.Integral)
    if x.ndim == 1 and not is_plain:
        raise Rare("1-D arrays under a window that has holes or is longer than they are")
    return filtered(x, window, rank, cval, output)
