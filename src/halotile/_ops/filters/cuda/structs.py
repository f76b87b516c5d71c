"""The host's side of boundary.cuh and taps.cuh, which every filter kernel's parameters hold."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Array, Element, cast
from halotile._cuda.launch import Launch
from halotile._cuda.views import View
from halotile._ops.filters.boundary import Span
from halotile._ops.gpu.recorder import Recorder

_CONSTANT, _NEAREST, _PERIODIC = range(3)
_INLINE_BYTES = (1024, 3584)  # two sizes, since every launch copies all the room that there is


class Boundary(NamedTuple):
    period: Any
    turn: Any
    rule: int


class Taps(NamedTuple):
    stored: View | None
    inlined: Array


def boundary_of(span: Span, index: Callable[[int], Any] = int) -> Boundary:
    """`index` is the type of the kernel's indices."""
    if span.boundary in ("constant", "renormalize") or not span.size:
        return Boundary(index(0), index(0), _CONSTANT)
    if span.boundary == "nearest" or span.size == 1:
        return Boundary(index(0), index(0), _NEAREST)
    if span.boundary == "wrap":
        return Boundary(index(span.size), index(0), _PERIODIC)
    repeated = int(span.boundary == "reflect")
    period = 2 * (span.size - 1 + repeated)
    return Boundary(index(period), index(period - repeated), _PERIODIC)


def inline_room(count: int, sums: Element) -> int:
    """-DINLINE_TAPS for so many taps."""
    return next((size // sums.size for size in _INLINE_BYTES if size >= count * sums.size), 0)


def placed(
    call: Recorder, launch: Launch, taps: Array | View, sums: Element
) -> tuple[Launch, Taps]:
    """The taps in C order, and the launch that reads them there. A View is on the GPU already."""
    room = int(dict(launch.kernel.defines)["INLINE_TAPS"])
    if isinstance(taps, View) or not room:
        reading = launch._replace(kernel=launch.kernel.given(INLINE_TAPS=0))
        return reading, Taps(call.dense(taps, sums), np.zeros(1, sums.name))
    inlined = np.zeros(room, sums.name)
    inlined[: taps.size] = cast(taps, sums).ravel()
    return launch, Taps(None, inlined)
