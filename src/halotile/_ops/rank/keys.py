"""Keys: integers that sort as the cells do. Kernels compare nothing else.

An integer is its own key. A float's key is its bits, with those below the sign inverted if it is
negative, so the order is exact for every float type and in any floating-point mode. The highest
and the lowest key both stand for a NaN. Each NaN is given one of them: the one that wins if NaNs
propagate, and the one that loses if they are omitted. A skipped cell gets the loser too, and so an
empty window comes out as NaN.
"""

from typing import NamedTuple

import numpy as np

from halotile._core.elements import BY_NAME, Element, bool_, cast, uint8
from halotile._ops.rank.problem import RankProblem

_INFINITY_BITS = {
    "float16": 0x7C00,
    "bfloat16": 0x7F80,
    "float32": 0x7F80 << 16,
    "float64": 0x7FF0 << 48,
}


class Keys(NamedTuple):
    """How the cells of one problem become keys."""

    x: Element
    nan_is_highest: bool

    @property
    def element(self) -> Element:
        if self.x.kind == "float":
            return BY_NAME[f"int{8 * self.x.size}"]
        return uint8 if self.x == bool_ else self.x

    @property
    def lowest(self) -> int:
        return int(np.iinfo(self.element.name).min)

    @property
    def highest(self) -> int:
        return int(np.iinfo(self.element.name).max)

    @property
    def infinity(self) -> int:
        return _INFINITY_BITS[self.x.name]

    @property
    def nan(self) -> int:
        return self.highest if self.nan_is_highest else self.lowest

    def of(self, value: float) -> int:
        """A float is rounded to the type of x. An integer must be in its range."""
        if self.x.kind != "float":
            return int(value)
        bits = int(cast(np.array([value], np.float64), self.x).view(self.element.name)[0])
        magnitude = bits & self.highest
        return self.nan if magnitude > self.infinity else ~magnitude if bits < 0 else magnitude


def keys_of(problem: RankProblem) -> Keys:
    if problem.x.kind != "float" or not problem.is_extreme:
        return Keys(problem.x, True)
    return Keys(problem.x, (problem.statistic == "maximum") != problem.omit_nan)


def fill_key(problem: RankProblem, cval: float) -> int:
    """The key of the cells outside the array, as a signed 64-bit word."""
    keys = keys_of(problem)
    if problem.boundary == "renormalize":
        key = keys.lowest if problem.statistic == "maximum" else keys.highest
    else:
        key = keys.of(cval) if any(span.boundary == "constant" for span in problem.spans) else 0
    return key - (1 << 64) if key >= 1 << 63 else key


def can_hold(element: Element, value: float) -> bool:
    """Whether an integer type, or bool, has that value."""
    if element == bool_:
        return value in (0, 1)
    limits = np.iinfo(element.name)
    return limits.min <= value <= limits.max and value == int(value)
