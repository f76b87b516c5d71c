"""The filters of `scipy.ndimage` that estimate derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from halotile._core.elements import Array
from halotile._core.overlap import may_overlap
from halotile._scipy.arguments import axes_of, boundary_of, each, output_for
from halotile._scipy.dispatch import also_on_gpu
from halotile._scipy.engine import Line
from halotile._scipy.lines import filtered, gaussian_filter
from halotile._scipy.temporaries import Temporary

_TERM = Temporary()
_SLOPE, _CURVATURE, _TENT, _FLAT = (
    np.array(taps, float).tobytes() for taps in ([-1, 0, 1], [1, -2, 1], [1, 2, 1], [1, 1, 1])
)


@also_on_gpu
def sobel(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Array:
    """A difference along `axis`, smoothed by [1, 2, 1] along the rest: `scipy.ndimage.sobel`."""
    return _edges(np.asarray(input), axis, output, mode, cval, _TENT)


@also_on_gpu
def prewitt(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Array:
    """A difference along `axis`, smoothed by [1, 1, 1] along the rest: `scipy.ndimage.prewitt`."""
    return _edges(np.asarray(input), axis, output, mode, cval, _FLAT)


@also_on_gpu
def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Array:
    """The sum of the second differences, as `scipy.ndimage.laplace` gives."""
    x = np.asarray(input)

    def curvature(axis: int, mode: Any, out: Array) -> None:
        filtered(x, [Line(axis, 3, _CURVATURE, 1, boundary_of(mode))], out, cval)

    return _summed(curvature, x, output, mode, axes_of(axes, x.ndim))


@also_on_gpu
def gaussian_laplace(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    """The sum of a Gaussian's second derivatives, as `scipy.ndimage.gaussian_laplace` gives."""
    x = np.asarray(input)
    axes = axes_of(axes, x.ndim)
    sigmas = each(sigma, len(axes))
    if len(axes) < x.ndim:
        sigmas = [sigmas[axes.index(axis)] if axis in axes else 0 for axis in range(x.ndim)]
    return _summed(_derivative(x, sigmas, 2, cval, kwargs), x, output, mode, axes)


@also_on_gpu
def gaussian_gradient_magnitude(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    """The length of a Gaussian's gradient, as `scipy.ndimage.gaussian_gradient_magnitude` gives."""
    x = np.asarray(input)
    slope, axes = _derivative(x, sigma, 1, cval, kwargs), axes_of(axes, x.ndim)

    def squared(axis: int, mode: Any, out: Array) -> None:
        slope(axis, mode, out)
        out *= out

    out = _summed(squared, x, output, mode, axes)
    return np.sqrt(out, out, casting="unsafe") if axes else out


def _edges(x: Array, axis: int, output: Any, mode: Any, cval: Any, smoothing: bytes) -> Array:
    axis, modes = normalize_axis_index(axis, x.ndim), each(mode, x.ndim)
    lines = [Line(a, 3, smoothing, 1, boundary_of(modes[a])) for a in range(x.ndim)]
    slope = lines.pop(axis)._replace(weights=_SLOPE)
    return filtered(x, [slope, *lines], output_for(output, x), cval)


def _derivative(
    x: Array, sigma: Any, order: int, cval: Any, options: dict[str, Any]
) -> Callable[[int, Any, Array], None]:
    def along(axis: int, mode: Any, out: Array) -> None:
        orders = [order * (a == axis) for a in range(x.ndim)]
        gaussian_filter(x, sigma, orders, out, mode, cval, **options)

    return along


def _summed(
    term: Callable[[int, Any, Array], None], x: Array, output: Any, mode: Any, axes: tuple[int, ...]
) -> Array:
    """The sum over `axes` of what `term(axis, mode, out)` writes, in the output's own type."""
    out = output_for(output, x)
    if not axes:
        out[...] = x
        return out
    modes, part = each(mode, len(axes)), _TERM.empty(out.shape, out.dtype)
    total = np.empty(out.shape, out.dtype) if may_overlap(x, out) else out
    term(axes[0], modes[0], total)
    for axis, edge in zip(axes[1:], modes[1:], strict=True):
        term(axis, edge, part)
        total += part
    if total is not out:
        out[...] = total
    return out
