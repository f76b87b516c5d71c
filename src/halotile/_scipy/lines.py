"""The filters of `scipy.ndimage` that run along one axis after another."""

import functools
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from halotile._core.elements import Array
from halotile._ops.filters.call import REMEMBERED_BYTES
from halotile._ops.filters.problem import check_radius
from halotile._scipy import engine
from halotile._scipy.arguments import axes_of, boundary_of, centre_of, each, fill_of, output_for
from halotile._scipy.dispatch import also_on_gpu
from halotile._scipy.engine import Line

MAX_ORDER = 256  # of a Gaussian's derivative, whose taps take order³ steps to make


@also_on_gpu
def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    """Correlate `input` with `weights` along one axis, as `scipy.ndimage.correlate1d` does."""
    return _along_axis(input, weights, axis, output, mode, cval, origin, flip=False)


@also_on_gpu
def convolve1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    """Convolve `input` with `weights` along one axis, as `scipy.ndimage.convolve1d` does."""
    return _along_axis(input, weights, axis, output, mode, cval, origin, flip=True)


@also_on_gpu
def gaussian_filter1d(
    input: Any,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """A Gaussian or its derivative along one axis, as `scipy.ndimage.gaussian_filter1d` gives."""
    x = np.asarray(input)
    line = _gaussian(normalize_axis_index(axis, x.ndim), sigma, order, mode, radius, truncate)
    return filtered(x, [line], output_for(output, x, x.dtype.kind == "c"), cval)


@also_on_gpu
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    """A Gaussian or its derivatives, as `scipy.ndimage.gaussian_filter` gives."""
    x = np.asarray(input)
    out, axes = output_for(output, x), axes_of(axes, x.ndim)
    settings = zip(axes, *(each(v, len(axes)) for v in (sigma, order, mode, radius)), strict=True)
    lines = [_gaussian(a, s, n, edge, r, truncate) for a, s, n, edge, r in settings if s > 1e-15]
    return filtered(x, lines, out, cval)


@also_on_gpu
def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    """The mean of `size` cells along one axis, as `scipy.ndimage.uniform_filter1d` gives."""
    x = np.asarray(input)
    line = _mean(normalize_axis_index(axis, x.ndim), operator.index(size), origin, mode)
    return filtered(x, [line], output_for(output, x, x.dtype.kind == "c"), cval)


@also_on_gpu
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The mean of a box of cells, as `scipy.ndimage.uniform_filter` gives."""
    x = np.asarray(input)
    out, axes = output_for(output, x, x.dtype.kind == "c"), axes_of(axes, x.ndim)
    settings = zip(axes, *(each(v, len(axes)) for v in (size, origin, mode)), strict=True)
    lines = [_mean(axis, int(n), shift, edge) for axis, n, shift, edge in settings if n > 1]
    return filtered(x, lines, out, cval)


def filtered(x: Array, lines: Sequence[Line], out: Array, cval: Any) -> Array:
    """`out`, filled by real filters."""
    if not lines:
        out[...] = x
    elif x.dtype.kind != "c":
        engine.filter_lines(x, out, tuple(lines), fill_of(cval))
    else:
        output_for(out, x, is_complex=True)
        engine.by_components(
            lambda part, _, into, fill: engine.filter_lines(part, into, tuple(lines), fill),
            *(x, np.empty(0), out, cval),
        )
    return out


def _along_axis(
    input: Any, weights: Any, axis: int, output: Any, mode: str, cval: Any, origin: int, flip: bool
) -> Array:
    x, kernel = np.asarray(input), np.asarray(weights)
    is_complex = x.dtype.kind == "c" or kernel.dtype.kind == "c"
    check_radius(kernel.size // 2, f"a filter of {kernel.size:,} weights")
    out = output_for(output, x, is_complex)

    def real(x: Array, taps: Array, out: Array, cval: float) -> None:
        if taps.ndim != 1 or not taps.size:
            raise RuntimeError(f"no filter weights given: they have shape {taps.shape}")
        along, centre = normalize_axis_index(axis, x.ndim), centre_of(origin, taps.size, flip)
        line = Line(along, taps.size, np.asarray(taps, float).tobytes(), centre, boundary_of(mode))
        engine.filter_lines(x, out, (line,), cval)

    if is_complex:
        engine.by_components(real, x, kernel[::-1] if flip else kernel.conj(), out, cval)
    else:
        real(x, kernel[::-1] if flip else kernel, out, fill_of(cval))
    return out


def _mean(axis: int, size: int, origin: Any, mode: Any) -> Line:
    if size < 1:
        raise RuntimeError(f"incorrect filter size: {size}")
    return Line(axis, size, None, centre_of(origin, size), boundary_of(mode))


def _gaussian(axis: int, sigma: Any, order: Any, mode: Any, radius: Any, truncate: Any) -> Line:
    if radius is None:
        radius = int(truncate * float(sigma) + 0.5)
    if not (type(radius) is int or isinstance(radius, numbers.Integral)) or radius < 0:
        raise ValueError(f"Radius must be a nonnegative integer, not {radius!r}")
    radius = int(radius)
    make = _remembered_bell if 16 * radius < REMEMBERED_BYTES else bell
    sigma = sigma if isinstance(sigma, int | float | np.generic) else np.asarray(sigma)[()]
    taps = make(sigma, operator.index(order), radius)
    return Line(axis, 2 * radius + 1, taps, radius, boundary_of(mode))


def bell(sigma: Any, order: int, radius: int) -> bytes:
    """A Gaussian times the polynomial that makes it a derivative, rounded as SciPy's is."""
    if order < 0:
        raise ValueError(f"order must be non-negative, not {order}")
    if order > MAX_ORDER:
        raise ValueError(f"order must be at most {MAX_ORDER}, not {order:,}")
    check_radius(radius, f"a Gaussian with sigma={sigma}")
    variance, distance = sigma * sigma, np.arange(-radius, radius + 1)
    taps = np.exp(-0.5 / variance * distance**2)
    taps /= taps.sum()
    if order:
        # (p·g)′ = (p′ − x·p/σ²)·g, which is linear in the coefficients of p.
        derive = np.diag(np.arange(1.0, order + 1), 1) - np.eye(order + 1, k=-1) / variance
        polynomial = functools.reduce(
            lambda p, _: derive.dot(p), range(order), np.eye(order + 1)[0]
        )
        taps *= np.vander(distance.astype(float), order + 1, increasing=True).dot(polynomial)
    return bytes(taps[::-1].tobytes())


_remembered_bell = functools.lru_cache(maxsize=128, typed=True)(bell)
