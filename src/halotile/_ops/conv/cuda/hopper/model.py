"""How long a tiling takes."""

from halotile._core.elements import float32
from halotile._core.integers import ceil_div
from halotile._cuda.gpu import Gpu
from halotile._ops.conv.cuda.hopper.tiling import SLAB_BYTES, GemmTiling
from halotile._ops.conv.problem import ConvProblem


def seconds(problem: ConvProblem, gpu: Gpu, t: GemmTiling) -> float:
    shape, rings = t.shape, t.rings
    m, n = shape.m, shape.n
    loaded = rings.weight_bytes * (not rings.weights_stay)
    loaded += t.patch_pixels * SLAB_BYTES // (1 if t.is_flat else problem.taps)
    mmas = ceil_div(problem.inputs * t.access.operand.size, 32) * problem.taps / t.steps
    mmas *= 2 if t.access.operand == float32 else 1
    step = max(mmas * m / 64 * max(n / 2, 17 + n / 3.75), loaded / 48, 265) + loaded / 2000
    waves = ceil_div(t.tiles, gpu.clusters(t.split))
    epilogue = m * n * (0.17 + (0 if shape.pingpong else 0.013 * (waves - 1)))
    cycles = waves * ceil_div(t.steps, t.split) * step + epilogue + 2800 * (t.split > 1)
    return 2.7e-6 + cycles / 1.63e9 + 0.3 * problem.bytes / gpu.bandwidth


def pass_seconds(gpu: Gpu, size: int) -> float:
    return 1.5e-6 + size / gpu.bandwidth
