"""The arguments of `cupyx.scipy.ndimage`'s filters, checked and turned into steps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from halotile._core.elements import Array, cast, float64, sum_type
from halotile._ops.filters import weights as kernels
from halotile._ops.filters.boundary import Span
from halotile._ops.filters.problem import MAX_AXES, check_kernel, check_radius
from halotile._scipy import arguments
from halotile._scipy.arguments import boundary_of, centre_of, each
from halotile._scipy.gpu import engine
from halotile._scipy.gpu.engine import WIDE_FLOATS, Line, Operands, Step, Work
from halotile._scipy.handover import Rare
from halotile._scipy.lines import bell

_NO_BLUR = 1e-15  # a sigma up to this leaves its axis alone


def kernel(op: Operands, mode: Any, cval: Any, origin: Any, axes: Any, flip: bool) -> Work:
    axes = _axes(axes, len(op.shape))
    if op.kernel.ndim != len(axes) or not op.kernel.size:
        raise RuntimeError(
            f"filter weights array has incorrect shape: {op.kernel.shape} for {len(axes)} axes"
        )
    modes, origins = each(mode, len(axes)), each(origin, len(axes))
    if len(set(map(boundary_of, modes))) > 1:
        raise Rare  # cupyx has rules of its own for a mixture
    if len(axes) < len(op.shape):  # the kernel's axes ascend, whatever the order of `axes`
        origins = [shift for _, shift in sorted(zip(axes, origins, strict=True))]
    return _with_kernel(op, sorted(axes), origins, modes[0], cval, flip)


def kernel_along(op: Operands, axis: Any, mode: Any, cval: Any, origin: Any, flip: bool) -> Work:
    if op.kernel.ndim != 1 or not op.kernel.size:
        raise RuntimeError(f"incorrect filter size: the weights have shape {op.kernel.shape}")
    axis = normalize_axis_index(axis, len(op.shape))
    return kernel(op, mode, cval, origin, (axis,), flip)


def uniform(op: Operands, size: Any, mode: Any, cval: Any, origin: Any, axes: Any) -> Work:
    axes = _axes(axes, len(op.shape))
    settings = zip(axes, *(each(v, len(axes)) for v in (size, origin, mode)), strict=True)
    lines = [
        _mean(op, axis, int(n), shift, edge) for axis, n, shift, edge in settings if int(n) > 1
    ]
    return Work([_steps(op, lines, cval)])


def uniform_along(op: Operands, size: Any, axis: Any, mode: Any, cval: Any, origin: Any) -> Work:
    if size < 1:
        raise Rare  # each size fails in a way of its own
    line = _mean(op, normalize_axis_index(axis, len(op.shape)), size, origin, mode)
    return Work([_steps(op, [line], cval)])


def gaussian(
    op: Operands,
    sigma: Any,
    order: Any,
    mode: Any,
    cval: Any,
    truncate: Any,
    radius: Any,
    axes: Any,
) -> Work:
    axes = _axes(axes, len(op.shape))
    settings = zip(axes, *(each(v, len(axes)) for v in (sigma, order, mode, radius)), strict=True)
    lines = []
    for axis, deviation, degree, edge, reach in settings:
        if float(deviation) > _NO_BLUR:
            reach = int(float(truncate) * float(deviation) + 0.5) if reach is None else reach
            if reach > 0:
                lines.append(_bell(op, axis, float(deviation), int(degree), reach, edge))
    return Work([_steps(op, lines, cval)])


def gaussian_along(
    op: Operands,
    sigma: Any,
    axis: Any,
    order: Any,
    mode: Any,
    cval: Any,
    truncate: Any,
    radius: Any,
) -> Work:
    radius = int(float(truncate) * float(sigma) + 0.5) if radius is None else radius
    line = _bell(op, normalize_axis_index(axis, len(op.shape)), sigma, int(order), radius, mode)
    return Work([_steps(op, [line], cval)])


def edges(op: Operands, axis: Any, mode: Any, cval: Any, middle: int) -> Work:
    """Sobel's filter with a `middle` of 2, and Prewitt's with 1."""
    axis, modes = normalize_axis_index(axis, len(op.shape)), each(mode, len(op.shape))
    slope, smoothing = np.array([-1.0, 0, 1]), np.array([1.0, middle, 1])
    lines = [
        Line(a, slope if a == axis else smoothing, 1, boundary_of(edge))
        for a, edge in enumerate(modes)
    ]
    return Work([_steps(op, lines, cval)])


def laplace(op: Operands, mode: Any, cval: Any, axes: Any) -> Work:
    """As one kernel, a cross."""
    axes = _axes(axes, len(op.shape))
    modes = dict(sorted(zip(axes, map(boundary_of, each(mode, len(axes))), strict=True)))
    fill = _fill(op, cval, list(modes.values()))
    if not 1 <= len(axes) <= MAX_AXES or not (op.out in WIDE_FLOATS or _wraps_exactly(op, fill)):
        raise Rare
    cross, centre = np.zeros((3,) * len(axes)), (1,) * (len(axes) - 1)
    for axis in range(len(axes)):
        np.moveaxis(cross, axis, -1)[centre] += [1, -2, 1]
    spans = {axis: Span(op.shape[axis], 3, 1, 1, edge) for axis, edge in modes.items()}
    weights = kernels.Weights("dense", fill, dense=cross)
    return Work([engine.dense(op, spans, weights, sum_type(op.x, op.out))])


def derivatives(
    op: Operands, order: int, sigma: Any, mode: Any, cval: Any, axes: Any, options: Any
) -> Work:
    """The length of a Gaussian's gradient for an `order` of 1, and its Laplacian for 2."""
    rank, extras = len(op.shape), dict(options)
    axes = _axes(axes, rank)
    if not 2 <= len(axes) <= MAX_AXES or op.out not in WIDE_FLOATS:
        raise Rare
    if not extras.keys() <= {"truncate", "radius"}:
        raise Rare
    sigma = spread_sigma(sigma, axes, rank) if order == 2 else sigma
    more = cval, extras.get("truncate", 4.0), extras.get("radius"), None
    terms = [
        gaussian(op, sigma, [order * (a == axis) for a in range(rank)], edge, *more).terms[0]
        for axis, edge in zip(axes, each(mode, len(axes)), strict=True)
    ]
    return Work(terms, magnitude=order == 1)


