"""The launch that finishes a layer whose K was split among blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from halotile._core.integers import ceil_div
from halotile._cuda import launch
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Launch
from halotile._cuda.views import View
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.cuda.layer import Epilogue
from halotile._ops.conv.cuda.tensor_cores.mma_tiling import parts_count
from halotile._ops.conv.problem import ConvProblem

_THREADS = 256


class ResultStrides(NamedTuple):
    """As result_strides.cuh has it."""

    image: np.int64
    plane: np.int64
    row: np.int64
    pixel: np.int64
    channel: np.int64


class Params(NamedTuple):
    parts: View
    out: View
    epilogue: Epilogue
    strides: ResultStrides
    quad_count: int
    splits: int
    out_channels: int
    quads: Divisor
    width: Divisor
    height: Divisor
    depth: Divisor


def result_strides(element_strides: Sequence[int]) -> ResultStrides:
    return ResultStrides(*map(np.int64, element_strides))


def launches(problem: ConvProblem, gpu: Gpu) -> tuple[Launch, ...]:
    weight = problem.weight_type.native
    kernel = layer.kernel(__file__, "add_splits", "add_splits", problem, weight, weight)
    grid = ceil_div(parts_count(problem), 4 * _THREADS), 1, 1
    covering = launch.cover(gpu, kernel, grid, (_THREADS, 1, 1))
    return tuple(each._replace(overlaps=gpu.capability >= 90) for each in covering)


def params(parts: View, out: View, epilogue: Epilogue) -> Params:
    """`out` has the axes NDHWC, and `parts` one more before them."""
    splits, _, depth, height, width, channels = parts.shape
    return Params(
        *(parts, out, epilogue),
        strides=result_strides(out.element_strides),
        quad_count=parts.size // splits // 4,
        splits=splits,
        out_channels=out.shape[4],
        quads=divisor(channels // 4),
        width=divisor(width),
        height=divisor(height),
        depth=divisor(depth),
    )
