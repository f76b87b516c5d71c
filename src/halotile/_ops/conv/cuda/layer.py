"""What the CUDA algorithms share: a layer's weights and epilogue, and the struct in layer.cuh."""

from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Element, cast
from halotile._core.integers import round_up
from halotile._core.plan import Unsuitable
from halotile._cuda import launch
from halotile._cuda.launch import Kernel
from halotile._cuda.views import View, dense_strides
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Operand, Recorder

PLACE_BYTES = 16  # sizeof(Place)
POINTER_BYTES = 8
_MAX_COUNT = 2_000_000_000  # kernels hold these in 32 bits, with room for a step past the end


class GemmTiling(NamedTuple):
    """`Schedule.tiling`: one block's share of the matrix product."""

    pixels: int
    channels: int
    depth: int  # of one K tile


class Packing(NamedTuple):
    """How a kernel wants the weights: a row of (tap, channel) for each output channel."""

    element: Element
    in_channels: int  # channels of each tap, zeros included
    depth: int
    rows: int


class Epilogue(NamedTuple):
    """As epilogue.cuh has it."""

    bias: View | None
    slopes: View | None
    residual: View | None
    slope: np.generic
    bias_is_output: int


class AxisParams(NamedTuple):
    size: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    before: int


class Layer(NamedTuple):
    """As layer.cuh has it."""

    source: View
    weights: View
    out: View
    epilogue: Epilogue
    pixels: np.int64
    in_channels: int
    out_channels: int
    depth: int
    y: AxisParams
    x: AxisParams
    in_strides: np.ndarray[tuple[int, ...], np.dtype[np.int64]]
    out_strides: np.ndarray[tuple[int, ...], np.dtype[np.int64]]
    z: AxisParams
    in_plane: np.int64
    out_plane: np.int64


def check(problem: ConvProblem) -> None:
    counts = {
        "planes in the padded volume": problem.z.before + problem.z.size + problem.z.after,
        "rows in the padded image": problem.y.before + problem.y.size + problem.y.after,
        "columns in the padded image": problem.x.before + problem.x.size + problem.x.after,
        "weights for each output": problem.taps * round_up(problem.in_channels, 8),
        "output channels": problem.groups * problem.out_channels,
    }
    for what, count in counts.items():
        if count > _MAX_COUNT:
            raise Unsuitable(f"there are {count:,} {what}, and a GPU's limit is {_MAX_COUNT:,}")


def kernel(
    module: str,
    stem: str,
    name: str,
    problem: ConvProblem,
    x: Element,
    weight: Element,
    /,
    **more: object,
) -> Kernel:
    """As `launch.kernel`, with the -D values of layer.cuh and epilogue.cuh."""
    types = {"INPUT": x, "WEIGHT": weight, "SUM": problem.sum_type, "OUTPUT": problem.result_type}
    finish = {"ACTIVATION": problem.activation or "none", "RESIDUAL": problem.residual}
    volume = {"VOLUME": 1} if problem.kind.rank == 3 else {}
    return launch.kernel(module, stem, name, **types, **finish, **volume, **more)


def place_bytes(problem: ConvProblem) -> int:
    return PLACE_BYTES * (2 if problem.kind.rank == 3 else 1)


def nhwc(problem: ConvProblem, view: View) -> View:
    """With its channels last."""
    return view if problem.layout == "NHWC" else view.transpose((0, *range(2, view.ndim), 1))


def packed(call: Recorder, weights: Weights, packing: Packing) -> View:
    element, in_channels, depth, rows = packing
    strides = depth, 1, *(in_channels * stride for stride in dense_strides(weights.plain.shape[2:]))

    def pack(weights: Weights) -> View:
        return call.arranged(weights.plain, element, strides, rows * depth, weights.facts.prepared)

    return weights.packed(packing, pack)


def epilogue(
    call: Recorder, problem: ConvProblem, weights: Weights, residual: View | None
) -> Epilogue:
    """`residual` has the strides of the result, as `Recorder.like` gives it."""
    sums, shape = problem.sum_type, weights.plain.shape[:1]

    def per_channel(name: str, values: Operand | None) -> View | None:
        if values is None:
            return None
        if values.shape != shape:  # one slope, which is on the GPU
            assert isinstance(values, View)
            values = values.viewed(shape, (0,))
        return weights.packed(
            (name, sums), lambda w: call.dense(values, sums, keep=w.facts.prepared)
        )

    slopes: Operand | None = weights.slope
    slope = cast(np.zeros(1), sums)[0]
    if isinstance(slopes, np.ndarray) and slopes.size == 1:
        slope, slopes = cast(slopes.reshape(1), sums)[0], None
    bias: Operand | None = weights.bias
    is_output = isinstance(bias, View) and bias.element == problem.result_type
    if bias is not None and is_output:
        placed: View | None = call.dense(bias, problem.result_type)
    else:
        placed = per_channel("bias", bias)
    return Epilogue(placed, per_channel("slopes", slopes), residual, slope, is_output)


def params(
    call: Recorder,
    problem: ConvProblem,
    packing: Packing,
    source: View,
    weights: Weights,
    out: View,
    residual: View | None,
) -> Layer:
    """`source` is on the GPU, with the axes NHWC. The others are as `record` was given them."""
    target = call.result(out, any_strides=True)
    (in_strides, in_plane), (out_strides, out_plane) = map(
        _strides, (source, nhwc(problem, target))
    )
    return Layer(
        source,
        packed(call, weights, packing),
        target,
        epilogue(call, problem, weights, call.like(residual, target)),
        np.int64(problem.pixels),
        packing.in_channels,
        problem.out_channels,
        packing.depth,
        _axis(problem.y),
        _axis(problem.x),
        in_strides,
        out_strides,
        _axis(problem.z),
        in_plane,
        out_plane,
    )


def _axis(axis: Axis) -> AxisParams:
    return AxisParams(axis.size, axis.outputs, axis.taps, axis.stride, axis.dilation, axis.before)


def _strides(view: View) -> tuple[Any, np.int64]:
    image, *plane, row, pixel, channel = view.element_strides
    return np.array([image, row, pixel, channel], np.int64), np.int64(sum(plane))
