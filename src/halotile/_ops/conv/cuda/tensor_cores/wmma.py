"""`wmma`: implicit GEMM through CUDA's WMMA interface, with tables of coordinates."""

from typing import Any

from halotile._core import arguments
from halotile._core.elements import Element
from halotile._core.plan import Method, Plan, Schedule
from halotile._cuda import launch
from halotile._cuda.gpu import Gpu
from halotile._cuda.views import View
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.cuda.layer import PLACE_BYTES
from halotile._ops.conv.cuda.tensor_cores import fragments, operands
from halotile._ops.conv.cuda.tensor_cores.fragments import TILING
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder

_LEAST_PLANES = 16  # channels; fewer are read where they lie
_CYCLES = {True: 550, False: 1500}  # of a K tile, by whether its cells are loaded in runs


def schedule(problem: ConvProblem, gpu: Gpu, tables: Any = True) -> Schedule:
    operands.check(problem, gpu)
    tables = arguments.one_of(tables, "tables", (True, False))
    weight = problem.weight_type.native
    # In planes, a tap's sideways shift starts every load in the middle of a sector.
    if problem.input_strides.has_planes and problem.in_channels >= _LEAST_PLANES:
        conversion, x, run = operands.conversion(problem, gpu), weight, operands.CHUNK
    else:
        conversion, x = operands.Conversion(), problem.input_type.native
        run = _run(x, problem.in_channels, problem.input_strides, alignment=16)
    kernel = layer.kernel(__file__, "wmma", "conv_wmma", problem, x, weight, TABLES=tables, RUN=run)
    shared = fragments.SHARED_BYTES + tables * (TILING.pixels + 2 * TILING.depth) * PLACE_BYTES
    launches = launch.cover(gpu, kernel, fragments.grid(problem), fragments.BLOCK, shared)
    seconds = fragments.seconds(problem, gpu, _CYCLES[run > 1])
    return Schedule(
        {"tables": tables},
        conversion.seconds + seconds + operands.scattering_seconds(problem, gpu),
        conversion.scratch_bytes,
        TILING,
        conversion.launches + launches,
        operands.narrows(problem),
    )


def build(plan: Plan) -> Any:
    problem: ConvProblem = plan.problem

    def record(call: Recorder, x: View, weights: Weights, out: View, residual: View | None) -> None:
        x, launches = layer.nhwc(problem, call.strided(x)), list(plan.schedule.launches)
        if operands.is_conversion(launches[0]):
            x = operands.converted(call, problem, launches.pop(0), x)
        channels = x.shape[3]
        packing = fragments.packing(problem, channels)
        params = layer.params(call, problem, packing, x, weights, out, residual)
        run = _run(x.element, channels, x.strides, x.alignment)
        for each in launches:
            call.launch(each._replace(kernel=each.kernel.given(RUN=run)), params)

    return record


def _run(element: Element, channels: int, strides: tuple[int, ...], alignment: int) -> int:
    """The channels that one load can take. `strides` are in bytes, for the axes NHWC."""
    run = min(16 // element.size, operands.CHUNK)
    *outer, inner = strides
    is_aligned = not any(number % (run * element.size) for number in (*outer, alignment))
    return run if is_aligned and inner == element.size and channels % run == 0 else 1


METHOD = Method("wmma", "cuda", schedule, build)
