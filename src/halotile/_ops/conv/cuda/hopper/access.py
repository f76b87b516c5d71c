"""How TMA can reach a layer's input and result, given their strides."""

from typing import Literal, NamedTuple, TypeAlias

from halotile._core.elements import Element, float32
from halotile._ops.conv.problem import Axis, ConvProblem, Strides

ALIGNMENT = 16  # bytes, of every address and stride that TMA takes
MOST_BOX = 256  # cells along one axis of a box
_MOST_STRIDE = 1 << 40
_MOST_WINDOW_STRIDE = 8  # these three are limits of the im2col mode
_CORNERS = range(-128, 128)
_MOST_REACH = 255

tfloat32 = Element("tfloat32", "float", 4)  # float32 in memory, which TMA rounds as it loads

Order: TypeAlias = Literal["by_pixels", "by_planes", "scattered"]


class Reach(NamedTuple):
    """What a tensor map can do with one array."""

    order: Order  # whether channels or pixels lie side by side; "scattered" if no map fits
    joins_rows: bool = False  # an image can be seen as one row
    joins_images: bool = False  # and so can the whole batch


CONVERTED = Reach("by_pixels", True, True)


class Access(NamedTuple):
    operand: Element  # of the products
    x: Reach  # where it is "scattered", a conversion comes first
    out: Reach

    @property
    def converts(self) -> bool:
        return self.x.order == "scattered"


def stored_as(operand: Element) -> Element:
    return float32 if operand == tfloat32 else operand


def access(
    problem: ConvProblem, operand: Element, x_aligned: bool = True, out_aligned: bool = True
) -> Access:
    x = out = Reach("scattered")
    if x_aligned and problem.input_type.native == stored_as(operand):
        sizes = problem.y.size, problem.x.size, problem.groups * problem.inputs
        x = _reach(problem.input_strides, *sizes, operand.size)
    if x.order == "by_planes" and not (problem.pointwise and x.joins_rows):
        x = Reach("scattered")  # a tap's sideways shift would break the alignment
    if out_aligned:
        sizes = problem.y.outputs, problem.x.outputs, problem.groups * problem.outputs
        out = _reach(problem.result_strides, *sizes, operand.size)
    return Access(operand, x, out)


def can_gather(axis: Axis) -> bool:
    """Whether TMA's im2col mode takes these windows."""
    corners_fit = all(corner in _CORNERS for corner in corners(axis))
    return corners_fit and axis.stride <= _MOST_WINDOW_STRIDE and axis.window - 1 <= _MOST_REACH


def corners(axis: Axis) -> tuple[int, int]:
    """Where windows may start, as offsets from the axis's first cell and from its last."""
    return -axis.before, axis.after - (axis.window - 1)


def are_mappable(*strides: int) -> bool:
    return all(0 < stride < _MOST_STRIDE and stride % ALIGNMENT == 0 for stride in strides)


def _reach(strides: Strides, height: int, width: int, channels: int, size: int) -> Reach:
    image, row, pixel, channel = strides
    joins_rows = row == width * pixel
    if channel == size and are_mappable(image, row, pixel, channels * size):
        return Reach("by_pixels", joins_rows, joins_rows and image == height * row)
    if pixel == size == 2 and joins_rows and are_mappable(image, channel, height * row):
        return Reach("by_planes", joins_rows)
    return Reach("scattered")
