"""`correlate` and `convolve` of `scipy.ndimage`."""

from typing import Any

import numpy as np

from halotile._core.elements import Array
from halotile._ops.filters.boundary import Span
from halotile._ops.filters.problem import check_kernel
from halotile._scipy import engine
from halotile._scipy.arguments import axes_of, boundary_of, centre_of, each, fill_of, output_for
from halotile._scipy.dispatch import also_on_gpu


@also_on_gpu
def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """Correlate `input` with `weights`, as `scipy.ndimage.correlate` does."""
    return _filtered(input, weights, output, mode, cval, origin, axes, flip=False)


@also_on_gpu
def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """Convolve `input` with `weights`, as `scipy.ndimage.convolve` does."""
    return _filtered(input, weights, output, mode, cval, origin, axes, flip=True)


def _filtered(
    input: Any, weights: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Any, flip: bool
) -> Array:
    x, kernel = np.asarray(input), np.asarray(weights)
    is_complex = x.dtype.kind == "c" or kernel.dtype.kind == "c"
    axes = axes_of(axes, x.ndim)
    if kernel.ndim != len(axes) or not kernel.size:
        rank = kernel.ndim if kernel.size else sum(taps > 0 for taps in kernel.shape)
        raise RuntimeError(f"weights.ndim ({rank}) must match len(axes) ({len(axes)})")
    check_kernel(kernel.shape)
    origins = each(origin, len(axes))
    if len(axes) < x.ndim:  # whatever the order of `axes`, SciPy keeps that of the kernel's
        kernel = np.expand_dims(kernel, [axis for axis in range(x.ndim) if axis not in axes])
        origins = [origins[axes.index(axis)] if axis in axes else 0 for axis in range(x.ndim)]
    if not isinstance(mode, str) and np.iterable(mode):
        raise RuntimeError("A sequence of modes is not supported")
    boundary, spans = boundary_of(mode), []
    for size, taps, shift in zip(x.shape, kernel.shape, origins, strict=True):
        centre = centre_of(shift, taps, flip)
        spans.append(Span(size, taps, centre, taps - 1 - centre, boundary))
    out = output_for(output, x, is_complex)

    def real(x: Array, kernel: Array, out: Array, cval: float) -> None:
        taps = np.asarray(kernel, float).ravel()[:: -1 if flip else 1]
        if spans:
            engine.filter_densely(x, out, taps, tuple(spans), cval, skip_zeros=True)
        else:
            engine.filter_densely(x[None], out[None], taps, (Span(1, 1, 0, 0, boundary),), 0, True)

    if is_complex:
        engine.by_components(real, x, kernel if flip else kernel.conj(), out, cval)
    else:
        real(x, kernel, out, fill_of(cval))
    return out
