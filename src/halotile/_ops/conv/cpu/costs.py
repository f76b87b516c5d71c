"""The cost model behind "auto": seconds on one core, from multiplications, bytes and cache sizes.

It counts cycles, of which each does two vector multiply-adds. It looks at shapes alone and never at
strides, so that an array and its clean copy get the same algorithm, and so the same bits.
"""

from bisect import bisect_left

from halotile._core.integers import ceil_div
from halotile._core.machine import CLOCK, Cpu
from halotile._ops.conv.cpu import search
from halotile._ops.conv.cpu.multiply import Panels, pixels_per_tile
from halotile._ops.conv.cpu.winograd_kernel import Blocks
from halotile._ops.conv.cpu.winograd_transforms import Transform
from halotile._ops.conv.problem import ConvProblem

L3_BYTES, MEMORY_BYTES = 20, 5  # per cycle and core
_OWN_L2, _OWN_L3 = 0.5, 0.25  # the shares that Winograd's planes and any weights can count on
STAGING = {"NHWC": 2, "NCHW": 6}  # cycles to move a vector into a patch, or out of a buffer
LONE_VECTOR = 1.25  # the slowing of a register tile one vector wide: each product takes a load
_SMOOTH = ("silu", "gelu", "gelu_tanh")  # the activations that take an exponential
_SMOOTH_CYCLES = 8  # for a vector
_INPUT_CYCLES, _OUTPUT_CYCLES = 6, 3  # for a vector of a Winograd tile's points, to transform it
_SPILL_CYCLES = 5  # more, if its plane has left the L2 cache
_COLLIDING_BYTES = 2048  # channels that lie a multiple of this apart share a few sets of L1
_CELL_CYCLES, _COLLIDING_CYCLES = 3, 14  # to copy one cell
_SUM_CYCLES = 1.5  # to start a vector of sums, and to store it
_PASS_CYCLES = 50  # to start a panel
_STRIDED = 1.15  # a margin: a stride saves little, and its larger weights need a quiet L3 cache
_WINOGRAD_CALL = 6000  # cycles in Python, to make and read its flags


def implicit_gemm(p: ConvProblem, cpu: Cpu, panels: Panels) -> float:
    in_vectors, out_vectors = _vectors(p, cpu, p.in_channels), _vectors(p, cpu, p.out_channels)
    vectors = p.groups * p.taps * p.in_channels * out_vectors
    size = vectors * cpu.target.vector_bytes
    products = vectors * per_weight(p, p.pixels, p.pixels, size, cpu) * _slowing(p, cpu, panels)
    products *= unskipped(p)
    cells = p.z.taps * min(p.y.stride, p.y.taps) * min(p.x.stride, p.x.taps)  # for each pixel
    reading = cells * (in_vectors * STAGING[p.layout] + p.in_channels * p.sum_type.size / L3_BYTES)
    moving = p.groups * p.pixels * (reading + out_vectors * STAGING[p.layout])
    return (products + moving + _packing(p, cpu, p.taps) + _activating(p, cpu)) / CLOCK


def unskipped(p: ConvProblem) -> float:
    """The share of its products that `implicit_gemm` makes: a strided volume's padding has none."""
    z = p.z
    if z.stride == 1 or z.taps == 1 or not z.outputs:
        return 1
    starts = (tap * z.dilation - z.before for tap in range(z.taps))
    reads = (range(start, start + z.outputs * z.stride, z.stride) for start in starts)
    inside = sum(bisect_left(planes, z.size) - bisect_left(planes, 0) for planes in reads)
    return inside / (z.taps * z.outputs)


def winograd(p: ConvProblem, cpu: Cpu, spec: Transform, blocks: float) -> float:
    """`blocks` is the cycles of them all."""
    packing = _packing(p, cpu, spec.points * spec.all_folds(p))
    blocks *= _STRIDED if any(axis.stride > 1 for axis in p.axes) else 1
    return (blocks + packing + _activating(p, cpu) + _WINOGRAD_CALL) / CLOCK


