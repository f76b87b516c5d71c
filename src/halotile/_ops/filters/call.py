"""From the arguments of a public filter to the plan that runs it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from halotile._core import arguments, arrays, elements
from halotile._core.elements import Array, Element, element_of
from halotile._core.plan import Plan, as_algorithm
from halotile._core.resident import DeviceArray
from halotile._cuda.views import View
from halotile._ops import operands
from halotile._ops.binding import Binder, Inputs
from halotile._ops.call import PlannedCall, checked_out
from halotile._ops.devices import machine_for
from halotile._ops.filters import weights as kernels
from halotile._ops.filters.algorithms import OPERATION
from halotile._ops.filters.problem import (
    FAINT_WEIGHT,
    LONG_LINE,
    check_kernel,
    check_options,
    check_radius,
    filtered_axes,
    on_gpu,
    problem_for,
    refuse_huge,
)
from halotile._ops.filters.weights import Weights

T = TypeVar("T")

REMEMBERED_BYTES = 64 << 10  # a kernel up to this size is analysed once, and known by its bytes
_CPU_TAPS = 256  # with more, the weights may come to hold large spectra
_REMEMBERED_TAPS = REMEMBERED_BYTES // 8


class Options(NamedTuple):
    """The arguments that all four filters take, as the caller gave them."""

    mode: Any
    boundary: Any
    cval: Any
    axes: Any
    nan_policy: Any
    dtype: Any
    algorithm: Any
    device: Any
    out: Any


_ALGORITHM = Options._fields.index("algorithm")
_BINDER = Binder(OPERATION, "x", "kernel")


class FilterCall(NamedTuple):
    """A filter that has been checked and planned. No cell of `x` has been read."""

    plan: Plan
    x: Array
    weights: Weights
    kernel: Any = None  # one that is read on the GPU, in which case `weights` holds no taps

    def planned(self, out: Any = None) -> PlannedCall:
        plan, weights, problem = self.plan, self.weights, self.plan.problem

        def fill(inputs: Inputs, out: Array) -> None:
            plan.runner(inputs[0], weights, out)

        def record(call: Any, x: View, kernel: View | None, out: View) -> None:
            plan.runner(call, x, weights if kernel is None else weights.reading(kernel), out)

        out = checked_out(out, problem.out_shape, problem.out)
        most = _CPU_TAPS if plan.machine.kind == "cpu" else _REMEMBERED_TAPS
        is_heavy = self.kernel is None and weights.count > most
        result = problem.out_shape, problem.out
        return PlannedCall(plan, (self.x, self.kernel), out, *result, fill, record, is_heavy)


def run(
    prepare: Callable[..., FilterCall], x: Any, window: Any, options: Options, *more: Any
) -> Any:
    """Run `prepare(x, window, options, *more)`, where `window` is a kernel, a size or a sigma."""
    known, kernel = _known(prepare, x, window, options)
    fixed = options.algorithm, options.device, prepare, options[:_ALGORITHM], known, more
    return _BINDER.run(_plan, fixed, (x, kernel), options.out)


def planned(
    prepare: Callable[..., FilterCall], x: Any, window: Any, options: Options, *more: Any
) -> PlannedCall:
    """What `run` would bind."""
    known, kernel = _known(prepare, x, window, options)
    fixed = options.algorithm, options.device, prepare, options[:_ALGORITHM], known, more
    return _BINDER.plan(_plan, fixed, (x, kernel), options.out)


def _known(
    prepare: Callable[..., FilterCall], x: Any, window: Any, options: Options
) -> tuple[tuple[Any, ...], Any]:
    """The window as a part of the key, or else as an input that each call reads on the GPU."""
    if prepare is with_box or prepare is with_gaussian:
        return (type(window), window), None
    if type(window) is not np.ndarray:
        refuse_huge(window)
        # Skipping needs the kernel's signs and its sum, which only the host can check.
        skips = "omit" in str(options.nan_policy) or "renormalize" in str(options.boundary)
        if not skips and operands.share_a_gpu(x, window):
            return (), window
        window = operands.on_host(window, "kernel")
    if window.nbytes > REMEMBERED_BYTES or window.dtype.hasobject:
        return (np.ndarray, window), None
    return (window.dtype, window.shape, window.tobytes()), None


def _plan(fixed: tuple[Any, ...], inputs: Inputs, out: Any) -> PlannedCall:
    (algorithm, device, prepare, others, known, more), (x, window) = fixed, inputs
    if known:
        window = known[1] if len(known) == 2 else np.ndarray(known[1], known[0], known[2])
    options = Options._make((*others, algorithm, device, out))
    call: FilterCall = prepare(x, window, options, *more)
    return call.planned(out)


def with_kernel(x: Any, kernel: Any, options: Options, flip: bool = False) -> FilterCall:
    """A kernel that is on a GPU stays there."""
    refuse_huge(kernel)
    array, taps = arrays.as_operand(x, "x"), arrays.as_operand(kernel, "kernel")
    axes, out = filtered_axes(options.axes, array.ndim), _out_type(options)
    if type(taps) is DeviceArray:
        _check_shape(taps.shape, axes)
        order = tuple(np.argsort(axes).tolist())
        unread = kernels.Unread(taps.shape, order, flip, _cval(options))
        return _planned(array, unread, axes, out, options, flip, blur=False)._replace(kernel=taps)
    facts = (taps.dtype, taps.shape, axes, flip, _cval(options), element_of(array.dtype), out)
    if taps.nbytes <= REMEMBERED_BYTES:
        weights = _remembered_kernel(taps.tobytes(), *facts)
    else:
        weights = _kernel(taps, *facts)
    return _planned(array, weights, axes, out, options, flip, blur=False)


def with_flipped_kernel(x: Any, kernel: Any, options: Options) -> FilterCall:
    return with_kernel(x, kernel, options, flip=True)


def with_box(x: Any, size: Any, options: Options) -> FilterCall:
    array = arrays.as_operand(x, "x")
    axes = filtered_axes(options.axes, array.ndim)
    sizes = _per_axis(size, "size", axes, _box_size)
    make = _remembered_box if max(sizes) <= _REMEMBERED_TAPS else kernels.box
    return _planned(array, make(sizes, _cval(options)), axes, _out_type(options), options)


def with_gaussian(x: Any, sigma: Any, options: Options, truncate: Any) -> FilterCall:
    array = arrays.as_operand(x, "x")
    axes = filtered_axes(options.axes, array.ndim)
    sigmas, reach = _per_axis(sigma, "sigma", axes, _length), _length(truncate, "truncate")
    make = _remembered_gaussian if 2 * reach * max(sigmas) <= _REMEMBERED_TAPS else _gaussian
    return _planned(array, make(sigmas, reach, _cval(options)), axes, _out_type(options), options)


def _planned(
    x: Array,
    weights: Weights,
    axes: tuple[int, ...],
    out: Element | None,
    options: Options,
    flipped: bool = False,
    blur: bool = True,
) -> FilterCall:
    machine = machine_for(options.device, x, options.out)
    choices = (options.mode, options.boundary, options.nan_policy)
    shapes = (x.shape, element_of(x.dtype), out, tuple(sorted(axes)), weights.shape)
    try:
        problem = problem_for(*shapes, weights.form, flipped, *choices)
    except TypeError:  # one of them cannot be hashed
        check_options(*choices)
        raise
    if blur and max(problem.taps) > LONG_LINE:
        weights = kernels.folded(weights, [span.size for span in problem.spans], options.boundary)
        shorter = problem_for(*shapes[:-1], weights.shape, weights.form, flipped, *choices)
        problem = shorter._replace(unfolded=problem.taps)
    if problem.skips and weights.faintest < FAINT_WEIGHT:
        problem = problem._replace(sums=elements.float64)
    if not blur and machine.kind != "cpu":
        problem = on_gpu(problem)
    if problem.skips and weights.has_both_signs:
        option = "nan_policy='omit'" if problem.omit_nan else "boundary='renormalize'"
        raise ValueError(
            f"{option} rescales by the weights used, which may cancel in a kernel that has both "
            "signs: filter with its positive and negative parts separately"
        )
    plan = OPERATION.plan(problem, machine, as_algorithm(options.algorithm))
    return FilterCall(plan, x, weights)


def _kernel(
    taps: Array | bytes,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    axes: tuple[int, ...],
    flip: bool,
    cval: float,
    x: Element,
    out: Element | None,
) -> Weights:
    _check_shape(shape, axes)
    kernel = np.ndarray(shape, dtype, taps) if isinstance(taps, bytes) else taps
    kernel = elements.cast(kernel, elements.float64).transpose(np.argsort(axes))
    sums = elements.sum_type(x, out or x)
    return kernels.from_kernel((np.flip(kernel) if flip else kernel).copy(), cval, sums)


def _check_shape(shape: tuple[int, ...], axes: tuple[int, ...]) -> None:
    if len(shape) != len(axes):
        raise ValueError(
            f"kernel has shape {shape}, but needs one axis for each of the {len(axes)} filtered "
            "axes of x: name those with axes=, such as axes=(0, 1) for an RGB image"
        )
    check_kernel(shape)


def _gaussian(sigmas: tuple[float, ...], truncate: float, cval: float) -> Weights:
    widest = max(sigmas)
    check_radius(np.floor(truncate * widest + 0.5), f"sigma={widest:g} with truncate={truncate:g}")
    return Weights("separable", cval, [kernels.bell(s, int(truncate * s + 0.5)) for s in sigmas])


_remembered_kernel = functools.lru_cache(maxsize=64)(_kernel)
_remembered_gaussian = functools.lru_cache(maxsize=64)(_gaussian)
_remembered_box = functools.lru_cache(maxsize=64)(kernels.box)


def _per_axis(
    value: Any, name: str, axes: tuple[int, ...], check: Callable[[Any, str], T]
) -> tuple[T, ...]:
    """One value for each filtered axis, in ascending order of the axes."""
    if type(value) in (int, float, str) or not np.iterable(value):
        return (check(value, name),) * len(axes)
    values = [check(each, name) for each in value]
    if len(values) != len(axes):
        raise ValueError(
            f"{name} must be one number, or one for each of the {len(axes)} filtered axes, "
            f"not {value!r}"
        )
    return tuple(each for _, each in sorted(zip(axes, values, strict=True)))


def _box_size(value: Any, name: str) -> int:
    size = arguments.integer(value, name, 1)
    check_radius(size // 2, f"{name}={size}")
    return size


def _length(value: Any, name: str) -> float:
    number = arguments.real(value, name)
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, not {value!r}")
    return number


def _cval(options: Options) -> float:
    cval = options.cval
    return cval if type(cval) is float else arguments.real(cval, "cval")


def _out_type(options: Options) -> Element | None:
    if options.dtype is not None:
        return _named_type(options.dtype)
    return None if options.out is None else element_of(arrays.as_output(options.out).dtype).native


def _named_type(dtype: Any) -> Element:
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype in elements.BY_NAME:
        return elements.BY_NAME[dtype]
    try:
        return element_of(np.dtype(dtype)).native
    except (KeyError, TypeError):
        raise TypeError(f"dtype must be a real type from bool to float64, not {dtype!r}") from None
