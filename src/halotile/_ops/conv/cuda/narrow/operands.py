"""A call's arrays in the form that a kernel's loads and stores need, through a copy at worst."""

import math
from typing import Any, NamedTuple

import numpy as np

from halotile._cuda.views import MOST_ALIGNMENT, View, dense_strides
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.problem import ConvProblem, Strides
from halotile._ops.gpu.recorder import Recorder

MOST_INDEX = 2**31 - 1  # of a tile in a grid, or of an element in a tile


class TensorStrides(NamedTuple):
    """In elements. A batch of images is one volume, with an image in each plane."""

    volume: np.int64
    plane: np.int64
    row: np.int64
    pixel: np.int64
    channel: np.int64


class Access(NamedTuple):
    """What one instruction moves."""

    planar: bool  # neighbouring pixels, and not neighbouring channels
    run: int
    spans_pixels: bool = False  # a run of channels goes on into the next pixel
    adjoins: bool = False  # even runs of one must be neighbours

    @property
    def takes_any_strides(self) -> bool:
        return self.run == 1 and not self.adjoins

    def suits(self, view: View) -> bool:
        """`view` has its channels last."""
        if self.takes_any_strides:
            return True
        sizes, strides = list(view.shape), view.element_strides
        if self.spans_pixels:
            if strides[-2] != sizes[-1]:
                return False
            sizes[-2] = 1
        along = view.ndim - 1 - self.planar
        others = (strides[a] for a in range(view.ndim) if a != along and sizes[a] > 1)
        return (
            (strides[along] == 1 or sizes[along] == 1)
            and view.alignment % min(self.run * view.itemsize, MOST_ALIGNMENT) == 0
            and all(stride % self.run == 0 for stride in others)
        )


def has_planes(strides: Strides, channels: int) -> bool:
    """A lone channel is a plane, whatever its stride."""
    return channels == 1 or strides.has_planes


def run_along_rows(strides: Strides, size: int, *counts: int) -> int:
    """The longest aligned run of pixels, of `size` bytes each, that divides the counts."""
    if strides.pixel != size:
        return 1
    return math.gcd(strides.row // size, *counts)


def source(call: Recorder, problem: ConvProblem, x: View, access: Access) -> View:
    """The input, with its channels last."""
    view = layer.nhwc(problem, call.strided(x))
    return view if access.suits(view) else dense(call, view, access.planar)


def target(call: Recorder, problem: ConvProblem, out: View, access: Access) -> View:
    """The result, with its channels last."""
    view = layer.nhwc(problem, out)
    if access.takes_any_strides or (not view.on_host and access.suits(view)):
        return call.result(view, any_strides=True)
    return dense_result(call, view, access.planar)


def dense(call: Recorder, view: View, planar: bool) -> View:
    """Aligned, with no gaps, and in NCHW's order in memory if `planar`. The axes stay NHWC."""
    if not planar:
        return call.dense(view, view.element.native, MOST_ALIGNMENT)
    return _channels_last(dense(call, _channels_first(view), False))


def dense_result(call: Recorder, view: View, planar: bool) -> View:
    if not planar:
        return call.result(view, alignment=MOST_ALIGNMENT)
    return _channels_last(dense_result(call, _channels_first(view), False))


def residual_like(
    call: Recorder, problem: ConvProblem, residual: View | None, result: View
) -> View | None:
    return None if residual is None else call.like(layer.nhwc(problem, residual), result)


def _channels_first(view: View) -> View:
    return view.transpose((0, view.ndim - 1, *range(1, view.ndim - 1)))


def _channels_last(view: View) -> View:
    return view.transpose((0, *range(2, view.ndim), 1))


def strides_of(view: View) -> TensorStrides:
    return TensorStrides(*map(np.int64, (0, *view.element_strides)[-5:]))


def split(array: Any, axis: int, *sizes: int) -> Any:
    """A View or a NumPy array with one axis taken as several. A View may drop cells left over."""
    shape = (*array.shape[:axis], *sizes, *array.shape[axis + 1 :])
    if not isinstance(array, View):
        return array.reshape(shape)
    strides = (array.strides[axis] * each for each in dense_strides(sizes))
    return array.viewed(shape, (*array.strides[:axis], *strides, *array.strides[axis + 1 :]))
