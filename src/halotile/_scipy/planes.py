"""`convolve2d` and `correlate2d` of `scipy.signal`."""

import functools
from typing import Any

import numpy as np

from halotile._core.elements import Array
from halotile._ops.filters.boundary import MODES, Span, padded_window, span_for
from halotile._ops.filters.problem import check_kernel
from halotile._scipy import engine

_BOUNDARIES = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "wrap"),
    **dict.fromkeys(("symm", "symmetric"), "reflect"),
}


def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    """Convolve two 2-D arrays, as `scipy.signal.convolve2d` does."""
    x, kernel, _ = _operands(in1, in2, mode, "convolve2d")
    return _correlated(x, kernel[::-1, ::-1], mode, boundary, fillvalue, flipped=True)


def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    """Correlate two 2-D arrays, as `scipy.signal.correlate2d` does."""
    x, kernel, swapped = _operands(in1, in2, mode, "correlate2d")
    kernel = kernel.conj() if kernel.dtype.kind == "c" else kernel
    out = _correlated(x, kernel, mode, boundary, fillvalue, flipped=False)
    return out[::-1, ::-1] if swapped else out


def _operands(in1: Any, in2: Any, mode: str, name: str) -> tuple[Array, Array, bool]:
    """The image, the kernel, and whether they changed places, as they may in mode "valid"."""
    first, second = np.asarray(in1), np.asarray(in2)
    if first.ndim != 2 or second.ndim != 2:
        raise ValueError(
            f"{name} inputs must both be 2-D arrays, not {first.shape} and {second.shape}"
        )
    if mode not in MODES:
        raise ValueError(f"Acceptable mode flags are 'valid', 'same', or 'full', not {mode!r}")
    margins = [a - b for a, b in zip(first.shape, second.shape, strict=True)]
    if mode != "valid" or min(margins) >= 0:
        return first, second, False
    if max(margins) > 0:
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension, "
            f"but the shapes are {first.shape} and {second.shape}"
        )
    return second, first, True


def _correlated(
    x: Array, kernel: Array, mode: str, boundary: str, fillvalue: Any, flipped: bool
) -> Array:
    if boundary not in _BOUNDARIES:
        raise ValueError(
            f"Acceptable boundary flags are {', '.join(map(repr, _BOUNDARIES))}, not {boundary!r}"
        )
    dtype = np.promote_types(x.dtype, kernel.dtype)
    if dtype.kind not in "iufc" or dtype == np.float16:
        raise ValueError(f"convolve2d not available for this type: {dtype}")
    rule = _BOUNDARIES[boundary]
    fill = _fill(fillvalue if rule == "constant" else 0, dtype)
    spans = tuple(
        span_for(size, taps, mode, rule, (taps - 1 + flipped) // 2)
        for size, taps in zip(x.shape, kernel.shape, strict=True)
    )
    shape = [span.outputs for span in spans]
    if not kernel.size:
        return np.zeros(shape, dtype)
    check_kernel(kernel.shape)
    if dtype.char in "gG":
        return _in_long_double(x, kernel, spans, fill)
    out, real = np.empty(shape, dtype), functools.partial(_real, spans=spans)
    if dtype.kind == "c":
        engine.by_components(real, x.astype(dtype, copy=False), kernel, out, fill)
    else:
        real(x.astype(dtype) if x.dtype.char == "e" else x, kernel, out, fill)
    return out


def _real(x: Array, kernel: Array, out: Array, fill: Any, spans: tuple[Span, ...]) -> None:
    """Integers are summed as int64, which wraps as every narrower type does."""
    sums = np.float64 if out.dtype.kind == "f" else np.int64
    engine.filter_densely(x, out, kernel.astype(sums), spans, sums(fill).item(), skip_zeros=False)


def _in_long_double(x: Array, kernel: Array, spans: tuple[Span, ...], fill: Any) -> Array:
    """No vector unit has this type, so NumPy adds the taps."""
    whole = (slice(None), slice(None))
    padded = padded_window(x, dict(enumerate(spans)), whole, fill, lambda a: a.astype(fill.dtype))
    rows, columns = (span.outputs for span in spans)
    out = np.zeros((rows, columns), fill.dtype)
    for (row, column), weight in np.ndenumerate(kernel):
        out += weight * padded[row : row + rows, column : column + columns]
    return out


def _fill(value: Any, dtype: np.dtype[Any]) -> Any:
    try:
        if dtype.kind != "c" and np.iscomplexobj(value):
            raise TypeError("it is complex")
        fill = np.asarray(value, dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(
            f"could not cast `fillvalue` directly to the output type, {dtype}: {error}"
        ) from None
    if fill.size != 1:
        rule = "must be scalar or an array with one element" if fill.size else None
        raise ValueError(f"`fillvalue` {rule or 'cannot be an empty array'}.")
    return fill.flat[0]
