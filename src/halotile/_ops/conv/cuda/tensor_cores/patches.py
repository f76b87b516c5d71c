"""The shape of `mma`'s halo patches, and their layout in shared memory."""

import math
from typing import NamedTuple

from halotile._core.integers import ceil_div, even_part, round_up
from halotile._cuda.divisor import Divisor, divisor
from halotile._ops.conv.problem import Axis, ConvProblem

_PIXEL_BYTES = 80  # as in mma_operands.cuh
_BANK_BYTES = 128
_SLOT_BYTES = 8
_WIDTHS = (4, 6, 8, 10, 12, 14, 16, 18, 21, 25, 32, 42, 64, 128)  # at most


class PatchShape(NamedTuple):
    """As mma_tile.cuh has it."""

    tile_rows: int
    tile_width: Divisor
    column_tiles: Divisor
    image_rows: Divisor
    row_slots: Divisor
    width: int
    slots: int
    row_bytes: int
    image_skew: int
    bytes: int

    @property
    def shared_bytes(self) -> int:
        """Two patches, and their table."""
        return 2 * self.bytes + self.slots * _SLOT_BYTES

    def tiles(self, problem: ConvProblem) -> int:
        return ceil_div(problem.batch * problem.y.outputs, self.tile_rows) * self.column_tiles.value


NO_PATCH = PatchShape(0, divisor(1), divisor(1), divisor(1), divisor(1), 0, 0, 0, 0, 0)


def best_patch(problem: ConvProblem, pixels: int, room: int) -> PatchShape | None:
    """For tiles of `pixels`: the one that makes the least work and fits in `room` bytes, if any."""
    is_strided = problem.y.stride > 1 or problem.x.stride > 1
    if is_strided or problem.taps == 1 or problem.z != Axis(1) or not problem.pixels:
        return None
    widths = {even_part(problem.x.outputs, most) for most in _WIDTHS if most <= pixels}
    widths |= {width for width in (8, 16, 32) if width < problem.x.outputs}
    shapes = (_patch(problem, pixels, width) for width in sorted(widths))
    return min(
        (shape for shape in shapes if shape.shared_bytes <= room),
        key=lambda shape: shape.tiles(problem) * (3 * pixels * problem.taps + shape.slots),
        default=None,
    )


def _patch(problem: ConvProblem, pixels: int, tile_width: int) -> PatchShape:
    height, halo_rows = problem.y.outputs, problem.y.window - 1
    tile_rows = min(pixels // tile_width, problem.batch * height)
    images = 1 + (height - math.gcd(tile_rows, height) + tile_rows - 1) // height  # at most
    rows, width = tile_rows + images * halo_rows, problem.x.span(tile_width)
    # A row's first pixel takes the banks that would follow the last output of the row above.
    row_bytes = width * _PIXEL_BYTES + (tile_width - width) * _PIXEL_BYTES % _BANK_BYTES
    image_skew = -halo_rows * row_bytes % _BANK_BYTES
    row_slots = round_up(width, 8)
    return PatchShape(
        tile_rows,
        divisor(tile_width),
        divisor(ceil_div(problem.x.outputs, tile_width)),
        divisor(height + halo_rows),
        divisor(row_slots),
        width,
        rows * row_slots,
        row_bytes,
        image_skew,
        round_up(rows * row_bytes + images * image_skew, _BANK_BYTES),
    )
