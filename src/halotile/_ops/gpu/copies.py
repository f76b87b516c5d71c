"""The launches of copy.cu."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from halotile._core.integers import ceil_div
from halotile._cuda import launch
from halotile._cuda.launch import Launch
from halotile._cuda.views import MOST_ALIGNMENT, View

_AXES = 6  # as copy.cu has
_THREADS = 256


class Axis(NamedTuple):
    size: int
    from_stride: int
    to_stride: int


class Params(NamedTuple):
    source: View
    target: View
    packs: np.int64
    axes: np.ndarray[tuple[int, ...], np.dtype[np.int64]]


def launches(source: View, target: View) -> Iterator[tuple[Launch, Params]]:
    """One, unless more than six axes are left when neighbours are joined."""
    if not target.size:
        return
    axes = _joined(source, target)
    inner, outer = (*axes, *[Axis(1, 0, 0)] * _AXES)[:_AXES], axes[_AXES:]
    line, pack = inner[0], MOST_ALIGNMENT // target.itemsize
    is_aligned = target.alignment == MOST_ALIGNMENT and all(
        axis.to_stride % pack == 0 for axis in axes[1:]
    )
    pack = pack if is_aligned and line.to_stride == 1 else 1
    packs = ceil_div(line.size, pack) * math.prod(axis.size for axis in inner[1:])
    kernel = launch.kernel(__file__, "copy", FROM=source.element, TO=target.element, PACK=pack)
    each = Launch(kernel, (ceil_div(packs, _THREADS), 1, 1), (_THREADS, 1, 1))
    for index in itertools.product(*(range(axis.size) for axis in outer)):
        places = list(zip(index, outer, strict=True))
        start = source.advanced(sum(i * axis.from_stride for i, axis in places))
        end = target.advanced(sum(i * axis.to_stride for i, axis in places))
        yield each, Params(start, end, np.int64(packs), np.array(inner, np.int64))


def _joined(source: View, target: View) -> list[Axis]:
    """The target's fastest axis comes first."""
    axes = map(Axis, source.shape, source.element_strides, target.element_strides)
    joined: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.to_stride)):
        last = joined[-1] if joined else None
        if last and axis[1:] == (last.size * last.from_stride, last.size * last.to_stride):
            joined[-1] = last._replace(size=last.size * axis.size)
        elif axis.size > 1:
            joined.append(axis)
    return joined
