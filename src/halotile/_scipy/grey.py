"""The grey morphology of `scipy.ndimage`, for flat structuring elements."""

from typing import Any

import numpy as np

from halotile._scipy.handover import Rare, or_else
from halotile._scipy.temporaries import Temporary
from halotile._scipy.windows import Window, as_input, filtered, library_of, window_of

_or_scipy = or_else("scipy.ndimage._morphology")
_BETWEEN = Temporary()


@_or_scipy
def grey_erosion(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """Erode `input`, as `scipy.ndimage.grey_erosion` does."""
    x, window = _flat(input, size, footprint, structure, mode, origin, axes)
    return _eroded(x, window, cval, output)


@_or_scipy
def grey_dilation(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """Dilate `input`, as `scipy.ndimage.grey_dilation` does."""
    x, window = _flat(input, size, footprint, structure, mode, origin, axes)
    return _dilated(x, window, cval, output)


@_or_scipy
def grey_opening(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """Erode and then dilate, as `scipy.ndimage.grey_opening` does."""
    x, window = _flat(input, size, footprint, structure, mode, origin, axes)
    return _dilated(_eroded(x, window, cval, _between(x)), window, cval, output)


@_or_scipy
def grey_closing(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """Dilate and then erode, as `scipy.ndimage.grey_closing` does."""
    x, window = _flat(input, size, footprint, structure, mode, origin, axes)
    return _eroded(_dilated(x, window, cval, _between(x)), window, cval, output)


@_or_scipy
def white_tophat(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """`input` less its opening, as `scipy.ndimage.white_tophat` does."""
    x, window = _flat(input, size, footprint, structure, mode, origin, axes)
    opened = _dilated(_eroded(x, window, cval, _between(x)), window, cval, output)
    return _difference(x, opened, opened)


@_or_scipy
def black_tophat(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The closing less `input`, as `scipy.ndimage.black_tophat` does."""
    x, window = _flat(input, size, footprint, structure, mode, origin, axes)
    closed = _eroded(_dilated(x, window, cval, _between(x)), window, cval, output)
    return _difference(closed, x, closed)


@_or_scipy
def morphological_gradient(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The dilation less the erosion, as `scipy.ndimage.morphological_gradient` does."""
    x, window = _flat(input, size, footprint, structure, mode, origin, axes)
    dilated = _dilated(x, window, cval, _between(x))
    is_array = isinstance(output, library_of(x).ndarray)  # SciPy ignores a type here
    eroded = _eroded(x, window, cval, output if is_array else None)
    return library_of(x).subtract(dilated, eroded, out=eroded)


def _flat(
    input: Any, size: Any, footprint: Any, structure: Any, mode: Any, origin: Any, axes: Any
) -> tuple[Any, Window]:
    if structure is not None:
        raise Rare("a structure of heights")
    return (x := as_input(input)), window_of(x, size, footprint, mode, origin, axes)


def _between(x: Any) -> Any:
    """The `output` of the first of two passes."""
    return _BETWEEN.empty(x.shape, x.dtype.newbyteorder("=")) if type(x) is np.ndarray else None


def _eroded(x: Any, window: Window, cval: Any, output: Any) -> Any:
    return filtered(x, window, 0, cval, output)


def _dilated(x: Any, window: Window, cval: Any, output: Any) -> Any:
    return filtered(x, window.mirrored(), window.cells - 1, cval, output)


def _difference(a: Any, b: Any, out: Any) -> Any:
    xp = library_of(out)
    return (xp.bitwise_xor if a.dtype == b.dtype == np.bool_ else xp.subtract)(a, b, out=out)
