"""The shapes of tiles, and the few kernels among which they are shared out."""

from typing import NamedTuple

from halotile._core.plan import Unsuitable
from halotile._ops.conv.cuda.hopper.access import Access, tfloat32
from halotile._ops.conv.problem import ConvProblem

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

    @property
    def sums(self) -> int:
        """That one thread holds."""
        return self.warpgroup_m // MMA_M * self.n // 2


class Family(NamedTuple):
    """The shapes that one kernel takes. Each adds a fifth of a second to its compilation."""

    m: int
    widths: tuple[int, ...]
    swapped: bool = False
    pingpong: bool = True

    @property
    def shapes(self) -> list[TileShape]:
        sizes = ((n, self.m) if self.swapped else (self.m, n) for n in self.widths)
        return [TileShape(*each, self.swapped, self.pingpong) for each in sizes]


_SMALL = Family(64, (32, 64, 80, 96, 128))
_MEDIUM = Family(128, (80, 96, 128, 160))
_LARGE = Family(128, (160, 192, 256), pingpong=False)
_WIDE = Family(64, (160, 192, 256))
_NARROW_PLANES = Family(64, (128, 192, 256), swapped=True)
_SWAPPED_PLANES = Family(128, (96, 128, 192), swapped=True, pingpong=False)
# A layer's image sizes share the kernels of one list, or with planes, of two.
_FAMILIES = {
    "by_pixels": (
        _SMALL,
        _MEDIUM,
        _LARGE,
        _WIDE,
        Family(64, (48, 80, 96, 112, 128), swapped=True),
        Family(64, (144, 160, 176, 192, 224, 256), swapped=True),
        Family(128, (96, 112, 176, 192), swapped=True),
        Family(128, (96, 144, 192, 208), swapped=True, pingpong=False),
    ),
    "by_planes": (  # planes are read 64 pixels at a time, so the channels need finer steps
        _SMALL,
        _WIDE,
        Family(128, (80, 96, 112, 128, 160)),
        _LARGE,
        _NARROW_PLANES,
        _SWAPPED_PLANES,
    ),
    "scattered": (_SMALL, Family(128, (64, 80, 128))),
}
# If TMA cannot write the result. A layer gets only one of the last two.
_COPIED_FAMILIES = (_SMALL, _LARGE, _NARROW_PLANES, _SWAPPED_PLANES)
_TF32_FAMILIES = (_SMALL, _MEDIUM, _LARGE, _WIDE, Family(128, (64, 112)))
_FLOAT32_FAMILIES = tuple(Family(128, (n,), pingpong=False) for n in (32, 64, 80, 96, 128, 160))


def menu(problem: ConvProblem, access: Access) -> list[TileShape]:
    shapes = [shape for family in _families(access) for shape in family.shapes]
    if not access.out.by_tma:
        rows = MMA_M if problem.out_channels <= MMA_M else 2 * MMA_M
        shapes = [shape for shape in shapes if not shape.swapped or shape.m == rows]
    if problem.groups > 1:  # a tile stays inside a group
        channels = max(n for n in range(_N_STEP, 129, _N_STEP) if problem.out_channels % n == 0)
        shapes.append(TileShape(128, channels, pingpong=not access.in_registers))
    return list(dict.fromkeys(shapes))


def widths(shape: TileShape, access: Access) -> tuple[int, ...]:
    """Each n of the kernel that runs `shape`."""
    for each in _families(access):
        if (each.m, *each[2:]) == (shape.m, *shape[2:]) and shape.n in each.widths:
            return each.widths
    return (shape.n,)


def check(shape: TileShape, access: Access) -> None:
    in_parts = access.in_registers
    sums = shape.sums * (2 if in_parts else 1)
    if shape.warpgroup_m % MMA_M or shape.n % _N_STEP or shape.n > _MOST_N or sums > _MOST_SUMS:
        raise Unsuitable(f"two warpgroups cannot hold {shape}")
    if in_parts and (shape.swapped or shape.warpgroup_m != MMA_M):
        raise Unsuitable("in float32 a warpgroup takes 64 pixels, as its rows")


def _families(access: Access) -> tuple[Family, ...]:
    if access.in_registers:
        return _FLOAT32_FAMILIES
    if access.operand == tfloat32 and access.out.order == "by_pixels":
        return _TF32_FAMILIES
    return _FAMILIES[access.out.order] if access.out.by_tma else _COPIED_FAMILIES
