"""What `wmma` and `im2col` share: the tile in fragments.cuh."""

import math

from halotile._core.integers import ceil_div, round_up
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Dim3
from halotile._ops.conv.cuda.layer import POINTER_BYTES, GemmTiling, Packing
from halotile._ops.conv.problem import ConvProblem

BLOCK = (128, 1, 1)
TILING = GemmTiling(64, 64, 64)
SHARED_BYTES = 2 * 2 * 64 * 72 * 2 + 64 * (POINTER_BYTES + 8)  # sizeof(Tiles)


def grid(problem: ConvProblem) -> Dim3:
    return (
        ceil_div(problem.pixels, TILING.pixels),
        ceil_div(problem.out_channels, TILING.channels),
        1,
    )


def packing(problem: ConvProblem, in_channels: int) -> Packing:
    """Whole tiles in both directions."""
    depth = round_up(problem.taps * in_channels, TILING.depth)
    rows = round_up(problem.out_channels, TILING.channels)
    return Packing(problem.weight_type.native, in_channels, depth, rows)


def seconds(problem: ConvProblem, gpu: Gpu, cycles: float) -> float:
    """`cycles` is for how long one K tile holds a multiprocessor."""
    blocks, steps = (
        math.prod(grid(problem)),
        packing(problem, problem.in_channels).depth // TILING.depth,
    )
    busy = gpu.seconds(4 * blocks * (steps + 4) * cycles, 0, blocks)
    return max(busy, problem.bytes / gpu.bandwidth)
