"""How long a tiling takes.

A block's time is its tiles' steps along K, and the end of its last tile. A step takes as long as
the slowest of the things that it waits for, or a little longer when two are close. The constants
were fitted to timings of random layers on an H200, whose multiprocessors are an H100's.
"""

from collections.abc import Sequence
from typing import NamedTuple

from halotile._core.elements import Element, float32
from halotile._core.integers import ceil_div
from halotile._cuda.gpu import SECTOR, Gpu
from halotile._ops.conv.cuda.hopper.channels_last import converted_bytes
from halotile._ops.conv.cuda.hopper.shapes import MMA_M, TileShape
from halotile._ops.conv.cuda.hopper.tiling import MMA_K_BYTES, SLAB_BYTES, GemmTiling
from halotile._ops.conv.problem import ConvProblem

_HERTZ = 1.98e9
_LAUNCH = 2.24e-6  # seconds from one kernel's last store to the next one's first product
_PASS = 1.95e-6  # the same for a pass that only moves data
_FURTHER_LAYER = 2.52e-7  # more for each further layer that shares the launch
_THROTTLE = 0.23  # how much longer a cycle lasts if the tensor cores never rest

# Bytes a cycle.
_SHARED_RATE = 206  # of one multiprocessor
_L2_RATE = 12800  # to all of them
_L2_DISTINCT_RATE = 5550  # counting once what several ask for together
_L2_STORE_RATE = 2200
_LAST_STORE_RATE = 3050
_COPIED_STORES = 2.38  # how much longer they take, since they split sectors
# What a byte from L2 counts for.
_GATHER_COST = 1.43  # in im2col mode
_COPY_COST = 2.34  # if threads copy it
_SHORT_ROW_SAVING = 0.666  # the share of a slab's missing bytes that cost nothing
_SPLIT_COST = 1.69  # in a cluster, whose neighbouring blocks share no loads
_DRIFT, _MOST_DRIFT = 0.00108, 1.2  # more for each step of a tile, as blocks fall out of step
_WAVE_DRIFT = 0.0943  # likewise, as a power of the tiles that a block takes
_UNEVEN_COST = 1.12  # if the blocks that share an operand do not come in fours
_LOCKSTEP_COST = 1.17  # if both operands wait for one slot
_PLANES_COST = 1.12
_SHARING_COST = 1.24  # if other layers share the launch

# Cycles.
_LEAST_STEP, _LEAST_LOCKSTEP = 259, 157
_LOAD_LATENCY, _MISS_LATENCY = 788, 705
_CUTTING, _CUTTING_EXPOSED = 483, 0.685  # in float32, with this share of the products
_EPILOGUE = 1070
_SPLIT, _SPLIT_RANK = 1970, 308
_ROW_ACROSS_LINES, _ROW_ACROSS_SECTORS = 2.82, 4.09  # for TMA, if a plane is no multiple of those
# If threads copy the input: for a step, for each piece, and for each byte.
_COPY_STEP, _COPYING_IN, _COPYING_BYTE = 53, 0.418, 0.0267
# Cycles for each of a tile's outputs.
_STAGING = {True: 0.0831, False: 0.0278}  # by whether the warpgroups take alternate tiles
_SCATTERING, _SCATTERING_EXPOSED = 0.552, 0.386
_EXCHANGING = 0.415
_SWAPPED_STAGING, _PAIRED_SCATTERING = 0.719, 0.4  # shares of those
_COPYING_OUT, _COPYING_PIECE = 0.101, 0.0934  # if threads copy them: for each, and for each piece
_SHARED_COPYING = 0.818  # the share of that if the warpgroups halve a tile

_MEMORY_EFFICIENCY = 0.859
_PASS_EFFICIENCY = 0.758
_EVICTING_EFFICIENCY = 0.4  # low, since little of it hides behind the products
_REREADING = 0.0904  # the share of the input that comes twice if several tiles need it
_L2_SHARE = 0.508  # a layer of this share of the cache misses half the time
_GATHERED_STEP = 1.02  # how much longer a step takes if each tap is gathered
_STEP_SHARPNESS, _LAYER_SHARPNESS = 5.87, 2.82


class _Step(NamedTuple):
    cycles: float
    product_cycles: float


def seconds(problem: ConvProblem, gpu: Gpu, t: GemmTiling) -> float:
    """With the input's conversion, if there is one."""
    converting = pass_seconds(gpu, 2 * converted_bytes(problem, t.access.operand))
    return seconds_side_by_side([(problem, t)], gpu) + converting * t.access.converts


