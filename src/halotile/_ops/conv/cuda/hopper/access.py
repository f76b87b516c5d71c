"""How the kernel can reach a layer's input and result, given their strides."""

import math
from typing import Literal, NamedTuple, TypeAlias

from halotile._core.elements import Element, float32
from halotile._ops.conv.problem import Axis, ConvProblem, Strides

ALIGNMENT = 16  # bytes, of every address and stride that TMA takes
MOST_BOX = 256  # cells along one axis of a box
_MOST_STRIDE = 1 << 40
_LEAST_PLANE = {2: 48, 4: 96}  # pixels, by the size of an element
_SMALL_PLANE = 512  # pixels, under which a plane's last tile may waste much
_LEAST_LOADED, _MOST_LOADED = 4, 8  # bytes of input that a thread copies at once
_LEAST_STORED_PIXEL = 8  # bytes of a pixel; smaller pieces are no better than scattered pairs
MOST_COPIED = 1 << 30  # bytes of an input, or of a result's stride: threads use 32 bits
_MOST_WINDOW_STRIDE = 8  # in im2col mode
_WINDOW_BITS = {2: 8, 3: 5}  # that this mode has for a corner or an offset, by the number of axes

tfloat32 = Element("tfloat32", "float", 4)  # float32 in memory, which TMA rounds as it loads

Order: TypeAlias = Literal["by_pixels", "by_planes", "scattered"]


class Layout(NamedTuple):
    """Of (volume, image, row, column, channel). A 2-D layer has one volume, which is its batch."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]  # bytes


class Reach(NamedTuple):
    """What can be done with one array."""

    order: Order  # whether channels or pixels lie side by side; "scattered" if neither helps
    joins_rows: bool = False  # an image can be seen as one row
    joins_images: bool = False  # and so can all the images
    has_pairs: bool = False  # each even channel lies with the next, aligned as one value
    by_tma: bool = True  # and not only by threads, as in copy.cuh
    # The aligned bytes that a thread can copy at once: in an image seen as one row, and in any row.
    flat_piece: int = 0
    piece: int = 0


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
    def load_piece(self) -> int:
        """The bytes of input that a thread copies at once, or 0 if TMA loads it."""
        return 0 if self.x.by_tma else min(self.x.flat_piece, _MOST_LOADED)

    @property
    def in_registers(self) -> bool:
        """Whether the input passes through registers, as in multiply_parts.cuh."""
        return self.operand == float32 or (self.reads_planes and self.operand == tfloat32)


def stored_as(operand: Element) -> Element:
    return float32 if operand == tfloat32 else operand


def accesses(
    problem: ConvProblem, operand: Element, x_aligned: bool = True, out_aligned: bool = True
) -> list[Access]:
    """The most direct comes first. Each other one is quicker on some layers."""
    x = out = scattered = Reach("scattered")
    if x_aligned and problem.input_type.native == stored_as(operand):
        x = _reach(input_layout(problem), operand.size)
    if x.order == "by_planes" and not (problem.pointwise and x.joins_rows):
        x = scattered  # a tap's sideways shift would break the alignment
    if not (x.by_tma or _can_copy(problem, x)):
        x = scattered
    if out_aligned:
        out = _reach(result_layout(problem), operand.size)
    if out.order == "by_planes" and operand.size == 4:
        out = scattered  # whose stores fill whole sectors
    if out.order == "by_pixels" and not out.by_tma and out.piece < _LEAST_STORED_PIXEL:
        out = Reach("scattered", has_pairs=out.has_pairs)
    found = [Access(operand, x, out)]
    if out.order == "by_planes" and out.by_tma and out.piece and _has_small_planes(problem):
        out = out._replace(by_tma=False)  # so that tiles can span images
        if x.order == "by_planes":
            x = x._replace(by_tma=False) if _can_copy(problem, x) else scattered
        found.append(Access(operand, x, out))
    return found if x.by_tma else [*found, Access(operand, scattered, out)]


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


def _has_small_planes(problem: ConvProblem) -> bool:
    return problem.planes > 1 and problem.y.outputs * problem.x.outputs < _SMALL_PLANE


def _can_copy(problem: ConvProblem, x: Reach) -> bool:
    span = sum(size * abs(stride) for size, stride in zip(*input_layout(problem), strict=True))
    is_run = x.joins_rows and (x.joins_images or x.order == "by_planes")
    suits = problem.pointwise and problem.groups == 1 and span < MOST_COPIED
    return suits and is_run and x.flat_piece >= _LEAST_LOADED


def _reach(layout: Layout, size: int) -> Reach:
    (volumes, depth, height, width, channels), (volume, image, row, pixel, channel) = layout
    joins_rows, is_narrow = row == width * pixel, size == 2
    piece = math.gcd(ALIGNMENT, volume, image, row, pixel, channels * size) * (channel == size)
    has_pairs = piece >= 2 * size
    by_tma = channel == size and are_mappable(volume, image, row, pixel, channels * size)
    if by_tma or (has_pairs and is_narrow):
        joins_images = joins_rows and image == height * row and volume == depth * image
        piece *= is_narrow
        return Reach("by_pixels", joins_rows, joins_images, has_pairs, by_tma, piece, piece)
    # Tiles that TMA moves cannot span images, so small planes would leave them mostly empty.
    fills_tiles = volumes * depth == 1 or height * width >= _LEAST_PLANE[size]
    by_tma = joins_rows and fills_tiles and are_mappable(volume, image, channel, height * row)
    by_threads = is_narrow and abs(channel) < MOST_COPIED
    if pixel == size and (by_tma or by_threads):
        apart = math.gcd(ALIGNMENT, volume, image, channel)
        piece = math.gcd(apart, row, width * size) * by_threads
        flat_piece = math.gcd(apart, height * row) * by_threads if joins_rows else piece
        return Reach("by_planes", joins_rows, False, False, by_tma, flat_piece, piece)
    return Reach("scattered", has_pairs=has_pairs)
