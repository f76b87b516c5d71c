"""A kernel of any size and stride, as a sum of the 3×3 ones that Winograd's method takes.

    7 taps, stride 1:   (0 1 2) (3 4 5) (6 · ·)
    5 taps, stride 2:   (0 2 4) (1 3 ·)

Each such *fold* has stride 1 on the cells that it reads, and is filled out with zeros. The folds,
and the taps along z, lengthen the product's K, so the outputs are transformed only once.
"""

import math

import numpy as np

from halotile._core.elements import Array
from halotile._ops.conv.problem import Axis, ConvProblem


def along(axis: Axis) -> int:
    rounds, rest = divmod(axis.taps, 3 * axis.stride)
    return rounds * axis.stride + min(rest, axis.stride)


def in_a_plane(p: ConvProblem) -> int:
    return along(p.y) * along(p.x)


def count(p: ConvProblem) -> int:
    return p.z.taps * in_a_plane(p)


def shares_slices(p: ConvProblem) -> bool:
    """Whether the windows of neighbouring outputs along z are one slice apart, and have no gaps."""
    return p.z.stride == p.z.dilation == 1


def is_transformed(axis: Axis) -> bool:
    """Whether any fold has more than one tap."""
    return axis.taps > axis.stride


def taps(p: ConvProblem) -> int:
    """In all the folds, zeros included."""
    return count(p) * math.prod(3 for axis in (p.y, p.x) if is_transformed(axis))


def folded(p: ConvProblem, plain: Array) -> Array:
    """The weights as (output, input, tap along z, fold down, fold across, 3 rows, 3 columns)."""
    plain = plain.reshape(-1, p.inputs, p.z.taps, p.y.taps, p.x.taps)
    if taps(p) == p.taps and in_a_plane(p) == 1:
        return plain
    padded = np.zeros((*plain.shape[:3], p.y.taps + 1, p.x.taps + 1), plain.dtype)
    padded[..., :-1, :-1] = plain
    rows, columns = _taps_of_folds(p.y), _taps_of_folds(p.x)
    return np.ascontiguousarray(padded[..., rows[:, None, :, None], columns[None, :, None, :]])


def _taps_of_folds(axis: Axis) -> Array:
    """A row for each fold. `axis.taps` stands for a zero."""
    fold = np.arange(along(axis))[:, None]
    first = fold // axis.stride * 3 * axis.stride + fold % axis.stride
    return np.minimum(first + axis.stride * np.arange(3 if is_transformed(axis) else 1), axis.taps)