def seconds_side_by_side(layers: Sequence[tuple[ConvProblem, GemmTiling]], gpu: Gpu) -> float:
    """For one launch, whose layers read one input."""
    first, operand = layers[0][0], layers[0][1].access.operand
    x_bytes = max(_x_bytes(problem, operand) for problem, _ in layers)
    out_bytes = sum(_out_bytes(problem) for problem, _ in layers)
    weights = sum(problem.weights for problem, _ in layers)
    moved: float = x_bytes + weights * operand.size * (2 if operand == float32 else 1) + out_bytes
    missed = _missed(gpu, moved)
    moved += _REREADING * x_bytes * (sum(t.counts[3] for _, t in layers) > first.groups)
    storing = (
        out_bytes / _L2_STORE_RATE / _HERTZ * (_COPIED_STORES if layers[0][1].store_piece else 1)
    )
    moving = max(moved * missed / (_MEMORY_EFFICIENCY * gpu.bandwidth), storing)
    blocks = min(sum(t.blocks for _, t in layers), gpu.processors)
    cycles = busy = 0.0
    for problem, t in layers:
        step = _step(problem, t, blocks, missed, len(layers) > 1)
        cycles = max(cycles, _block_cycles(t, step.cycles, out_bytes))
        busy += step.product_cycles * ceil_div(t.steps, t.split) * t.tiles * t.split
    computing = (cycles + _THROTTLE * busy / gpu.processors) / _HERTZ
    launching = _LAUNCH + _FURTHER_LAYER * (len(layers) - 1)
    return launching + _slowest(_LAYER_SHARPNESS, computing, moving)


def evicting_seconds(layers: Sequence[ConvProblem], gpu: Gpu) -> float:
    """What launches in a row add to their own estimates, if L2 holds each but not them all."""
    each = [problem.bytes for problem in layers]
    missed = sum(size * (_missed(gpu, sum(each)) - _missed(gpu, size)) for size in each)
    return missed / (_EVICTING_EFFICIENCY * gpu.bandwidth)


def tile_cycles(problem: ConvProblem, gpu: Gpu, t: GemmTiling) -> float:
    """What each further tile adds to a block's time, on a busy GPU."""
    loop = ceil_div(t.steps, t.split) * _step(problem, t, gpu.processors, 0, True).cycles
    return _period(t, loop)


def least_seconds(
    problem: ConvProblem, gpu: Gpu, operand: Element, shape: TileShape, split: int
) -> float:
    """A quick bound, which no tiling with this shape and split beats in the model."""
    channel_tiles = problem.groups * ceil_div(problem.out_channels, shape.channels)
    tiles = ceil_div(problem.pixels, shape.pixels) * channel_tiles
    steps = ceil_div(problem.in_channels * operand.size, SLAB_BYTES) * problem.taps / split
    products = _products(problem, operand, shape) * shape.n / 2
    busy = products * steps * tiles * split / gpu.processors
    step = _slowest(_STEP_SHARPNESS, products, _LEAST_LOCKSTEP)
    cycles = ceil_div(tiles, gpu.clusters(split)) * steps * step
    cycles += _SPLIT + _EXCHANGING * shape.m * shape.n if split > 1 else _EPILOGUE
    return _LAUNCH + (cycles + _THROTTLE * busy) / _HERTZ


def pass_seconds(gpu: Gpu, moved: int) -> float:
    return _PASS + moved / (_PASS_EFFICIENCY * gpu.bandwidth)


def _missed(gpu: Gpu, moved: float) -> float:
    """The share of a launch's bytes that L2 does not hold."""
    return 1 / (1 + (_L2_SHARE * gpu.l2_bytes / moved) ** 4)


def _slowest(sharpness: float, *times: float) -> float:
    """A maximum with its corners rounded."""
    return float(sum(each**sharpness for each in times) ** (1 / sharpness))


def _products(problem: ConvProblem, operand: Element, shape: TileShape) -> float:
    """The `wgmma`s of an average step, each of which takes n / 2 cycles."""
    depth = problem.in_channels * operand.size
    per_slab = ceil_div(depth, MMA_K_BYTES) / ceil_div(depth, SLAB_BYTES)
    return per_slab * shape.m / MMA_M * (2 if operand == float32 else 1)


