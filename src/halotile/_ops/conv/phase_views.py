"""The views of a transposed layer's arrays that one of its phases reads and writes."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from halotile._cuda.views import View
from halotile._ops.conv.phases import Part
from halotile._ops.conv.problem import ConvProblem


class Window(NamedTuple):
    """Worked out once, since a small layer's kernels take less time than that."""

    start: Sequence[int]  # the index of its first element
    shape: Sequence[int]
    strides: Sequence[int] | None = None  # None for the array's own

    def on(self, array: Any) -> Any:
        """A view of a NumPy array or of a View, and None of None."""
        if array is None:
            return None
        start, shape, strides = self.start, self.shape, self.strides or array.strides
        if isinstance(array, View):
            skipped = sum(map(operator.mul, start, array.element_strides))
            return array.advanced(skipped).viewed(shape, strides)
        if array.flags.c_contiguous and all(shape):
            offset = sum(map(operator.mul, start, array.strides))
            return np.ndarray(shape, array.dtype, array, offset, strides)
        corner = array[tuple(slice(first, None) for first in start)]
        return as_strided(corner.view(f"u{array.itemsize}"), shape, strides).view(array.dtype)


def cells(p: ConvProblem, part: Part) -> Window:
    start = _in_layout(p, 0, [phase.first_cell for phase in part.phases], 0)
    return Window(start, part.problem.input_shape)


def outputs(p: ConvProblem, part: Part) -> Window:
    """Of a result in C order."""
    start = _in_layout(p, 0, [phase.first_output for phase in part.phases], 0)
    image, row, pixel, channel = part.problem.result_strides
    spatial = (part.problem.result_plane, row, pixel)[-len(p.axes) :]
    return Window(start, part.problem.result_shape, _in_layout(p, image, spatial, channel))


def taps(p: ConvProblem, part: Part, weight: Any) -> Any:
    """A view of `weight`, with the axes (group, joined phase, output, input, *taps)."""
    inward, outward, *along = weight.strides
    phases, sizes = part.phases, [phase.axis.taps for phase in part.phases]
    backwards = [-phase.tap_step * stride for phase, stride in zip(phases, along, strict=True)]
    return Window(
        [0, 0, *(phase.first_tap or 0 for phase in phases)],
        [p.groups, phases[-1].count, p.out_channels, p.in_channels, *sizes],
        [p.in_channels * inward, along[-1], outward, inward, *backwards],
    ).on(weight)


def _in_layout(p: ConvProblem, image: int, spatial: Sequence[int], channel: int) -> list[int]:
    return [image, *spatial, channel] if p.layout == "NHWC" else [image, channel, *spatial]
