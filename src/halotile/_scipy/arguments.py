"""The arguments of `scipy.ndimage`, with its error types and the messages that programs match."""

import math
import operator
import warnings
from typing import Any

import numpy as np

from halotile._core.elements import Array

_BOUNDARIES = {
    **{name: name for name in ("constant", "reflect", "mirror", "nearest", "wrap")},
    "grid-constant": "constant",
    "grid-mirror": "reflect",
    "grid-wrap": "wrap",
}


def boundary_of(mode: Any) -> str:
    if not isinstance(mode, str) or mode not in _BOUNDARIES:
        raise RuntimeError(
            f"boundary mode not supported: {mode!r} is none of {', '.join(_BOUNDARIES)}"
        )
    return _BOUNDARIES[mode]


def fill_of(cval: Any) -> float:
    return math.ldexp(cval, 0)  # as C takes a double: unlike float(), it refuses a string


def each(value: Any, count: int) -> list[Any]:
    """One value for all the axes, or a sequence with one for each."""
    if value is None or isinstance(value, int | float | str) or not np.iterable(value):
        return [value] * count
    if len(values := list(value)) != count:
        raise RuntimeError(
            f"sequence argument must have length equal to input rank: {count}, not {len(values)}"
        )
    return values


def axes_of(axes: Any, ndim: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(ndim))
    if not (np.isscalar(axes) or np.iterable(axes)):
        raise ValueError(f"axes must be an integer, iterable of integers, or None, not {axes!r}")
    listed: Any = [axes] if np.isscalar(axes) else axes
    found = []
    for axis in map(operator.index, listed):
        if not -ndim <= axis < ndim:
            raise ValueError(f"specified axis: {axis} is out of range for {ndim} dimensions")
        found.append(axis % ndim)
    if len(set(found)) < len(found):
        raise ValueError(f"axes must be unique, not {axes!r}")
    return tuple(found)


def centre_of(origin: Any, taps: int, flipped: bool = False) -> int:
    """The tap that lies over the output's own cell, once a convolution's kernel is `flipped`."""
    centre = taps // 2 + operator.index(origin)
    if not 0 <= centre < taps:
        raise ValueError(
            f"Invalid origin; origin must satisfy {-(taps // 2)} <= origin <= {(taps - 1) // 2} "
            f"for {taps} weights, and {origin} is an invalid origin"
        )
    return taps - 1 - centre if flipped else centre


def output_for(output: Any, x: Array, is_complex: bool = False) -> Array:
    """The array to fill, from an array, a type or None."""
    if output is None:
        dtype = x.dtype if x.dtype.isnative else x.dtype.newbyteorder()
        return np.empty(x.shape, np.promote_types(dtype, np.complex64) if is_complex else dtype)
    if isinstance(output, type | np.dtype):
        if is_complex and np.dtype(output).kind != "c":
            warnings.warn("promoting specified output dtype to complex", stacklevel=5)
            output = np.promote_types(output, np.complex64)
        return np.empty(x.shape, output)
    array = np.empty(x.shape, output) if isinstance(output, str) else np.asarray(output)
    if array.shape != x.shape:
        raise RuntimeError(f"output shape not correct: it is {array.shape}, and not {x.shape}")
    if is_complex and array.dtype.kind != "c":
        raise RuntimeError(f"output must have complex dtype, not {array.dtype}")
    if isinstance(output, str) and not np.issubdtype(array.dtype, np.number):
        raise RuntimeError(f"output must have numeric dtype, not {array.dtype}")
    if not array.flags.writeable:
        raise ValueError("output array is read-only")
    return array
