"""The public rank filters. Beside each, `plan_…` gives the call that it would bind."""

from collections.abc import Callable, Sequence
from typing import Any

from halotile._core.plan import Algorithm
from halotile._ops import tracers
from halotile._ops.call import PlannedCall
from halotile._ops.rank import call
from halotile._ops.rank.call import Options
from halotile._ops.rank.problem import Statistic


def median_filter(
    x: Any,
    size: int | Sequence[int] | None = None,
    *,
    footprint: Any = None,
    boundary: str = "reflect",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The median of each window: of `n` cells, the one at sorted index `n // 2`.

    The result has the type of `x`, and each of its values is one of the window's, exactly.

    Args:
        x: Real numbers, of any rank.
        size: The sides of a box: one number, or one for each filtered axis. Of `n` cells, cell
            `n // 2` is the centre, as in `scipy.ndimage`.
        footprint: In place of `size`, a boolean array that marks the window's cells. It has one
            axis for each filtered axis, in the order of `axes`.
        boundary: What lies outside `x`: "constant" (`cval`), "reflect", "mirror", "nearest" or
            "wrap", as in `scipy.ndimage`. "renormalize" skips those cells.
        axes: The one to three axes to filter. None means all.
        nan_policy: A NaN makes each window that holds it NaN, unless this is "omit", which skips
            it. A window with no cell left is NaN.
        algorithm: "auto", a name such as "network" or "histogram", or an `Algorithm`.
        device: None, "cpu", "cuda", "cuda:N" or "emulator".
        out: An array to fill and return. It may overlap `x`.
    """
    options = Options(algorithm, device, "median", size, boundary, cval, axes, nan_policy)
    return _run(x, footprint, options, out)


def minimum_filter(
    x: Any,
    size: int | Sequence[int] | None = None,
    *,
    footprint: Any = None,
    boundary: str = "reflect",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The least value of each window. The arguments are those of `median_filter`."""
    options = Options(algorithm, device, "minimum", size, boundary, cval, axes, nan_policy)
    return _run(x, footprint, options, out)


def maximum_filter(
    x: Any,
    size: int | Sequence[int] | None = None,
    *,
    footprint: Any = None,
    boundary: str = "reflect",
    cval: float = 0.0,
    axes: int | Sequence[int] | None = None,
    nan_policy: str = "propagate",
    algorithm: str | Algorithm = "auto",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The greatest value of each window. The arguments are those of `median_filter`."""
    options = Options(algorithm, device, "maximum", size, boundary, cval, axes, nan_policy)
    return _run(x, footprint, options, out)


def _run(x: Any, footprint: Any, options: Options, out: Any) -> Any:
    if tracers.watch(x):
        traced = tracers.calls()
        if not traced.has_operator(x, options.algorithm, options.device, out):
            return traced.untraced(_run, x, footprint, options, out)
        named = {field: options[n] for n, field in enumerate(Options._fields)}
        named["out"] = out
        return traced.filtered(f"{options.statistic}_filter", x, footprint, options.size, named)
    return call.run(x, footprint, options, out)


def _planner(statistic: Statistic) -> Callable[..., PlannedCall]:
    def plan(x: Any, size: Any = None, **keywords: Any) -> PlannedCall:
        given = {**(median_filter.__kwdefaults__ or {}), **keywords}
        footprint, out = given.pop("footprint"), given.pop("out")
        return call.planned(x, footprint, Options(statistic=statistic, size=size, **given), out)

    return plan


plan_median_filter = _planner("median")
plan_minimum_filter = _planner("minimum")
plan_maximum_filter = _planner("maximum")
