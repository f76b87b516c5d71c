"""A filter's shapes, types and options, checked once."""

import functools
import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from halotile._core import arguments
from halotile._core.elements import Element, float64, result_type, sum_type
from halotile._ops.filters.boundary import BOUNDARIES, MODES, Span, span_for

MAX_AXES = 3
MAX_RADIUS = 100_000  # cells on either side of the centre, along one axis
MAX_DENSE_TAPS = 1 << 26  # in a kernel that is held tap by tap
# Taps, along an axis and in all, past which a sum in float32 would err by more than 1e-5.
LONG_LINE, LONG_KERNEL = 4096, 1 << 14
# Skipping may leave a window only its least weight. Below this, products underflow in float32.
FAINT_WEIGHT = 2.0**-80

# "separable" kernels are the outer product of one factor per axis. A "box" is one with equal taps.
Form: TypeAlias = Literal["dense", "separable", "box"]


class Rules(NamedTuple):
    """Where the arithmetic of SciPy or CuPy departs from halotile's."""

    # On a CPU, sums go in SciPy's order with no fused multiply-add, and are cast as in C to the
    # result's type, after every pass of a separable filter.
    exact: bool = False
    skip_zeros: bool = False  # a zero weight hides the NaN or Inf under it
    truncate: bool = False  # on a GPU, an integer result is cast as in C


class Problem(NamedTuple):
    """Always a correlation: a convolution arrives with its kernel flipped."""

    shape: tuple[int, ...]  # of x
    axes: tuple[int, ...]  # the filtered ones, ascending
    spans: tuple[Span, ...]  # one for each of `axes`
    form: Form
    x: Element
    sums: Element
    out: Element  # an integer is rounded half to even and saturates, and NaN becomes 0
    omit_nan: bool = False
    rules: Rules = Rules()
    rank_one: bool = False  # a "dense" kernel on a GPU also has factors, which an algorithm may use
    unfolded: tuple[int, ...] = ()  # the taps of a blur that has been wrapped up to fewer

    @property
    def identity(self) -> list[str]:
        """The attributes that name it in the tuning file."""
        return ["shape", "axes", "spans", "form", "x", "out", "omit_nan"]

    @property
    def is_separable(self) -> bool:
        return self.form != "dense" or self.rank_one

    def along(self, *places: int) -> "Problem":
        """The part of a separable filter that runs along those of its axes."""
        axes, spans = (tuple(each[i] for i in places) for each in (self.axes, self.spans))
        return self._replace(axes=axes, spans=spans)  # type: ignore[arg-type]

    @property
    def tap_by_tap(self) -> "Problem":
        """For an algorithm that sums over the whole of a kernel of rank one."""
        is_long = self.rank_one and math.prod(self.taps) > LONG_KERNEL
        return self._replace(rank_one=False, sums=float64 if is_long else self.sums)

    @property
    def taps(self) -> tuple[int, ...]:
        return tuple(span.taps for span in self.spans)

    @property
    def span_of(self) -> dict[int, Span]:
        return dict(zip(self.axes, self.spans, strict=True))

    @property
    def out_shape(self) -> tuple[int, ...]:
        shape = list(self.shape)
        for axis, span in zip(self.axes, self.spans, strict=True):
            shape[axis] = span.outputs
        return tuple(shape)

    @property
    def skips(self) -> bool:
        """Whether cells may be left out, and the sum scaled by (all weights) / (weights used)."""
        return self.omit_nan or self.spans[0].boundary == "renormalize"

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.out_shape) * math.prod(self.taps)

    @property
    def bytes(self) -> int:
        weights = math.prod(self.taps) if self.form == "dense" else sum(self.taps)
        arrays = math.prod(self.shape) * self.x.size + math.prod(self.out_shape) * self.out.size
        return arrays + weights * self.sums.size


def on_gpu(problem: Problem) -> Problem:
    """For a kernel that was given tap by tap, as the textbook strategies always take it."""
    return problem._replace(form="dense", rank_one=problem.is_separable)


def filtered_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """The argument `axes`, counted from the front and in the caller's order."""
    if axes is None:
        if not 1 <= ndim <= MAX_AXES:
            advice = "name the ones to filter with axes=" if ndim else "pass an array"
            raise ValueError(f"x has {ndim} axes, and a filter takes 1 to {MAX_AXES}: {advice}")
        return tuple(range(ndim))
    listed = axes if np.iterable(axes) else (axes,)
    name = f"each of axes (x has {ndim})"
    found = tuple(arguments.integer(axis, name, -ndim, ndim - 1) % ndim for axis in listed)
    if not 1 <= len(found) <= MAX_AXES or len(set(found)) < len(found):
        raise ValueError(f"axes must name 1 to {MAX_AXES} different axes, not {axes!r}")
    return found


def check_radius(radius: float, name: str) -> None:
    if not radius <= MAX_RADIUS:
        raise ValueError(
            f"{name} reaches {radius:,.0f} cells from its centre, and the limit is {MAX_RADIUS:,}: "
            "shrink the array, or the filter"
        )


def check_kernel(shape: tuple[int, ...]) -> None:
    """For a kernel that is given tap by tap, before it is converted or copied."""
    if not 0 < math.prod(shape) <= MAX_DENSE_TAPS:
        raise ValueError(f"kernel has shape {shape}, but must hold 1 to {MAX_DENSE_TAPS:,} taps")
    check_radius(max(shape, default=0) // 2, f"a kernel of shape {shape}")


def refuse_huge(kernel: Any) -> None:
    """An array of any kind, before it is converted or fetched."""
    shape = getattr(kernel, "shape", None)
    if isinstance(shape, tuple) and math.prod(shape) > MAX_RADIUS:
        check_kernel(tuple(shape))


def check_options(mode: Any, boundary: Any, nan_policy: Any) -> None:
    if isinstance(mode, str) and mode in BOUNDARIES:  # as scipy.ndimage would take it
        raise ValueError(
            f"mode must be one of {', '.join(map(repr, MODES))}, not {mode!r}: "
            f"for what lies outside x, pass boundary={mode!r}"
        )
    arguments.one_of(mode, "mode", MODES)
    arguments.one_of(boundary, "boundary", BOUNDARIES)
    arguments.one_of(nan_policy, "nan_policy", ("propagate", "omit"))


@functools.lru_cache(maxsize=512)
def problem_for(
    shape: tuple[int, ...],
    x: Element,
    out: Element | None,
    axes: tuple[int, ...],
    taps: tuple[int, ...],
    form: Form,
    flipped: bool,
    mode: str,
    boundary: str,
    nan_policy: str,
) -> Problem:
    """`taps` follows `axes`, which ascend. A `flipped` even kernel has the other middle tap."""
    check_options(mode, boundary, nan_policy)
    spans = []
    for axis, count in zip(axes, taps, strict=True):
        if mode == "valid" and count > shape[axis]:
            raise ValueError(
                f"mode 'valid' needs a kernel no larger than x, but along axis {axis} "
                f"the kernel has {count} taps and x has {shape[axis]} cells"
            )
        if mode == "full" and not shape[axis] and boundary not in ("constant", "renormalize"):
            raise ValueError(
                f"boundary {boundary!r} cannot extend the empty axis {axis} of x: use 'constant'"
            )
        spans.append(span_for(shape[axis], count, mode, boundary, (count - flipped) // 2))
    out = out or result_type(x)
    long_sums = max(taps) > LONG_LINE or (form == "dense" and math.prod(taps) > LONG_KERNEL)
    sums = float64 if long_sums else sum_type(x, out)
    return Problem(shape, axes, tuple(spans), form, x, sums, out, nan_policy == "omit")