def spread_sigma(sigma: Any, axes: Any, rank: int) -> list[Any]:
    """The sigmas of `gaussian_laplace`, for every axis."""
    axes = _axes(axes, rank)
    sigmas = each(sigma, len(axes))
    if len(axes) == rank:
        return sigmas
    return [sigmas[axes.index(axis)] if axis in axes else 0 for axis in range(rank)]


def _with_kernel(
    op: Operands, axes: list[int], origins: Sequence[Any], mode: Any, cval: Any, flip: bool
) -> Work:
    taps, boundary = op.kernel, boundary_of(mode)
    check_kernel(taps.shape)
    spans = {}
    for axis, count, shift in zip(axes, taps.shape, origins, strict=True):
        centre = centre_of(int(shift), count, flip)
        spans[axis] = Span(op.shape[axis], count, centre, count - 1 - centre, boundary)
    if not spans:
        raise Rare
    fill, sums = _fill(op, cval, [boundary]), op.sums if taps.dtype.kind == "f" else float64
    if not isinstance(taps, np.ndarray):
        weights: kernels.Weights = kernels.Unread(taps.shape, tuple(range(taps.ndim)), flip, fill)
    else:
        values = cast(np.flip(taps) if flip else taps, float64).copy()
        weights = kernels.Weights("dense", fill, dense=values)
        if op.out in WIDE_FLOATS:
            weights = kernels.from_kernel(values, fill, sums)
    return Work([engine.dense(op, spans, weights, sums)])


def _steps(op: Operands, lines: Sequence[Line], cval: Any) -> list[Step]:
    return engine.along_axes(op, lines, _fill(op, cval, [line.boundary for line in lines]))


def _fill(op: Operands, cval: Any, boundaries: Sequence[str]) -> float:
    if "constant" not in boundaries:
        return 0.0
    if np.iscomplexobj(cval):
        raise Rare
    if op.out.kind in ("int", "uint") and not math.isfinite(cval):
        raise NotImplementedError(
            "Non-finite cval is not supported for outputs with integer dtype."
        )
    return float(cval)


def _axes(axes: Any, rank: int) -> tuple[int, ...]:
    for axis in axes if np.iterable(axes) else [axes] if isinstance(axes, int) else []:
        normalize_axis_index(axis, rank)  # for its kind of error
    return arguments.axes_of(axes, rank)


def _mean(op: Operands, axis: int, size: int, origin: Any, mode: Any) -> Line:
    check_radius(size // 2, f"a filter of {size:,} weights")
    taps = cast(np.full(size, 1 / size), op.sums)
    return Line(axis, taps, centre_of(int(origin), size), boundary_of(mode))


def _bell(op: Operands, axis: int, sigma: Any, order: int, radius: int, mode: Any) -> Line:
    taps: Array = np.frombuffer(bell(sigma, order, radius))
    return Line(axis, cast(taps, op.sums) if order else taps, radius, boundary_of(mode))


def _wraps_exactly(op: Operands, cval: float) -> bool:
    """Whether every sum is whole and exact, so that adding terms that wrapped changes nothing."""
    is_short = all(each.kind in ("int", "uint") and each.size <= 2 for each in (op.x, op.out))
    return is_short and cval.is_integer() and abs(cval) < 1 << 16
