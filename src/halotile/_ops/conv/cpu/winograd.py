"""3×3 layers by Winograd's F(4×4, 3×3), which multiplies 36 times for 16 outputs and not 144.

F(2×2, 3×3) multiplies 16 times for 4. It wins on small images, where the weights must stream.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from halotile._core import arguments
from halotile._core.elements import Array
from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cpu.compiler import compiled
from halotile._cpu.pool import Job
from halotile._ops.conv.cpu import costs, endings, implicit_gemm, multiply, packing, patches, tiles
from halotile._ops.conv.cpu import winograd_transforms as transforms
from halotile._ops.conv.cpu.frame import Frame, ceil_div, launch, round_up
from halotile._ops.conv.cpu.multiply import Panels, Routines
from halotile._ops.conv.cpu.winograd_kernel import (
    STAGED_CHANNELS,
    Blocks,
    Numbers,
    Scratch,
    Side,
    convolve_block,
)
from halotile._ops.conv.cpu.winograd_transforms import Transform
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Runner, Weights

_BLOCK = 128  # input channels summed before they join the rest; it cuts the error sixfold at 2048
_MOST_TILES = 96
_MOST_SCRATCH = 12 << 20
_STAGED_TILES = 16


def tiles_along(axis: Axis, m: int) -> int:
    """With a dilation d, the tiles of d interleaved grids cover each m·d outputs."""
    whole, rest = divmod(axis.outputs, m * axis.dilation)
    return whole * axis.dilation + min(rest, axis.dilation)


def _tile_count(p: ConvProblem, m: int) -> int:
    return p.batch * tiles_along(p.y, m) * tiles_along(p.x, m)


def schedule(p: ConvProblem, cpu: Cpu, tile: int = 0, vectors: int = 0) -> Schedule:
    """Knobs: the outputs along a tile (2 or 4) and a panel's width. 0 lets the model choose."""
    if any((axis.taps, axis.stride) != (3, 1) for axis in (p.y, p.x)):
        raise Unsuitable(
            f"it needs a 3×3 kernel and stride 1, and this is {p.y.taps}×{p.x.taps} "
            f"with stride {p.y.stride, p.x.stride}"
        )
    panels = multiply.panels_for(p, vectors, cpu.target)
    sizes = [arguments.one_of(tile, "the knob tile", (2, 4))] if tile else [2, 4]
    seconds, m = min((costs.winograd(p, cpu, panels, m, _tile_count(p, m)), m) for m in sizes)
    blocks = _blocks(p, m, panels, tiles.useful(cpu, seconds))
    scratch = _scratch(p, m, blocks, cpu).end
    if scratch > _MOST_SCRATCH:
        raise Unsuitable(f"the planes of {p.inputs:,} input channels would outgrow the caches")
    knobs = {"tile": m, "vectors": panels.width // cpu.target.lanes(p.sum_type)}
    return Schedule(knobs, seconds, scratch, blocks)


def variants(p: ConvProblem, cpu: Cpu) -> Iterator[dict[str, Any]]:
    for m, vectors in itertools.product((4, 2), multiply.vector_choices(p, cpu.target)[-3:]):
        yield {"tile": m, "vectors": vectors}


def _scratch(p: ConvProblem, m: int, blocks: Blocks, cpu: Cpu) -> Scratch:
    n, size, rows = m + 2, p.sum_type.size, blocks.tiles
    # Odd numbers of cache lines, so that neither rows nor planes crowd into a few sets.
    pitch = 64 * (ceil_div(max(p.inputs, blocks.channels) * size, 64) | 1)
    plane = pitch * (multiply.covered(rows) | 1)
    staged = round_up(16 * (rows + multiply.MOST_PIXELS), 64)
    planes = staged + n * (_STAGED_TILES * m + 16) * STAGED_CHANNELS * size
    return Scratch(staged, planes, plane, pitch, planes + (n * n + 1) * plane)


def _blocks(p: ConvProblem, m: int, panels: Panels, cpu: Cpu) -> Blocks:
    count, lanes = _tile_count(p, m), cpu.target.lanes(p.sum_type)
    weights = (m + 2) ** 2 * p.groups * p.inputs * panels.padded * p.sum_type.size

    def cycles(blocks: Blocks) -> tuple[bool, float]:
        scratch = _scratch(p, m, blocks, cpu).end
        inputs, outputs = ceil_div(p.inputs, lanes), ceil_div(blocks.channels, lanes)
        products = p.inputs * outputs * costs.per_weight(p, blocks.tiles, count, weights, cpu)
        planes = (m + 2) ** 2 * blocks.tiles * max(inputs, outputs) * cpu.target.vector_bytes
        # Weights that fit stay in L2 beside the planes, and larger ones stream through part of it.
        cached = planes + (weights if weights < 0.7 * cpu.l2 else cpu.l2 / 4) < 0.8 * cpu.l2
        task = products + blocks.tiles * (inputs + outputs) * (4 if cached else 6)
        tasks = p.groups * ceil_div(count, blocks.tiles) * ceil_div(p.outputs, blocks.channels)
        too_big = scratch > _MOST_SCRATCH
        return too_big, scratch if too_big else tiles.busiest(tasks, 0.05, cpu) * task

    widths = [n * panels.width for n in tiles.even_parts(panels.number, panels.number, cpu)]
    heights = tiles.even_parts(count, min(count, _MOST_TILES), cpu)
    return min((Blocks(t, min(w, p.outputs)) for t in heights for w in widths), key=cycles)


def build(plan: Plan) -> Runner:
    p: ConvProblem = plan.problem
    cpu, blocks = plan.machine, plan.schedule.tiling
    m, target, element = plan.schedule.knobs["tile"], cpu.target, p.sum_type
    panels, spec = (
        multiply.panels_for(p, plan.schedule.knobs["vectors"], target),
        Transform(element, m),
    )
    lanes, ending = target.lanes(element), endings.Ending.from_registers(p)
    y, x = (Side(tiles_along(a, m), a.outputs, a.dilation, a.before) for a in (p.y, p.x))
    load = patches.loader(p.input_type, element, p.input_strides, x.dilation, target)
    store = endings.storer(p, target, column_step=x.dilation)
    count, parts = _tile_count(p, m), ceil_div(p.outputs, blocks.channels)
    block = ceil_div(p.inputs, ceil_div(p.inputs, _BLOCK))
    numbers = Numbers(
        Frame(p.input_strides, p.y.size, p.x.size, load, p.result_strides, store),
        *(y, x, _scratch(p, m, blocks, cpu), panels, Routines.of(panels, element, None, target)),
        blocks,
        *(count, parts, panels.padded, p.inputs, block),
        compiled(transforms.transform_input, spec, target),
        compiled(transforms.transform_output, spec._replace(ending=ending), target)
        if ending
        else 0,
        compiled(transforms.transform_output, spec, target),
        patches.readable_in_place(p) and p.inputs >= lanes,
        _STAGED_TILES if x.dilation == 1 else 1,
    )
    job = Job(
        compiled(convolve_block, spec, target),
        numbers,
        tasks=p.groups * parts * ceil_div(count, blocks.tiles),
        seconds=plan.schedule.seconds,
        scratch_bytes=plan.schedule.scratch_bytes,
    )
    pack = packing.packer(transforms.transform_weights, spec, p, panels, 32, (m + 2) ** 2, target)
    band, form = m * y.dilation, f"winograd {spec} {panels}"

    def convolve(x: Array, weights: Weights, out: Array, residual: Array | None) -> None:
        packed = weights.packed(form, pack)
        flags = np.zeros((p.batch, ceil_div(y.outputs, band)), np.int64)
        launch(job, p, x, weights, packed, out, residual, flags)
        if np.count_nonzero(flags):
            # The transforms spread a NaN or an overflow over its whole tile.
            for image, number in np.argwhere(flags).tolist():
                rows, one = slice(number * band, (number + 1) * band), slice(image, image + 1)
                part = (one, rows) if p.layout == "NHWC" else (one, slice(None), rows)
                direct = _direct(p, cpu, rows.start, min(rows.stop, y.outputs))
                direct(x[one], weights, out[part], None if residual is None else residual[part])

    return convolve


@functools.lru_cache(maxsize=256)
def _direct(p: ConvProblem, cpu: Cpu, first: int, end: int) -> Runner:
    """Implicit GEMM for some rows of one image. Negative padding crops the others away."""
    rows = p.y._replace(before=p.y.before - first, after=p.y.after - (p.y.outputs - end))
    part = p._replace(batch=1, y=rows)
    return implicit_gemm.build(
        Plan(part, cpu, implicit_gemm.METHOD, implicit_gemm.schedule(part, cpu), "")
    )


METHOD = Method("winograd", "cpu", schedule, build, variants)
