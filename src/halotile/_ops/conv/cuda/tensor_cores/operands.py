"""What the tensor cores take, and the launch that turns any other input into it."""

from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import bfloat16, float32
from halotile._core.integers import ceil_div, round_up
from halotile._core.plan import Unsuitable
from halotile._cuda import launch
from halotile._cuda.gpu import SECTOR, WARP, Gpu
from halotile._cuda.launch import Launch
from halotile._cuda.views import View
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.gpu.recorder import Recorder

CHUNK = 8  # 16-bit elements in one copy of 16 bytes
_PIXEL_INSTRUCTIONS = 25  # what a conversion spends on each, whatever its channels
_PLANE_STORE_BYTES = 3  # what each output costs if the result has planes
_CONVERSIONS = ("from_planes", "from_pixels")


class Params(NamedTuple):
    """As channels_last.cu has it."""

    source: View
    out: View
    pixels: np.int64
    depth: int
    height: int
    width: int
    channels: int
    padded: int
    volume_stride: np.int64
    strides: np.ndarray[Any, np.dtype[np.int64]]


class Conversion(NamedTuple):
    """The cost of making the input 16-bit NHWC, with channels in multiples of 8."""

    launches: tuple[Launch, ...] = ()
    seconds: float = 0
    scratch_bytes: int = 0


def check(problem: ConvProblem, gpu: Gpu) -> None:
    layer.check(problem)
    x, weight = problem.input_type.native, problem.weight_type.native
    if weight.kind != "float" or weight.size != 2:
        raise Unsuitable(f"tensor cores need float16 or bfloat16 weights, not {weight}")
    if problem.sum_type != float32 or (x.kind == "float" and x not in (weight, float32)):
        raise Unsuitable(f"with {weight} weights, x must be {weight} or float32, not {x}")
    if weight == bfloat16 and gpu.capability < 80:
        raise Unsuitable(f"tensor cores take bfloat16 from sm_80, and the GPU is {gpu.arch}")
    if problem.groups > 1:
        raise Unsuitable(f"it takes one group, not {problem.groups}: use 'implicit_gemm'")
    if problem.out_channels > (most := launch.MAX_GRID[1] * 64):
        raise Unsuitable(f"it takes at most {most:,} output channels, not {problem.out_channels:,}")
    if not problem.z.size * problem.y.size * problem.x.size:
        raise Unsuitable("the image is empty: use 'implicit_gemm'")


def narrows(problem: ConvProblem) -> bool:
    """Either 16-bit float holds every 8-bit integer."""
    return problem.input_type.size > 1 and problem.input_type.native != problem.weight_type.native


def conversion(problem: ConvProblem, gpu: Gpu) -> Conversion:
    cells, padded = problem.input_pixels, round_up(problem.in_channels, CHUNK)
    if problem.input_strides.has_planes:
        name, block, per_block = "from_planes", (WARP, min(padded // CHUNK, 8), 1), WARP
    else:
        lanes = min(padded, WARP)
        name, block, per_block = "from_pixels", (lanes, 256 // lanes, 1), 256 // lanes
    types = {"INPUT": problem.input_type.native, "WEIGHT": problem.weight_type.native}
    kernel = launch.kernel(__file__, "channels_last", name, **types)
    launches = launch.cover(gpu, kernel, (ceil_div(cells, per_block), 1, 1), block)
    size = cells * padded * 2
    seconds = gpu.seconds(size / 4 + _PIXEL_INSTRUCTIONS * cells, 2 * size / SECTOR)
    return Conversion(launches, seconds, size)


def scattering_seconds(problem: ConvProblem, gpu: Gpu) -> float:
    """What a result in planes adds, since a warp's stores then split sectors."""
    outputs = problem.pixels * problem.out_channels * problem.result_strides.has_planes
    return gpu.seconds(0, outputs * _PLANE_STORE_BYTES / SECTOR) - gpu.seconds(0, 0)


def is_conversion(planned: Launch) -> bool:
    return planned.kernel.name in _CONVERSIONS


def converted(call: Recorder, problem: ConvProblem, planned: Launch, x: View) -> View:
    """`x` is on the GPU, with its channels last."""
    *shape, channels = x.shape
    padded = round_up(channels, CHUNK)
    result = call.scratch((*shape, padded), problem.weight_type.native)
    volume_stride, *strides = as_volume(x).element_strides
    sizes = problem.z.size, problem.y.size, problem.x.size, channels, padded
    pixels = np.int64(problem.input_pixels)
    call.launch(
        planned,
        Params(x, result, pixels, *sizes, np.int64(volume_stride), np.array(strides, np.int64)),
    )
    return result


def as_volume(view: View) -> View:
    """With the axes NDHWC, from those or from NHWC."""
    if view.ndim == 5:
        return view
    return view.viewed((len(view), 1, *view.shape[1:]), (view.strides[0], 0, *view.strides[1:]))
