"""The public filters. Beside each, `plan_…` gives the call that it would bind."""

from collections.abc import Callable, Sequence
from typing import Any

from halotile._core.plan import Algorithm
from halotile._ops import tracers
from halotile._ops.call import PlannedCall, describing
from halotile._ops.filters import call
from halotile._ops.filters.call import Options

_PREPARERS: dict[str, Callable[..., call.FilterCall]] = {
    "correlate": call.with_kernel,
    "convolve": call.with_flipped_kernel,
    "box_blur": call.with_box,
    "gaussian_blur": call.with_gaussian,
}


def correlate(
    x: Any,
    kernel: Any,
    *,
    mode: str = "same",
    boundary: str = "constant",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    dtype: Any = None,
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """Slide `kernel` over `x`, and sum the products.

    Args:
        x: Real numbers, of any rank.
        kernel: One axis for each filtered axis, in the order of `axes`. Of `n` taps, tap `n // 2`
            is the centre, as in `scipy.ndimage`.
        mode: "same", "full", or "valid" for the outputs whose window lies inside `x`.
        boundary: What lies outside `x`: "constant" (`cval`), "reflect", "mirror", "nearest" or
            "wrap", as in `scipy.ndimage`. "renormalize" skips those cells, and scales the sum by
            (all weights) / (weights used).
        axes: The one to three axes to filter. None means all.
        nan_policy: "omit" skips NaN cells as "renormalize" skips those outside.
        dtype: The result's type. An integer one rounds half to even and saturates, and NaN becomes
            0. By default it is that of `out`, or else that of `x` as a float.
        algorithm: "auto", a name such as "direct", "separable" or "fft", or an `Algorithm`.
        device: None, "cpu", "cuda", "cuda:N" or "emulator".
        out: An array to fill and return. It may overlap `x`.
    """
    options = Options(mode, boundary, cval, axes, nan_policy, dtype, algorithm, device, out)
    return _run("correlate", x, kernel, options)


def convolve(
    x: Any,
    kernel: Any,
    *,
    mode: str = "same",
    boundary: str = "constant",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    dtype: Any = None,
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """`correlate`, with the kernel flipped along every axis."""
    options = Options(mode, boundary, cval, axes, nan_policy, dtype, algorithm, device, out)
    return _run("convolve", x, kernel, options)


def box_blur(
    x: Any,
    size: int | Sequence[int],
    *,
    boundary: str = "reflect",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    dtype: Any = None,
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The mean of each window of `size` cells: one number, or one for each filtered axis.

    No running sum is kept, so a NaN or a huge value affects only the windows that hold it.
    The other arguments are those of `correlate`.
    """
    options = Options("same", boundary, cval, axes, nan_policy, dtype, algorithm, device, out)
    return _run("box_blur", x, size, options)


def gaussian_blur(
    x: Any,
    sigma: float | Sequence[float],
    *,
    truncate: float = 4.0,
    boundary: str = "reflect",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    dtype: Any = None,
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """Blur with a Gaussian of deviation `sigma`: one number, or one for each filtered axis.

    Its radius is `int(truncate * sigma + 0.5)`. The other arguments are those of `correlate`.
    """
    options = Options("same", boundary, cval, axes, nan_policy, dtype, algorithm, device, out)
    return _run("gaussian_blur", x, sigma, options, truncate)


def plan_correlate(x: Any, kernel: Any, **options: Any) -> PlannedCall:
    return call.planned(call.with_kernel, x, kernel, _options(correlate, options))


def plan_convolve(x: Any, kernel: Any, **options: Any) -> PlannedCall:
    return call.planned(call.with_flipped_kernel, x, kernel, _options(convolve, options))


def plan_box_blur(x: Any, size: Any, **options: Any) -> PlannedCall:
    return call.planned(call.with_box, x, size, _options(box_blur, options))


def plan_gaussian_blur(x: Any, sigma: Any, *, truncate: float = 4.0, **options: Any) -> PlannedCall:
    return call.planned(call.with_gaussian, x, sigma, _options(gaussian_blur, options), truncate)


describe_correlate, describe_convolve = describing(plan_correlate), describing(plan_convolve)
describe_box_blur, describe_gaussian_blur = (
    describing(plan_box_blur),
    describing(plan_gaussian_blur),
)


def _run(name: str, x: Any, window: Any, options: Options, *truncate: float) -> Any:
    if tracers.watch(x):
        traced = tracers.calls()
        if not traced.has_operator(x, options.algorithm, options.device, options.out):
            return traced.untraced(_run, name, x, window, options, *truncate)
        named = {field: options[n] for n, field in enumerate(Options._fields)}
        named["truncate"] = truncate[0] if truncate else 0.0
        kernel, sizes = (None, window) if name.endswith("blur") else (window, None)
        return traced.filtered(name, x, kernel, sizes, named)
    return call.run(_PREPARERS[name], x, window, options, *truncate)


def _options(function: Any, given: dict[str, Any]) -> Options:
    """The keyword arguments `given`, with the defaults of `function` for the rest."""
    defaults = function.__kwdefaults__
    if unknown := sorted(given.keys() - defaults.keys()):
        raise TypeError(f"{function.__name__}() got an unexpected keyword argument {unknown[0]!r}")
    merged = {"mode": "same", **defaults, **given}
    return Options(*(merged[name] for name in Options._fields))
