"""3×3 layers by Winograd's F(4×4, 3×3), which multiplies 36 times for 16 outputs and not 144.

F(2×2, 3×3) multiplies 16 times for 4. It wins on small images, where the weights must stream.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from halotile._core import arguments
from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import Array
from halotile._core.integers import ceil_div, even_part, odd_multiple, round_up
from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cpu.compiler import compiled
from halotile._ops.conv.cpu import (
    costs,
    endings,
    implicit_gemm,
    loading,
    multiply,
    packing,
    patches,
    search,
    storing,
)
from halotile._ops.conv.cpu import winograd_transforms as transforms
from halotile._ops.conv.cpu.frame import Frame, job_of, run_job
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
_MOST_TILES = 96  # in one task
_MOST_SCRATCH = 12 << 20  # bytes
_STAGED_TILES = 16  # side by side, that one patch serves
_PACKED_INPUTS = 32  # channels whose weights one task transforms


def _tiles_along(axis: Axis, m: int) -> int:
    """With a dilation d, the tiles of d interleaved grids cover each m·d outputs."""
    whole, rest = divmod(axis.outputs, m * axis.dilation)
    return whole * axis.dilation + min(rest, axis.dilation)


def tile_count(p: ConvProblem, m: int) -> int:
    return p.batch * _tiles_along(p.y, m) * _tiles_along(p.x, m)


def schedule(p: ConvProblem, cpu: Cpu, tile: int = 0, vectors: int = 0) -> Schedule:
    """Knobs: the outputs along a tile (2 or 4) and a panel's width. 0 lets the model choose."""
    if any((axis.taps, axis.stride) != (3, 1) for axis in (p.y, p.x)):
        raise Unsuitable(
            f"it needs a 3×3 kernel and stride 1, and this is {p.y.taps}×{p.x.taps} "
            f"with stride {p.y.stride, p.x.stride}"
        )
    panels = multiply.panels_for(p, vectors, cpu.target)
    sizes = [arguments.one_of(tile, "the knob tile", (2, 4))] if tile else [2, 4]
    seconds, m = min((costs.winograd(p, cpu, panels, m, tile_count(p, m)), m) for m in sizes)
    blocks = _blocks(p, m, panels, search.with_useful_threads(cpu, seconds))
    scratch = _scratch(p, m, blocks).end
    if scratch > _MOST_SCRATCH:
        raise Unsuitable(f"the planes of {p.inputs:,} input channels would outgrow the caches")
    knobs = {"tile": m, "vectors": panels.width // cpu.target.lanes(p.sum_type)}
    return Schedule(knobs, seconds, scratch, blocks)


def variants(p: ConvProblem, cpu: Cpu) -> Iterator[dict[str, Any]]:
    for m, vectors in itertools.product((4, 2), multiply.vector_choices(p, cpu.target)[-3:]):
        yield {"tile": m, "vectors": vectors}


def _scratch(p: ConvProblem, m: int, blocks: Blocks) -> Scratch:
    n, size, rows = m + 2, p.sum_type.size, blocks.tiles
    pitch = odd_multiple(max(p.inputs, blocks.channels) * size, CACHE_LINE)
    plane = odd_multiple(multiply.rows_written(rows) * pitch, pitch)
    staged = round_up(multiply.ROW_BYTES * (rows + multiply.MOST_PIXELS), CACHE_LINE)
    planes = staged + n * (_STAGED_TILES * m + 16) * STAGED_CHANNELS * size
    return Scratch(staged, planes, plane, pitch, planes + (n * n + 1) * plane)


def _blocks(p: ConvProblem, m: int, panels: Panels, cpu: Cpu) -> Blocks:
    count, lanes = tile_count(p, m), cpu.target.lanes(p.sum_type)
    weights = (m + 2) ** 2 * p.groups * p.inputs * panels.padded * p.sum_type.size

    def cycles(blocks: Blocks) -> float:
        inputs, outputs = ceil_div(p.inputs, lanes), ceil_div(blocks.channels, lanes)
        products = p.inputs * outputs * costs.per_weight(p, blocks.tiles, count, weights, cpu)
        planes = (m + 2) ** 2 * blocks.tiles * max(inputs, outputs) * cpu.target.vector_bytes
        # Weights that fit stay in L2 beside the planes, and larger ones stream through part of it.
        cached = planes + (weights if weights < 0.7 * cpu.l2 else cpu.l2 / 4) < 0.8 * cpu.l2
        task = products + blocks.tiles * (inputs + outputs) * (4 if cached else 6)
        tasks = p.groups * ceil_div(count, blocks.tiles) * ceil_div(p.outputs, blocks.channels)
        return search.busiest_tasks(tasks, 0.05, cpu) * task

    heights, widths = search.even_parts(count, _MOST_TILES, cpu), search.channel_ranges(panels, cpu)
    tilings = (Blocks(height, width) for height in heights for width in widths)
    return search.quickest(tilings, cycles, lambda b: _scratch(p, m, b).end, _MOST_SCRATCH)


def build(plan: Plan) -> Runner:
    p: ConvProblem = plan.problem
    cpu, blocks = plan.machine, plan.schedule.tiling
    m, target, element = plan.schedule.knobs["tile"], cpu.target, p.sum_type
    panels = multiply.panels_for(p, plan.schedule.knobs["vectors"], target)
    spec = Transform(element, m)
    lanes, ending = target.lanes(element), endings.Ending.from_registers(p)
    y, x = (Side(_tiles_along(a, m), a.outputs, a.dilation, a.before) for a in (p.y, p.x))
    load = loading.loader(p.input_type, element, p.input_strides, x.dilation, target)
    store = storing.storer(p, target, column_step=x.dilation)
    count, parts = tile_count(p, m), ceil_div(p.outputs, blocks.channels)
    to_result = spec._replace(ending=ending)
    numbers = Numbers(
        frame=Frame.of(p, load, store),
        y=y,
        x=x,
        scratch=_scratch(p, m, blocks),
        panels=panels,
        routines=Routines.of(panels, element, None, target),
        blocks=blocks,
        tiles=count,
        parts=parts,
        padded=panels.padded,
        inputs=p.inputs,
        block=even_part(p.inputs, _BLOCK),
        input_routine=compiled(transforms.transform_input, spec, target),
        result_routine=compiled(transforms.transform_output, to_result, target) if ending else 0,
        buffer_routine=compiled(transforms.transform_output, spec, target),
        in_place=patches.readable_in_place(p) and p.inputs >= lanes,
        most_staged=_STAGED_TILES if x.dilation == 1 else 1,
    )
    tasks = p.groups * parts * ceil_div(count, blocks.tiles)
    job = job_of(plan, compiled(convolve_block, spec, target), numbers, tasks)
    pack = packing.packer(
        transforms.transform_weights,
        spec,
        p,
        panels,
        target,
        block=_PACKED_INPUTS,
        planes=(m + 2) ** 2,
    )
    band, form = m * y.dilation, f"winograd {spec} {panels}"

    def convolve(x: Array, weights: Weights, out: Array, residual: Array | None) -> None:
        packed = weights.packed(form, pack)
        flags = np.zeros((p.batch, ceil_div(y.outputs, band)), np.int64)
        run_job(job, p, x, weights, packed, out, residual, flags)
        if np.count_nonzero(flags):
            # The transforms spread a NaN or an overflow over its whole tile.
            for image, number in np.argwhere(flags).tolist():
                rows, one = slice(number * band, (number + 1) * band), slice(image, image + 1)
                part = (one, rows) if p.layout == "NHWC" else (one, slice(None), rows)
                direct = _direct_runner(p, cpu, rows.start, min(rows.stop, y.outputs))
                direct(x[one], weights, out[part], None if residual is None else residual[part])

    return convolve


@functools.lru_cache(maxsize=256)
def _direct_runner(p: ConvProblem, cpu: Cpu, first: int, end: int) -> Runner:
    """Implicit GEMM for some rows of one image. Negative padding crops the others away."""
    rows = p.y._replace(before=p.y.before - first, after=p.y.after - (p.y.outputs - end))
    part = p._replace(batch=1, y=rows)
    direct = implicit_gemm.schedule(part, cpu)
    return implicit_gemm.build(Plan(part, cpu, implicit_gemm.METHOD, direct, reason=""))


METHOD = Method("winograd", "cpu", schedule, build, variants)
