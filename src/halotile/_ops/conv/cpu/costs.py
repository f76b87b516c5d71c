"""The cost model behind "auto": seconds on one core, from multiplications, bytes and cache sizes.

It counts cycles, of which each does two vector multiply-adds. It looks at shapes alone and never at
strides, so that an array and its clean copy get the same algorithm, and so the same bits.
"""

from halotile._core.integers import ceil_div, even_part
from halotile._core.machine import CLOCK, Cpu
from halotile._ops.conv.cpu import folds
from halotile._ops.conv.cpu.multiply import Panels
from halotile._ops.conv.cpu.winograd_transforms import Transform
from halotile._ops.conv.problem import ConvProblem

L3_BYTES, MEMORY_BYTES = 20, 8  # per cycle and core
STAGING = {"NHWC": 2, "NCHW": 6}  # cycles to move a vector into a patch, or out of a buffer
_SMOOTH = ("silu", "gelu", "gelu_tanh")  # the activations that take an exponential
_SMOOTH_CYCLES = 8  # for a vector
_UNSHARED = 0.2  # of the slices at the two ends of a block, for each of its outputs along z
_LEAST_BLOCK = 24  # tiles
_WINOGRAD_CALL = 6000  # cycles in Python, to make and read its flags


def implicit_gemm(p: ConvProblem, cpu: Cpu, panels: Panels) -> float:
    in_vectors, out_vectors = _vectors(p, cpu, p.in_channels), _vectors(p, cpu, p.out_channels)
    products = _multiplying(p, cpu, panels, p.pixels, p.taps * p.in_channels * out_vectors)
    moving = p.groups * p.pixels * (p.z.taps * in_vectors + out_vectors) * STAGING[p.layout]
    return (products + moving + _packing(p, cpu, p.taps) + _activating(p, cpu)) / CLOCK


def winograd(p: ConvProblem, cpu: Cpu, panels: Panels, spec: Transform, tiles: int) -> float:
    in_vectors, out_vectors = _vectors(p, cpu, p.in_channels), _vectors(p, cpu, p.out_channels)
    planes, count = spec.points, spec.all_folds(p)
    # The weights are fetched again for each block of tiles, whose planes stay near the core.
    fitting = 2 * cpu.l2 // (planes * spec.plane_folds(p) * in_vectors * cpu.target.vector_bytes)
    # A block spans outputs along z only if they share slices.
    joinable = tiles if folds.shares_slices(p) else tiles // max(p.z.outputs, 1)
    rows = even_part(max(joinable, 1), max(fitting, _LEAST_BLOCK))
    products = (
        _multiplying(p, cpu, panels, rows, planes * count * p.in_channels * out_vectors)
        * tiles
        / rows
    )
    slices = 1 + (p.z.taps - 1) * (_UNSHARED if folds.shares_slices(p) else 1)
    is_staged = p.in_channels < cpu.target.lanes(p.sum_type)
    per_point = 8 if is_staged else 5
    reading = planes * per_point + spec.y.advance * spec.x.advance * STAGING[p.layout]
    writing = planes * 5 + spec.rows * spec.columns * STAGING[p.layout]
    transforms = tiles * (
        slices * spec.plane_folds(p) * in_vectors * reading + out_vectors * writing
    )
    passes = planes * panels.number * (100 + 4 * tiles)  # to start, and to store sums
    fixed = _packing(p, cpu, planes * count) + _activating(p, cpu) + _WINOGRAD_CALL
    return (products + p.groups * (transforms + passes) + fixed) / CLOCK


def lanewise(p: ConvProblem, cpu: Cpu) -> float:
    vectors = (
        p.pixels * _vectors(p, cpu, p.groups * p.in_channels) * (p.out_channels // p.in_channels)
    )
    lanes = cpu.target.lanes(p.sum_type)
    # Then each lane is stored alone.
    apart = lanes % (p.out_channels // p.in_channels) and p.layout == "NHWC"
    storing = lanes * 2 if apart else STAGING[p.layout]
    per_vector = 0.6 * p.taps * p.in_channels + STAGING[p.layout] + storing
    return (vectors * per_vector + _activating(p, cpu)) / CLOCK


def im2col(p: ConvProblem, cpu: Cpu) -> float:
    products = p.flops / 4 / cpu.target.lanes(p.sum_type)
    return (products + 2 * p.im2col_bytes / _bandwidth(p.im2col_bytes, cpu)) / CLOCK


def per_weight(p: ConvProblem, rows: int, all_rows: int, size: int, cpu: Cpu) -> float:
    """Cycles for one vector out of `size` bytes of weights, fetched while others multiply rows."""
    cold = rows / max(all_rows, 1) if p.evicted else 0  # the share of fetches that are the first
    fetching = cpu.target.vector_bytes * (cold / MEMORY_BYTES + (1 - cold) / _bandwidth(size, cpu))
    arithmetic = max(rows, 5) / 2
    return max(arithmetic, fetching) + min(arithmetic, fetching) / 3


def _multiplying(p: ConvProblem, cpu: Cpu, panels: Panels, rows: int, vectors: int) -> float:
    one_wide = panels.width == cpu.target.lanes(p.sum_type)  # then loads are the limit
    size = p.groups * vectors * cpu.target.vector_bytes
    return p.groups * vectors * per_weight(p, rows, rows, size, cpu) * (1.4 if one_wide else 1)


def _packing(p: ConvProblem, cpu: Cpu, planes: int) -> float:
    """Reading the weights and writing them to fresh memory, unless that is done once for all."""
    size = p.weights // p.taps * (p.taps + 2 * planes) * p.sum_type.size
    return 0 if p.prepared else size / _bandwidth(size, cpu)


def _activating(p: ConvProblem, cpu: Cpu) -> float:
    vectors = p.pixels * _vectors(p, cpu, p.groups * p.out_channels)
    return vectors * _SMOOTH_CYCLES if p.activation in _SMOOTH else 0


def _vectors(p: ConvProblem, cpu: Cpu, channels: int) -> int:
    return ceil_div(channels, cpu.target.lanes(p.sum_type))


def _bandwidth(size: int, cpu: Cpu) -> float:
    return 3 * L3_BYTES if size < cpu.l2 / 2 else L3_BYTES if size < 0.6 * cpu.l3 else MEMORY_BYTES
