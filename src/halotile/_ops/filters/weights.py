"""The values that a filter takes at run time: its weights, and `cval`."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from halotile._core.elements import Array, Element
from halotile._core.lazy import lazy
from halotile._core.plan import Unsuitable
from halotile._cuda.views import View
from halotile._ops.filters.problem import LONG_LINE, MAX_DENSE_TAPS, Form, Problem

_WHOLE_BITS = 12  # a factor of whole numbers this small leaves room for exact sums in float32


class Weights:
    """A correlation's kernel, with an axis for each filtered axis in ascending order.

    The arrays hold float64 and never change. `factors` is empty unless the kernel is separable.
    """

    def __init__(
        self, form: Form, cval: float, factors: Sequence[Array] = (), dense: Array | None = None
    ) -> None:
        self.form, self.cval, self.factors = form, cval, tuple(factors)
        self.shape: tuple[int, ...] = tuple(map(len, factors)) if dense is None else dense.shape
        self._dense = dense
        self.packed: dict[Hashable, Any] = {}  # where an algorithm may keep its own arrangement

    @property
    def dense(self) -> Array:
        if self._dense is not None:
            return self._dense
        return functools.reduce(np.multiply.outer, self.factors)

    @property
    def count(self) -> int:
        """How many values it holds."""
        return sum(self.shape) if self._dense is None else math.prod(self.shape)

    def reading(self, kernel: View) -> "Weights":
        """For weights that are `Unread`: those whose `dense` is this View."""
        raise NotImplementedError

    @lazy
    def total(self) -> float:
        """The sum of all the weights."""
        if self._dense is not None:
            return float(self._dense.sum())
        return 1.0 if self.form == "box" else math.prod(float(f.sum()) for f in self.factors)

    @lazy
    def faintest(self) -> float:
        """The least weight that is not zero, in magnitude; or 1, if that is less."""
        parts = self.factors if self._dense is None else (self._dense,)
        return math.prod(float(np.abs(part).min(initial=1, where=part != 0)) for part in parts)

    @lazy
    def has_both_signs(self) -> bool:
        parts = self.factors if self._dense is None else (self._dense,)
        return any((part > 0).any() and (part < 0).any() for part in parts)


class Unread(Weights):
    """A kernel that lives on the GPU. Only its shape is known, so it runs as a dense one."""

    def __init__(
        self, shape: tuple[int, ...], order: tuple[int, ...], flip: bool, cval: float
    ) -> None:
        super().__init__("dense", cval)
        self.shape, self._order, self._flip = tuple(shape[axis] for axis in order), order, flip

    def reading(self, kernel: View) -> Weights:
        taps: Any = kernel.transpose(self._order)
        return Weights("dense", self.cval, dense=taps.flipped() if self._flip else taps)


def require_dense(problem: Problem) -> None:
    """For an algorithm that needs `Weights.dense`. The limit is on the kernel as asked for."""
    taps = problem.unfolded or problem.taps
    if math.prod(taps) > MAX_DENSE_TAPS:
        raise Unsuitable(
            f"it holds the kernel tap by tap, and {math.prod(taps):,} taps are more than "
            f"the limit of {MAX_DENSE_TAPS:,}"
        )


def box(sizes: Sequence[int], cval: float) -> Weights:
    return Weights("box", cval, [np.full(size, 1 / size) for size in sizes])


def bell(sigma: float, radius: int) -> Array:
    """A Gaussian's taps, which sum to one."""
    if radius == 0:
        return np.ones(1)
    with np.errstate(over="ignore", under="ignore"):
        taps: Array = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return taps / float(taps.sum())


def folded(blur: Weights, sizes: Sequence[int], boundary: str) -> Weights:
    """The same blur, with a window that is far longer than its axis wrapped up to about its length.

    Taps that read the same cell at every output become one, so time and memory follow the array.
    """
    is_long = [
        len(f) > max(LONG_LINE, 4 * n) and n > 0 for f, n in zip(blur.factors, sizes, strict=True)
    ]
    if not any(is_long):
        return blur
    lines = zip(blur.factors, sizes, is_long, strict=True)
    factors = [_folded_line(taps, size, boundary) if long else taps for taps, size, long in lines]
    return Weights("separable", blur.cval, factors)


def _folded_line(taps: Array, size: int, boundary: str) -> Array:
    offsets = np.arange(len(taps)) - len(taps) // 2
    periods = {"wrap": size, "reflect": 2 * size, "mirror": max(2 * size - 2, 1)}
    if period := periods.get(boundary):
        return np.bincount((offsets + period // 2) % period, taps)
    return np.bincount(offsets.clip(-size, size) + size, taps)


def from_kernel(kernel: Array, cval: float, sums: Element) -> Weights:
    """Separable, if factors give every tap to within the rounding of the type `sums`."""
    factors = _factors(kernel, tolerance=4 * float(np.finfo(sums.name).eps))
    return Weights("separable" if factors else "dense", cval, factors, kernel)


def _factors(kernel: Array, tolerance: float) -> list[Array]:
    if kernel.ndim == 1:
        return [kernel]
    pivot: Any = np.unravel_index(np.abs(kernel).argmax(), kernel.shape)
    if not 0 < abs(kernel[pivot]) < np.inf:
        return []
    lines = [kernel[(*pivot[:a], slice(None), *pivot[a + 1 :])] for a in range(kernel.ndim)]
    # One factor carries the kernel's scale: the last that is more than a single tap.
    carrier = max(range(kernel.ndim), key=lambda a: (len(lines[a]) > 1, a))
    with np.errstate(all="ignore"):
        factors = [_normalised(line) for line in lines]
        others = math.prod(f[pivot[a]] for a, f in enumerate(factors) if a != carrier)
        factors[carrier] = lines[carrier] / others
        error = np.abs(functools.reduce(np.multiply.outer, factors) - kernel)
        return factors if (error <= tolerance * np.abs(kernel)).all() else []


def _normalised(line: Array) -> Array:
    """A multiple of `line` whose sums cannot overflow, and are exact if those of any multiple are.

    So [3, 6, 3] / 10 gives [1, 2, 1] / 4, and a lone tap gives 1.
    """
    if len(line) == 1:
        return np.ones(1)
    unit = largest = float(np.abs(line).max())
    least = largest / 2**_WHOLE_BITS
    for tap in np.abs(line).tolist():  # Euclid's algorithm, which fmod carries out exactly
        while tap and unit >= least:
            unit, tap = tap, math.fmod(unit, tap)
    whole = line / (unit if unit >= least else largest)
    return np.ldexp(whole, -math.ceil(math.log2(np.abs(whole).sum())))
