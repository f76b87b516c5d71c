"""How Winograd's method takes a kernel of any size and stride, along each axis.

A few taps are transformed whole. More are a sum of *folds* of three, filled out with zeros:

    7 taps, stride 1:   (0 1 2) (3 4 5) (6 · ·)
    5 taps, stride 2:   (0 2 4) (1 3 ·)

Each fold has stride 1 on the cells that it reads. The folds, and the taps along z, lengthen the
product's K, so the outputs are transformed only once.
"""

from halotile._core.integers import ceil_div
from halotile._cpu.language import Int, Value
from halotile._ops.conv.cpu.toom_cook import MOST_POINTS, Scheme
from halotile._ops.conv.problem import Axis, ConvProblem

_MOST_CELLS = 9  # along a tile of several phases


def scheme_for(axis: Axis, m: int) -> Scheme:
    """For tiles of `m` outputs."""
    if not is_transformed(axis):
        return Scheme(1, 1)
    whole = Scheme(m, axis.taps, axis.stride)
    fits = whole.cells <= _MOST_CELLS and ceil_div(whole.cells, axis.stride) <= MOST_POINTS
    return whole if fits else Scheme(m, 3)


def along(axis: Axis, scheme: Scheme) -> int:
    if (scheme.taps, scheme.stride) == (axis.taps, axis.stride):
        return 1
    rounds, rest = divmod(axis.taps, 3 * axis.stride)
    return rounds * axis.stride + min(rest, axis.stride)


def first_tap(fold: Value, stride: Int) -> Value:
    return fold + fold // stride * (2 * stride)


def shares_slices(p: ConvProblem) -> bool:
    """Whether the windows of neighbouring outputs along z are one slice apart, and have no gaps."""
    return p.z.stride == p.z.dilation == 1


def is_transformed(axis: Axis) -> bool:
    """Whether any phase has more than one tap."""
    return axis.taps > axis.stride
