"""`convolve`, `correlate`, `fftconvolve` and `oaconvolve` of `scipy.signal`.

All four are one filter, whose algorithm is chosen by cost. The smaller operand is its kernel.
A kernel that is large beside its array takes one whole transform instead.
"""

from typing import Any

import numpy as np

from halotile._core.elements import Array
from halotile._ops.filters import api as filters
from halotile._ops.filters.boundary import MODES
from halotile._ops.filters.problem import MAX_AXES, check_kernel
from halotile._scipy import arguments, transform
from halotile._scipy.handover import Rare, or_else
from halotile._scipy.windows import is_usual

_or_scipy = or_else("scipy.signal._signaltools")
_EXACT = 1 << 40  # up to this, an FFT in float64 errs by far less than a half


@_or_scipy
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    """Convolve two arrays of one rank, as `scipy.signal.convolve` does."""
    return _by_method(*_operands(in1, in2, mode), mode, method)


@_or_scipy
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    """Correlate two arrays of one rank, as `scipy.signal.correlate` does."""
    first, second = _operands(in1, in2, mode)
    return _by_method(first, np.flip(second), mode, method)


@_or_scipy
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    """Convolve two arrays into floats, as `scipy.signal.fftconvolve` does."""
    return _in_floats(*_operands(in1, in2, mode), mode, axes)


@_or_scipy
def oaconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    """Convolve two arrays into floats, as `scipy.signal.oaconvolve` does."""
    return _in_floats(*_operands(in1, in2, mode), mode, axes)


def _operands(in1: Any, in2: Any, mode: Any) -> tuple[Array, Array]:
    first, second = np.asarray(in1), np.asarray(in2)
    if not (isinstance(mode, str) and mode in MODES) or first.ndim != second.ndim:
        raise Rare("an unknown mode, or arrays of different ranks")
    for each in (first, second):
        if not (is_usual(each.dtype) and each.ndim and each.size):
            raise Rare(f"arrays of {each.dtype} with shape {each.shape}")
        if each.dtype.kind == "f" and not np.isfinite(each).all():
            raise Rare("NaN and Inf")
    return first, second


def _by_method(first: Array, second: Array, mode: str, method: Any) -> Array:
    dtype = np.result_type(first, second).newbyteorder("=")
    if method not in ("auto", "direct", "fft") or dtype.kind == "b":
        raise Rare("an unknown method, or two boolean arrays")
    algorithm = "direct" if method == "direct" else "auto"
    if dtype.kind == "f":
        return _convolved(first, second, mode, dtype, algorithm)
    small, large = sorted((first, second), key=np.size)
    bound = float(np.abs(small, dtype=float).sum()) * max(-int(large.min()), int(large.max()))
    if bound > min(np.iinfo(dtype).max, _EXACT):  # whether those wrap depends on SciPy's method
        raise Rare("integers whose sums may overflow")
    return _convolved(first, second, mode, np.dtype(np.int64), algorithm).astype(dtype, copy=False)


def _in_floats(first: Array, second: Array, mode: str, axes: Any) -> Array:
    try:
        listed = arguments.axes_of(axes, first.ndim)
    except (TypeError, ValueError) as error:
        raise Rare(f"these axes ({error})") from None
    shared = [a for a in range(first.ndim) if min(first.shape[a], second.shape[a]) > 1]
    if not shared or not set(shared) <= set(listed):
        raise Rare("plain products, and a batch of kernels")
    is_single = first.dtype.char == second.dtype.char == "f"
    return _convolved(first, second, mode, np.dtype(np.float32 if is_single else float), "auto")


def _convolved(x: Array, kernel: Array, mode: str, dtype: np.dtype[Any], algorithm: str) -> Array:
    if mode == "same":  # the result has the shape of x, and taps further out never meet a cell
        cuts = zip(x.shape, kernel.shape, strict=True)
        kernel = kernel[tuple(slice(max((k + 1) // 2 - n, 0), (k - 1) // 2 + n) for n, k in cuts)]
    elif kernel.size > x.size:
        x, kernel = kernel, x
    if mode == "valid" and any(k > n for n, k in zip(x.shape, kernel.shape, strict=True)):
        raise Rare("mode 'valid' where neither array is the larger along every axis")
    axes = tuple(axis for axis, taps in enumerate(kernel.shape) if taps > 1) or (x.ndim - 1,)
    try:
        check_kernel(kernel.shape)
    except ValueError as error:
        raise Rare(f"kernels past halotile's limits ({error})") from None
    if len(axes) > MAX_AXES:
        raise Rare(f"kernels of more than {MAX_AXES} axes")
    taps = np.flip(kernel).reshape([kernel.shape[axis] for axis in axes])
    options: dict[str, Any] = {"mode": mode, "axes": axes, "dtype": dtype, "algorithm": algorithm}

    def filter_seconds() -> float:
        return filters.describe_correlate(x, taps, **options).schedule.seconds

    if algorithm == "auto" and transform.is_cheaper(x, kernel, mode, filter_seconds):
        return transform.convolved(x, kernel, mode, axes, dtype)
    result: Array = filters.correlate(x, taps, **options)
    return result
