"""The filters of `halotile.ndimage` for a CuPy `input`, with the signatures of cupyx's."""

from typing import Any

from halotile._scipy.gpu import describing
from halotile._scipy.gpu.engine import run


def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    def theirs(cupyx: Any) -> Any:
        return cupyx.correlate(input, weights, output, mode, cval, origin, axes=axes)

    return run(describing.kernel, input, weights, output, (mode, cval, origin, axes, False), theirs)


def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    def theirs(cupyx: Any) -> Any:
        return cupyx.convolve(input, weights, output, mode, cval, origin, axes=axes)

    return run(describing.kernel, input, weights, output, (mode, cval, origin, axes, True), theirs)


def correlate1d(
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    def theirs(cupyx: Any) -> Any:
        return cupyx.correlate1d(input, weights, axis, output, mode, cval, origin)

    arguments = axis, mode, cval, origin, False
    return run(describing.kernel_along, input, weights, output, arguments, theirs)


def convolve1d(
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    def theirs(cupyx: Any) -> Any:
        return cupyx.convolve1d(input, weights, axis, output, mode, cval, origin)

    arguments = axis, mode, cval, origin, True
    return run(describing.kernel_along, input, weights, output, arguments, theirs)


def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> Any:
    def theirs(cupyx: Any) -> Any:
        return cupyx.uniform_filter(input, size, output, mode, cval, origin, axes)

    return run(describing.uniform, input, None, output, (size, mode, cval, origin, axes), theirs)


def uniform_filter1d(
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    def theirs(cupyx: Any) -> Any:
        return cupyx.uniform_filter1d(input, size, axis, output, mode, cval, origin)

    arguments = size, axis, mode, cval, origin
    return run(describing.uniform_along, input, None, output, arguments, theirs)


def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    def theirs(cupyx: Any) -> Any:
        return cupyx.gaussian_filter(
            input, sigma, order, output, mode, cval, truncate, radius, axes
        )

    arguments = sigma, order, mode, cval, truncate, radius, axes
    return run(describing.gaussian, input, None, output, arguments, theirs)


def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    def theirs(cupyx: Any) -> Any:
        reach = truncate if radius is None else radius / sigma  # cupyx's takes no radius
        return cupyx.gaussian_filter1d(input, sigma, axis, order, output, mode, cval, reach)

    arguments = sigma, axis, order, mode, cval, truncate, radius
    return run(describing.gaussian_along, input, None, output, arguments, theirs)


def sobel(
    input: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    def theirs(cupyx: Any) -> Any:
        return cupyx.sobel(input, axis, output, mode, cval)

    return run(describing.edges, input, None, output, (axis, mode, cval, 2), theirs)


def prewitt(
    input: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    def theirs(cupyx: Any) -> Any:
        return cupyx.prewitt(input, axis, output, mode, cval)

    return run(describing.edges, input, None, output, (axis, mode, cval, 1), theirs)


def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    def theirs(cupyx: Any) -> Any:
        return cupyx.laplace(input, output, mode, cval, axes=axes)

    return run(describing.laplace, input, None, output, (mode, cval, axes), theirs)


def gaussian_laplace(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Any:
    def theirs(cupyx: Any) -> Any:
        term = _derivative(2, describing.spread_sigma(sigma, axes, input.ndim), kwargs)
        return cupyx.generic_laplace(input, term, output, mode, cval, axes=axes)

    arguments = 2, sigma, mode, cval, axes, tuple(kwargs.items())
    return run(describing.derivatives, input, None, output, arguments, theirs)


def gaussian_gradient_magnitude(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Any:
    def theirs(cupyx: Any) -> Any:
        term = _derivative(1, sigma, kwargs)
        return cupyx.generic_gradient_magnitude(input, term, output, mode, cval, axes=axes)

    arguments = 1, sigma, mode, cval, axes, tuple(kwargs.items())
    return run(describing.derivatives, input, None, output, arguments, theirs)


def _derivative(order: int, sigma: Any, options: dict[str, Any]) -> Any:
    """For cupyx to add up in the result's own type, while halotile filters."""

    def along(input: Any, axis: int, output: Any, mode: Any, cval: Any) -> Any:
        orders = tuple(order * (a == axis) for a in range(input.ndim))
        return gaussian_filter(input, sigma, orders, output, mode, cval, **options)

    return along
