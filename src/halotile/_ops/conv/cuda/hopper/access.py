"""How TMA can reach a layer's input and result, given their strides."""

import math
from typing import Literal, NamedTuple, TypeAlias

from halotile._core.elements import Element, float32
from halotile._ops.conv.problem import Axis, ConvProblem, Strides

ALIGNMENT = 16  # bytes, of every address and stride that TMA takes
MOST_BOX = 256  # cells along one axis of a box
_MOST_STRIDE = 1 << 40
_LEAST_PLANE = {2: 48, 4: 96}  # pixels, by the size of an element
_MOST_WINDOW_STRIDE = 8  # in im2col mode
_WINDOW_BITS = {2: 8, 3: 5}  # that this mode has for a corner or an offset, by the number of axes

tfloat32 = Element("tfloat32", "float", 4)  # float32 in memory, which TMA rounds as it loads

Order: TypeAlias = Literal["by_pixels", "by_planes", "scattered"]


class Layout(NamedTuple):
    """Of (volume, image, row, column, channel). A 2-D layer has one volume, which is its batch."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]  # bytes


class Reach(NamedTuple):
    """What a tensor map can do with one array."""

    order: Order  # whether channels or pixels lie side by side; "scattered" if no map fits
    joins_rows: bool = False  # an image can be seen as one row
    joins_images: bool = False  # and so can all the images
    has_pairs: bool = False  # each even channel lies with the next, aligned as one value


CONVERTED = Reach("by_pixels", True, True)


class Access(NamedTuple):
    operand: Element  # of the products
    x: Reach  # where it is "scattered", a conversion comes first
    out: Reach

    @property
    def converts(self) -> bool:
        return self.x.order == "scattered"

    @property
    def reads_planes(self) -> bool:
        return self.x.order == "by_planes"

    @property
    def in_registers(self) -> bool:
        """Whether the input passes through registers, as in multiply_parts.cuh."""
        return self.operand == float32 or (self.reads_planes and self.operand == tfloat32)


def stored_as(operand: Element) -> Element:
    return float32 if operand == tfloat32 else operand


def access(
    problem: ConvProblem, operand: Element, x_aligned: bool = True, out_aligned: bool = True
) -> Access:
    x = out = Reach("scattered")
    if x_aligned and problem.input_type.native == stored_as(operand):
        x = _reach(input_layout(problem), operand.size)
    if x.order == "by_planes" and not (problem.pointwise and x.joins_rows):
        x = Reach("scattered")  # a tap's sideways shift would break the alignment
    if out_aligned:
        out = _reach(result_layout(problem), operand.size)
    if out.order == "by_planes" and operand.size == 4:
        out = Reach("scattered")  # whose stores fill whole sectors
    return Access(operand, x, out)


def input_layout(problem: ConvProblem) -> Layout:
    sides = [axis.size for axis in problem.axes]
    return _layout(problem, sides, problem.in_channels, problem.input_strides, problem.input_plane)


def result_layout(problem: ConvProblem) -> Layout:
    sides = [axis.outputs for axis in problem.axes]
    return _layout(
        problem, sides, problem.out_channels, problem.result_strides, problem.result_plane
    )


def can_gather(problem: ConvProblem) -> bool:
    """Whether TMA's im2col mode takes these windows."""
    span = 1 << _WINDOW_BITS[len(problem.axes)]
    return all(
        axis.stride <= _MOST_WINDOW_STRIDE
        and axis.window <= span
        and all(-span <= 2 * corner < span for corner in corners(axis))
        for axis in problem.axes
    )


def corners(axis: Axis) -> tuple[int, int]:
    """Where windows may start, as offsets from the axis's first cell and from its last."""
    return -axis.before, axis.after - (axis.window - 1)


def are_mappable(*strides: int) -> bool:
    return all(0 < stride < _MOST_STRIDE and stride % ALIGNMENT == 0 for stride in strides)


def _layout(
    problem: ConvProblem, sides: list[int], group_channels: int, strides: Strides, plane: int
) -> Layout:
    shape = problem.batch, *sides, problem.groups * group_channels
    if len(sides) == 3:
        return Layout(shape, (strides.image, plane, *strides[1:]))
    return Layout((1, *shape), (problem.batch * strides.image, *strides))


def _reach(layout: Layout, size: int) -> Reach:
    (volumes, depth, height, width, channels), (volume, image, row, pixel, channel) = layout
    joins_rows = row == width * pixel
    has_pairs = (
        channel == size and math.gcd(volume, image, row, pixel, channels * size) % (2 * size) == 0
    )
    if channel == size and are_mappable(volume, image, row, pixel, channels * size):
        joins_images = joins_rows and image == height * row and volume == depth * image
        return Reach("by_pixels", joins_rows, joins_images, has_pairs)
    # Tiles of planes cannot span images, so small ones would be mostly empty.
    fills_tiles = volumes * depth == 1 or height * width >= _LEAST_PLANE[size]
    if (
        pixel == size
        and joins_rows
        and fills_tiles
        and are_mappable(volume, image, channel, height * row)
    ):
        return Reach("by_planes", joins_rows)
    return Reach("scattered", has_pairs=has_pairs)
