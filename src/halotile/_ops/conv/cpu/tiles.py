"""The result, cut into tiles of images × rows × columns × channels: one tile per task."""

import math
from typing import NamedTuple

from halotile._core.integers import ceil_div
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._ops.conv.cpu import storing
from halotile._ops.conv.cpu.frame import Frame, result_plane
from halotile._ops.conv.problem import ConvProblem


class ConvTiling(NamedTuple):
    """The size of a tile. Those at the far edges are smaller."""

    images: int
    rows: int
    columns: int
    channels: int

    @property
    def pixels(self) -> int:
        return self.images * self.rows * self.columns


class _Cut(NamedTuple):
    size: int
    part: int
    parts: int
    tasks_apart: int  # from one part to the next


class Grid(NamedTuple):
    """Which task takes which tile."""

    images: _Cut
    rows: _Cut
    columns: _Cut
    groups: _Cut
    channels: _Cut

    @staticmethod
    def of(p: ConvProblem, tiling: ConvTiling, groups: int, channels: int) -> "Grid":
        sizes_and_parts = {
            "images": (p.planes, tiling.images),
            "rows": (p.y.outputs, tiling.rows),
            "columns": (p.x.outputs, tiling.columns),
            "groups": (groups, 1),
            "channels": (channels, tiling.channels),
        }
        # A thread takes neighbouring tasks, which should share the larger operand's part.
        of_pixels, of_weights = ("columns", "rows", "images"), ("channels", "groups")
        weights_are_larger = p.out_channels * p.taps > p.pixels
        cuts, apart = {}, 1
        for axis in of_pixels + of_weights if weights_are_larger else of_weights + of_pixels:
            size, part = sizes_and_parts[axis]
            cuts[axis] = _Cut(size, part, ceil_div(size, part), apart)
            apart *= cuts[axis].parts
        return Grid(**cuts)

    @property
    def tasks(self) -> int:
        return math.prod(cut.parts for cut in self)


class Tile(NamedTuple):
    """One task's tile, at run time."""

    image: Value
    images: Value
    top: Value
    rows: Value
    left: Value
    columns: Value
    group: Value
    channel: Value  # in its group
    channels: Value

    @property
    def area(self) -> tuple[Value, Value, Value, Value]:
        return self.top, self.rows, self.left, self.columns

    def offset(self, frame: Frame, image: Int) -> Value:
        """In the result, of the tile's first pixel in one of its images."""
        corner = self.top * frame.result.row + self.left * frame.result.pixel
        return result_plane(frame, self.image + image) + corner


def tile_of_task(k: Kernel, grid: Grid) -> Tile:
    """`grid` is one of the job's numbers."""

    def piece(cut: _Cut) -> tuple[Value, Value]:
        first = k.task // cut.tasks_apart % cut.parts * cut.part
        return first, (cut.size - first).min(cut.part)

    area = (*piece(grid.images), *piece(grid.rows), *piece(grid.columns))
    return Tile(*area, piece(grid.groups)[0], *piece(grid.channels))


def store_tile(
    k: Kernel, tile: Tile, sums: Pointer, pitch: Int, channel: Value, channels: Value
) -> None:
    """End the sums of a tile's pixels, which follow one another `pitch` bytes apart."""
    frame = k.params(Frame)
    result = frame.result
    joined = result.row.equals(tile.columns * result.pixel).select(tile.rows, 1)  # rows in one run
    with k.loop(tile.images) as n:
        corner = tile.offset(frame, n) + channel * result.channel
        with k.loop(0, tile.rows, joined) as y:
            row = sums.plus_bytes((n * tile.rows + y) * tile.columns * pitch)
            offset = corner + y * result.row
            storing.store(
                k, row, pitch, offset, result.pixel, joined * tile.columns, channel, channels
            )
