"""`patchify`: windows that tile the image, as a vision transformer's first layer has them.

One copy makes each window a pixel. It is no larger than the image, and leaves a dense 1×1 layer.
"""

import contextlib
from typing import Any

import numpy as np

from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._cuda.views import MOST_ALIGNMENT, View
from halotile._ops.conv.cuda import hopper, implicit_gemm, layer, tensor_cores
from halotile._ops.conv.cuda.narrow import operands
from halotile._ops.conv.cuda.narrow.tiling import BoxTiling
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder

_DENSE = [implicit_gemm.METHOD, *tensor_cores.METHODS, *hopper.METHODS]
_COPY_LAUNCH_SECONDS = 3e-6
_COPY_THREAD_SECONDS = 1.7e-9  # of a multiprocessor, for each thread of the copy


def schedule(problem: ConvProblem, gpu: Gpu) -> Schedule:
    if problem.groups > 1 or problem.taps == 1:
        raise Unsuitable("it needs one group, and more than one tap")
    for axis in problem.y, problem.x:
        if not axis.taps == axis.stride == axis.window or axis.before or axis.after:
            raise Unsuitable("the stride must equal the kernel's size, with no padding or dilation")
    pointwise = problem._replace(
        y=Axis(problem.y.outputs),
        x=Axis(problem.x.outputs),
        in_channels=problem.in_channels * problem.taps,
        layout="NHWC",
        input_type=problem.input_type.native,
    ).reading(None)
    product = _cheapest(pointwise, gpu)
    size = pointwise.pixels * pointwise.in_channels * pointwise.input_type.size
    line = (
        problem.x.taps
        * problem.input_type.size
        * (1 if _is_planar(problem) else problem.in_channels)
    )
    threads = size / (MOST_ALIGNMENT if line % MOST_ALIGNMENT == 0 else problem.input_type.size)
    copying = threads * _COPY_THREAD_SECONDS / gpu.processors + 2 * size / gpu.bandwidth
    seconds = _COPY_LAUNCH_SECONDS + copying
    inner = product.schedule
    shown = BoxTiling(
        (1, 1, inner.tiling.pixels), inner.tiling.channels, inner.tiling.depth, product
    )
    return Schedule({}, seconds + inner.seconds, size + inner.scratch_bytes, shown, inner.launches)


def build(plan: Plan) -> Any:
    problem: ConvProblem = plan.problem
    product: Plan = plan.schedule.tiling.details
    # A window keeps the order of the image's axes, so that the copy moves runs.
    is_planar = _is_planar(problem)
    order = (0, 1, 3, 5, 2, 4) if is_planar else (0, 1, 3, 2, 4, 5)

    def record(call: Recorder, x: View, weights: Weights, out: View, residual: View | None) -> None:
        image = layer.nhwc(problem, call.strided(x))
        windows = operands.split(image, 2, problem.x.outputs, problem.x.taps)
        windows = operands.split(windows, 1, problem.y.outputs, problem.y.taps)
        pixels = call.dense(windows.transpose(order), image.element, MOST_ALIGNMENT)
        pixels = pixels.viewed(product.problem.input_shape, (*pixels.strides[:3], pixels.itemsize))
        rows = weights.packed(("patchify", is_planar), lambda w: _as_rows(call, w, is_planar))
        residual = None if residual is None else layer.nhwc(problem, residual)
        product.runner(call, pixels, rows, layer.nhwc(problem, out), residual)

    return record


def _is_planar(problem: ConvProblem) -> bool:
    return operands.has_planes(problem.input_strides, problem.in_channels)


def _cheapest(problem: ConvProblem, gpu: Gpu) -> Plan:
    plans = []
    for method in (each for each in _DENSE if each.automatic):
        with contextlib.suppress(Unsuitable):
            if not (offer := method.schedule(problem, gpu)).narrows:
                plans.append(Plan(problem, gpu, method, offer, "it has the lowest estimated time"))
    if not plans:
        raise Unsuitable("no algorithm takes the 1×1 layer that is left")
    return min(plans, key=lambda plan: plan.schedule.seconds)


def _as_rows(call: Recorder, weights: Weights, is_planar: bool) -> Weights:
    plain: Any = weights.plain if is_planar else weights.plain.transpose((0, 2, 3, 1))
    shape = len(plain), plain.size // len(plain), 1, 1
    if isinstance(plain, np.ndarray):
        plain = np.ascontiguousarray(plain).reshape(shape)
    else:
        plain = call.dense(plain, plain.element.native)
        plain = plain.typed(plain.element, shape, (shape[1], 1, 1, 1))
    return Weights(plain, weights.bias, weights.slope, weights.facts._replace(shape=shape))


def _facts(plan: Plan) -> dict[str, str]:
    product: Plan = plan.schedule.tiling.details
    return {"1×1 layer": f"{product.problem.in_channels} channels, by {product.method.name}"}


METHOD = Method("patchify", "cuda", schedule, build, facts=_facts)
