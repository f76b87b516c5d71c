"""The shapes of tiles, and the few kernels among which they are shared out."""

from typing import NamedTuple

from halotile._core.elements import Element, float32
from halotile._core.plan import Unsuitable
from halotile._ops.conv.cuda.hopper.access import Access

CONSUMERS = 2
MMA_M = 64
_N_STEP = 16
_MOST_N = 256
_MOST_SUMS = 192  # registers of one thread


class TileShape(NamedTuple):
    pixels: int
    channels: int
    swapped: bool = False
    pingpong: bool = False

    @property
    def m(self) -> int:
        return self.channels if self.swapped else self.pixels

    @property
    def n(self) -> int:
        return self.pixels if self.swapped else self.channels

    @property
    def warpgroup_m(self) -> int:
        return self.m if self.pingpong else self.m // CONSUMERS


class Family(NamedTuple):
    """The shapes that one kernel takes. Each costs a tenth of a second to compile."""

    m: int
    least_n: int
    most_n: int
    swapped: bool
    pingpong: bool

    @property
    def widths(self) -> range:
        return range(self.least_n, self.most_n + 1, _N_STEP)

    @property
    def shapes(self) -> list[TileShape]:
        sizes = ((n, self.m) if self.swapped else (self.m, n) for n in self.widths)
        return [TileShape(*each, self.swapped, self.pingpong) for each in sizes]


FAMILIES = (
    Family(64, 48, 144, True, True),
    Family(64, 160, 256, True, True),
    Family(128, 64, 144, True, False),
    Family(128, 160, 256, True, False),
    Family(128, 96, 192, True, True),
    Family(64, 32, 128, False, True),
    Family(64, 160, 256, False, True),
    Family(128, 64, 160, False, True),
    Family(128, 96, 144, False, False),
    Family(128, 160, 256, False, False),
    Family(256, 80, 160, False, False),
)


_IN_PARTS = [TileShape(128, channels) for channels in (32, 64, 80, 96, 128, 160)]


def menu(access: Access) -> list[TileShape]:
    if access.operand == float32:
        return _IN_PARTS
    can_swap = access.operand.size == 2 and access.out.order != "scattered"
    return [shape for each in FAMILIES if can_swap or not each.swapped for shape in each.shapes]


def widths(shape: TileShape, operand: Element) -> range:
    """Each n of the kernel that runs `shape`."""
    for each in FAMILIES if operand != float32 else ():
        is_alike = (each.m, each.swapped, each.pingpong) == (shape.m, *shape[2:])
        if is_alike and shape.n in each.widths:
            return each.widths
    return range(shape.n, shape.n + 1)


def check(shape: TileShape, operand: Element) -> None:
    in_parts = operand == float32
    sums = shape.warpgroup_m // MMA_M * shape.n // 2 * (2 if in_parts else 1)
    if shape.warpgroup_m % MMA_M or shape.n % _N_STEP or shape.n > _MOST_N or sums > _MOST_SUMS:
        raise Unsuitable(f"two warpgroups cannot hold {shape}")
    if in_parts and (shape.swapped or shape.warpgroup_m != MMA_M):
        raise Unsuitable("in float32 a warpgroup takes 64 pixels, as its rows")
