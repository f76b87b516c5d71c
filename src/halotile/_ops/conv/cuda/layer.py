"""What the CUDA algorithms share: a layer as the parameters in layer.cuh, and how it is run."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Element
from halotile._core.integers import round_up
from halotile._core.plan import Plan, Unsuitable
from halotile._core.resident import DeviceArray
from halotile._cuda import launch
from halotile._cuda.launch import Kernel, Launch
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.transfers import Call, Operand, call_on

PLACE_BYTES = 16  # sizeof(Place)
POINTER_BYTES = 8
_MAX_COUNT = 2_000_000_000  # kernels hold these in 32 bits, with room for a step past the end


class Tiling(NamedTuple):
    """`Schedule.tiling`: one block's share of the matrix product."""

    pixels: int
    channels: int
    depth: int  # of one K tile


class Packing(NamedTuple):
    """How a kernel wants the weights: a row of (tap, channel) for each output channel."""

    element: Element
    inputs: int  # channels of each tap, zeros included
    depth: int
    rows: int


class Operands(NamedTuple):
    """A call's arrays on the GPU. `x` and `out` have their axes in the order NHWC."""

    x: DeviceArray
    weights: DeviceArray
    bias: DeviceArray | None
    slope: DeviceArray | None
    out: DeviceArray


def check(problem: ConvProblem) -> None:
    if problem.residual:
        raise Unsuitable("only the CPU adds a residual")
    counts = {
        "rows in the padded image": problem.y.before + problem.y.size + problem.y.after,
        "columns in the padded image": problem.x.before + problem.x.size + problem.x.after,
        "weights for each output": problem.taps * round_up(problem.inputs, 8),
        "output channels": problem.groups * problem.outputs,
    }
    for what, count in counts.items():
        if count > _MAX_COUNT:
            raise Unsuitable(f"there are {count:,} {what}, and a GPU's limit is {_MAX_COUNT:,}")


def kernel(
    stem: str, name: str, problem: ConvProblem, x: Element, weight: Element, /, **more: object
) -> Kernel:
    types = {"INPUT": x, "WEIGHT": weight, "SUM": problem.sum_type, "OUTPUT": problem.result_type}
    return launch.kernel(
        __file__, stem, name, **types, ACTIVATION=problem.activation or "none", **more
    )


def parameters(problem: ConvProblem, packing: Packing, operands: Operands) -> list[Any]:
    """LAYER_PARAMETERS."""
    sizes = [packing.inputs, problem.outputs, packing.depth]
    for axis in (problem.y, problem.x):
        sizes += axis.size, axis.outputs, axis.taps, axis.stride, axis.dilation, axis.before
    strides = map(np.int64, (*operands.x.steps, *operands.out.steps))
    return [*operands, np.int64(problem.pixels), *map(np.int32, sizes), *strides]


def runner(
    plan: Plan, packing: Packing, launch_all: Callable[[Call, Operands, Sequence[Launch]], None]
) -> Any:
    problem: ConvProblem = plan.problem
    order = (0, 1, 2, 3) if problem.layout == "NHWC" else (0, 2, 3, 1)
    device, sums = plan.machine.device, problem.sum_type

    def run(x: Operand, weights: Weights, out: Operand, residual: None) -> None:
        with call_on(plan.machine, x, weights.plain, weights.bias, weights.slope, out) as call:
            if weights.facts.prepared:
                taps = weights.packed((device, packing), lambda w: _packed(call, w, packing))
                terms = weights.packed((device, sums), lambda w: _terms(call, w, sums))
            else:  # their memory goes when the call ends
                taps, terms = _packed(call, weights, packing), _terms(call, weights, sums)
            source, target = call.strided(x), call.result(out, any_strides=True)
            operands = Operands(source.transpose(order), taps, *terms, target.transpose(order))
            launch_all(call, operands, plan.schedule.launches)

    return run


def _packed(call: Call, weights: Weights, packing: Packing) -> DeviceArray:
    element, inputs, depth, rows = packing
    steps = depth, 1, weights.plain.shape[3] * inputs, inputs
    return call.arranged(weights.plain, element, steps, rows * depth, keep=weights.facts.prepared)


def _terms(
    call: Call, weights: Weights, sums: Element
) -> tuple[DeviceArray | None, DeviceArray | None]:
    shape = weights.plain.shape[:1]

    def per_channel(values: Operand | None) -> DeviceArray | None:
        if values is None:
            return None
        if not isinstance(values, DeviceArray):
            values = np.broadcast_to(values, shape)
        elif values.shape != shape:
            values = values.viewed(shape, (0,))
        return call.dense(values, sums, keep=weights.facts.prepared)

    return per_channel(weights.bias), per_channel(weights.slope)
