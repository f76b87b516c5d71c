"""How a tile of the result lies in shared memory, as in staged_planes.cuh."""

from typing import NamedTuple

from halotile._cuda.divisor import Divisor, divisor
from halotile._ops.conv.cuda.narrow.operands import TensorStrides
from halotile._ops.conv.problem import ConvProblem

_PIECE_BYTES = 16


class StagedPitches(NamedTuple):
    channel: int
    plane: int
    row: int
    segments: Divisor


def pitches(
    problem: ConvProblem, tile: tuple[int, int, int], strides: TensorStrides
) -> StagedPitches:
    piece = _PIECE_BYTES // problem.result_type.size
    planes, rows, columns = tile
    row = columns + int(strides.row - columns) % piece
    plane = rows * row + int(strides.plane - rows * row) % piece
    channel = planes * plane + int(strides.channel - planes * plane) % piece
    channel += piece * (channel // piece % 2 == 0)  # which spreads a warp's channels over the banks
    joins_rows = columns == problem.x.outputs == strides.row
    return StagedPitches(channel, plane, row, divisor(1 if joins_rows else rows))


def most_bytes(tile: tuple[int, int, int], channels: int, size: int) -> int:
    """For a result with any strides."""
    planes, rows, columns = tile
    plane = rows * (columns * size + _PIECE_BYTES) + _PIECE_BYTES
    return channels * (planes * plane + 2 * _PIECE_BYTES) + _PIECE_BYTES
