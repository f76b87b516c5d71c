"""A patch: the input of one tile with its halo, copied into scratch memory.

Whatever the source's type and strides, a patch has the type of the sums, channels last, and zeros
for padding. So the kernels that read it know one layout, and no pass over a whole tensor is made.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._ops.conv.cpu.frame import Frame, source_plane
from halotile._ops.conv.problem import Axis, ConvProblem

SLACK = 64  # bytes after a patch that its last whole vector may overwrite


class Cells(NamedTuple):
    """The cells first, first + step, … of one axis. Those outside the image are zeros."""

    first: Int
    step: Int
    length: Int

    def inside(self, size: Value) -> tuple[Value, Value]:
        """The first of these cells that lies in an image of that size, and the end of them."""
        limits = (size.k.constant(0), size)
        first, end = (((n - self.first + self.step - 1).max(0) // self.step) for n in limits)
        return first.min(self.length), end.min(self.length)


class PatchAxis(NamedTuple):
    """One axis of a patch: `runs` runs of cells.

    It is one run from the first cell to the last, or else one run per tap, with one cell per
    output. The second form bounds the patch when a stride or a dilation leaves gaps.
    """

    before: int  # of the image: padding, stride and dilation
    stride: int
    dilation: int
    runs: int
    step: int  # between the cells of a run, in the image
    per_output: int  # cells of a run
    halo: int

    @staticmethod
    def of(axis: Axis, tile: int) -> "PatchAxis":
        whole = PatchAxis(
            axis.before,
            axis.stride,
            axis.dilation,
            runs=1,
            step=1,
            per_output=axis.stride,
            halo=axis.window - 1,
        )
        if axis.taps * tile < axis.span(tile):
            return whole._replace(runs=axis.taps, step=axis.stride, per_output=1, halo=0)
        return whole

    def length(self, outputs: int) -> int:
        return (outputs - 1) * self.per_output + 1 + self.halo


class Patch(NamedTuple):
    """Of one plane: an image of a tile has one for each tap along z. Pitches are in bytes."""

    y: PatchAxis
    x: PatchAxis
    pixel: int
    row: int
    run: int
    size: int

    @staticmethod
    def of(p: ConvProblem, rows: int, columns: int, pixel: int) -> "Patch":
        y, x = PatchAxis.of(p.y, rows), PatchAxis.of(p.x, columns)
        row = x.length(columns) * pixel
        run = y.length(rows) * row
        return Patch(y, x, pixel, row, run, y.runs * x.runs * run)

    def output_steps(self) -> tuple[int, int]:
        """From one output's window to the next, down and across."""
        return self.y.per_output * self.row, self.x.per_output * self.pixel

    @property
    def tap_step(self) -> int:
        """Along a row."""
        return self.run if self.x.runs > 1 else self.x.dilation * self.pixel

    def tap_offsets(self, p: ConvProblem, joined: int) -> Array:
        """From a window's first cell to each tap, of which so many in a row count as one."""
        down = self.x.runs * self.run if self.y.runs > 1 else self.y.dilation * self.row
        across = np.arange(0, p.x.taps, joined, dtype=np.int64) * self.tap_step
        rows = np.arange(p.z.taps)[:, None] * self.size + np.arange(p.y.taps) * down
        return (rows.reshape(-1, 1) + across).ravel()


def readable_in_place(p: ConvProblem) -> bool:
    return p.input_type == p.sum_type and p.input_strides.channel == p.sum_type.size


def runs(
    k: Kernel, patch: Patch, top: Value, rows: Value, left: Value, columns: Value
) -> Iterator[tuple[Value, Cells, Cells]]:
    """The offset and cells of each run of the outputs' patch, which is one of the job's numbers."""

    def cells(axis: PatchAxis, run: Value, start: Value, outputs: Value) -> Cells:
        first = start * axis.stride + run * axis.dilation - axis.before
        return Cells(first, axis.step, (outputs - 1) * axis.per_output + 1 + axis.halo)

    with k.loop(patch.y.runs) as i, k.loop(patch.x.runs) as j:
        offset = (i * patch.x.runs + j) * patch.run
        yield offset, cells(patch.y, i, top, rows), cells(patch.x, j, left, columns)


def stage_image(
    k: Kernel,
    patch: Patch,
    origin: Pointer,
    image: Value,
    to: Pointer,
    area: Sequence[Value],
    channels: Value,
) -> None:
    """Load the patches of the outputs in `area`, which is (top, rows, left, columns).

    `origin` is the source's first pixel, at the first channel wanted.
    """
    frame = k.params(Frame)
    with k.loop(frame.z.taps) as tap:
        plane = source_plane(frame, image, tap)
        for offset, y, x in runs(k, patch, *area):
            rows = y._replace(first=plane.hidden(k.index(y.first), frame))
            place = to.plus_bytes(tap * patch.size + offset)
            stage(k, origin + plane.offset, place, rows, x, channels, patch.pixel, patch.row)


def stage(
    k: Kernel, origin: Pointer, to: Pointer, y: Cells, x: Cells, channels: Int, pixel: Int, row: Int
) -> None:
    """Load cells of the image whose first pixel, at the first channel wanted, is at `origin`."""
    k.call_address(k.params(Frame).load_patch, k.call, origin, to, *y, *x, channels, pixel, row)