def winograd_block(
    p: ConvProblem, cpu: Cpu, panels: Panels, spec: Transform, blocks: Blocks, tiles: int
) -> float:
    """The cycles of one task, in a layer of so many tiles."""
    lanes, depth = cpu.target.lanes(p.sum_type), spec.all_folds(p) * p.in_channels
    in_vectors = blocks.input_rows(p, spec) * ceil_div(p.in_channels, lanes)
    width = ceil_div(blocks.channels, lanes)
    planes = spec.points * max(in_vectors, blocks.rows * width) * cpu.target.vector_bytes
    weights = spec.points * p.groups * depth * panels.padded * p.sum_type.size
    # Even small weights are fetched anew once the planes have pushed them out.
    size = weights if weights + planes < 0.8 * cpu.l2 else max(weights, cpu.l2)
    rows = search.covered(blocks.rows, pixels_per_tile(panels.width // lanes, cpu.target))
    products = depth * width * per_weight(p, rows, tiles, size, cpu) * _slowing(p, cpu, panels)
    products += rows * width * _SUM_CYCLES
    spilling = _SPILL_CYCLES * max(0, 1 - _OWN_L2 * cpu.l2 / planes)
    transforms = in_vectors * (_INPUT_CYCLES + _staging_points(p, lanes) + spilling)
    transforms += blocks.rows * width * (_OUTPUT_CYCLES + spilling)
    passes = ceil_div(blocks.channels, panels.width) * _PASS_CYCLES
    cells = in_vectors * spec.y.advance * spec.x.advance
    moving = (cells + blocks.rows * width * spec.rows * spec.columns) * STAGING[p.layout]
    return spec.points * (products + transforms + passes) + moving


def _staging_points(p: ConvProblem, lanes: int) -> float:
    """Cycles for a vector of a Winograd tile. In NCHW a dilated tile is copied cell by cell."""
    if p.layout == "NHWC" or p.x.dilation == 1 or p.x.taps == 1:
        return STAGING[p.layout] if p.in_channels < lanes else 0
    channel_bytes = p.z.size * p.y.size * p.x.size * p.sum_type.size
    collide = p.x.dilation > 2 and channel_bytes % _COLLIDING_BYTES == 0
    return min(p.in_channels, lanes) * (_COLLIDING_CYCLES if collide else _CELL_CYCLES)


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
    cold = (
        min(1, rows / max(all_rows, 1)) if p.evicted else 0
    )  # the share of fetches that are the first
    fetching = cpu.target.vector_bytes * (cold / MEMORY_BYTES + (1 - cold) / _bandwidth(size, cpu))
    arithmetic = max(rows, 5) / 2
    return max(arithmetic, fetching) + min(arithmetic, fetching) / 3


def per_activation(p: ConvProblem) -> float:
    """Cycles for one vector."""
    return _SMOOTH_CYCLES if p.activation in _SMOOTH else 0


def _slowing(p: ConvProblem, cpu: Cpu, panels: Panels) -> float:
    return LONE_VECTOR if panels.width == cpu.target.lanes(p.sum_type) else 1


def _packing(p: ConvProblem, cpu: Cpu, planes: int) -> float:
    """Reading the weights and writing them to fresh memory, unless that is done once for all."""
    size = p.weights // p.taps * (p.taps + 2 * planes) * p.sum_type.size
    return 0 if p.prepared else size / _bandwidth(size, cpu)


def _activating(p: ConvProblem, cpu: Cpu) -> float:
    return p.pixels * _vectors(p, cpu, p.groups * p.out_channels) * per_activation(p)


def _vectors(p: ConvProblem, cpu: Cpu, channels: int) -> int:
    return ceil_div(channels, cpu.target.lanes(p.sum_type))


def _bandwidth(size: int, cpu: Cpu) -> float:
    """Bytes a cycle, of so many that are read again and again."""
    if size < 0.8 * cpu.l2:
        return 3 * L3_BYTES
    near = min(1, _OWN_L3 * cpu.l3 / size)
    return 1 / (near / L3_BYTES + (1 - near) / MEMORY_BYTES)
