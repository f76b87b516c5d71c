"""`im2col`: the baseline, which writes every window out before it multiplies."""

from typing import Any, NamedTuple

from halotile._core.integers import ceil_div
from halotile._core.plan import Method, Plan, Schedule
from halotile._cuda import launch
from halotile._cuda.gpu import Gpu
from halotile._cuda.views import View
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.cuda.layer import PLACE_BYTES, Layer
from halotile._ops.conv.cuda.tensor_cores import fragments, operands
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder

_EXPANDED = 8  # as in im2col.cu
_CYCLES = 500  # of a K tile


class Params(NamedTuple):
    layer: Layer
    columns: View


def schedule(problem: ConvProblem, gpu: Gpu) -> Schedule:
    operands.check(problem, gpu)
    types = problem.input_type.native, problem.weight_type.native
    expand = layer.kernel(__file__, "im2col", "im2col_expand", problem, *types)
    grid = ceil_div(problem.pixels, _EXPANDED), 1, 1
    launches = launch.cover(gpu, expand, grid, (256, 1, 1), _EXPANDED * PLACE_BYTES)
    multiply, grid = expand._replace(name="im2col_multiply"), fragments.grid(problem)
    launches += launch.cover(gpu, multiply, grid, fragments.BLOCK, fragments.SHARED_BYTES)
    scratch = problem.pixels * fragments.packing(problem, problem.in_channels).depth * 2
    seconds = gpu.seconds(scratch / 4, scratch / 8) + fragments.seconds(problem, gpu, _CYCLES)
    return Schedule({}, seconds, scratch, fragments.TILING, launches, operands.narrows(problem))


def build(plan: Plan) -> Any:
    problem: ConvProblem = plan.problem
    packing = fragments.packing(problem, problem.in_channels)

    def record(call: Recorder, x: View, weights: Weights, out: View, residual: View | None) -> None:
        x = layer.nhwc(problem, call.strided(x))
        params = Params(
            layer.params(call, problem, packing, x, weights, out, residual),
            call.scratch((problem.pixels, packing.depth), packing.element),
        )
        for each in plan.schedule.launches:
            call.launch(each, params)

    return record


METHOD = Method("im2col", "cuda", schedule, build, automatic=False)