def _step(problem: ConvProblem, t: GemmTiling, blocks: int, missed: float, shares: bool) -> _Step:
    """If it `shares` its launch, some of the `blocks` run other layers."""
    rings, in_parts = t.rings, t.access.in_registers
    products = _products(problem, t.access.operand, t.shape)
    product_cycles = products * t.shape.n / 2
    taps = t.patch_taps
    row_cost = 1 - _SHORT_ROW_SAVING * (1 - t.depth * t.access.operand.size / SLAB_BYTES)
    x_bytes = t.patch_pixels * SLAB_BYTES / taps * (_GATHER_COST if t.patch == "gathered" else 1)
    x_bytes *= _COPY_COST if t.access.load_piece else row_cost
    weight_bytes = 0 if rings.weights_stay else rings.weight_bytes * row_cost
    operand_bytes = products * (t.shape.n + MMA_M * (not in_parts)) * MMA_K_BYTES
    sharers = min(t.counts[3], blocks)  # of one patch
    distinct_bytes = x_bytes * blocks / sharers + weight_bytes * sharers * t.split
    steps_ahead = (rings.patches * taps if rings.weights_stay else rings.weights) - 1
    l2_cost = _l2_cost(t) * (_SHARING_COST if shares else 1)
    cutting = _CUTTING + _CUTTING_EXPOSED * product_cycles
    cycles = _slowest(
        _STEP_SHARPNESS,
        product_cycles,
        (operand_bytes + x_bytes + weight_bytes) / _SHARED_RATE,
        (x_bytes + weight_bytes) * blocks / _L2_RATE * l2_cost,
        distinct_bytes / _L2_DISTINCT_RATE,
        (_LOAD_LATENCY + _MISS_LATENCY * missed) / steps_ahead,
        cutting if in_parts else _LEAST_LOCKSTEP if t.in_lockstep else _LEAST_STEP,
        _loading_cycles(problem, t),
    )
    is_gathered = t.patch == "gathered" and problem.taps > 1
    return _Step(cycles * (_GATHERED_STEP if is_gathered else 1), product_cycles)


def _l2_cost(t: GemmTiling) -> float:
    """What a byte counts for, which depends on how well the blocks' requests merge."""
    if t.split > 1:
        cost = _SPLIT_COST
    else:
        sharers = t.tiles // t.counts[3] if t.pixels_first else t.counts[3]
        cost = 1 + min(_DRIFT * t.steps, _MOST_DRIFT)
        cost *= _UNEVEN_COST if sharers > 2 and sharers % 4 else 1
    cost *= _LOCKSTEP_COST if t.in_lockstep else 1
    cost *= _PLANES_COST if t.access.reads_planes else 1
    return float(cost * (t.tiles * t.split / t.blocks) ** _WAVE_DRIFT)


def _loading_cycles(problem: ConvProblem, t: GemmTiling) -> float:
    """Of a step's input, if threads copy it or its rows straddle the cache's lines."""
    if not (piece := t.access.load_piece):
        plane = problem.input_strides.channel
        if not t.access.reads_planes or t.access.in_registers or plane % SLAB_BYTES == 0:
            return 0
        return t.pixels * (_ROW_ACROSS_SECTORS if plane % SECTOR else _ROW_ACROSS_LINES)
    filled = problem.in_channels / (t.steps * SLAB_BYTES // 2) if t.access.reads_planes else 1
    warps = 1 if t.stores_by_tma else 2
    return _COPY_STEP + t.pixels * SLAB_BYTES * filled * (
        _COPYING_IN / piece / warps + _COPYING_BYTE
    )


def _epilogue_cycles(t: GemmTiling) -> tuple[float, float]:
    """All of them, and those that also hold up the other warpgroup's loop."""
    outputs = t.pixels * t.channels
    staging = outputs * t.access.operand.size / 2 * _STAGING[t.shape.pingpong]
    staging *= _SWAPPED_STAGING if t.shape.swapped else 1
    if t.store == "scattered":
        scattered = outputs * (_PAIRED_SCATTERING if t.access.out.has_pairs else 1)
        return _EPILOGUE + staging + scattered * _SCATTERING, scattered * _SCATTERING_EXPOSED
    if not t.store_piece:
        return _EPILOGUE + staging, 0
    copying = outputs * (_COPYING_OUT + _COPYING_PIECE * 2 / t.store_piece)
    copying *= 1 if t.shape.pingpong else _SHARED_COPYING
    return _EPILOGUE + staging + copying, copying


def _period(t: GemmTiling, loop: float) -> float:
    epilogue, exposed = _epilogue_cycles(t)
    if t.shape.pingpong:  # one warpgroup's epilogue hides behind the other's loop
        return _slowest(_STEP_SHARPNESS, loop + exposed, (loop + epilogue) / 2)
    return loop + epilogue


def _block_cycles(t: GemmTiling, step: float, out_bytes: int) -> float:
    loop = ceil_div(t.steps, t.split) * step
    if t.split > 1:
        return loop + _SPLIT + _SPLIT_RANK * t.split + _EXCHANGING * t.pixels * t.channels
    waves = ceil_div(t.tiles, t.blocks)
    last = loop + _epilogue_cycles(t)[0] + out_bytes / waves / _LAST_STORE_RATE
    return (waves - 1) * _period(t, loop) + last


def _out_bytes(problem: ConvProblem) -> int:
    return problem.pixels * problem.groups * problem.out_channels * problem.result_type.size


def _x_bytes(problem: ConvProblem, operand: Element) -> int:
    """Those that are read."""
    pixels = min(problem.input_pixels, problem.pixels * problem.taps)
    return pixels * problem.groups * problem.in_channels * operand.size
