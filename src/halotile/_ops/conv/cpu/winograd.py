"""Winograd's F(4×4, 3×3), which multiplies 36 times for 16 outputs and not 144.

F(2×2, 3×3) multiplies 16 times for 4. It wins on small images, where the weights must stream.
Other kernels and strides have their own transforms, or are sums of 3×3 ones: see folds.py.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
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
    folds,
    implicit_gemm,
    loading,
    multiply,
    packing,
    patches,
    search,
    storing,
)
from halotile._ops.conv.cpu import winograd_transforms as transforms
from halotile._ops.conv.cpu.epilogue import Epilogue
from halotile._ops.conv.cpu.frame import Frame, job_of
from halotile._ops.conv.cpu.multiply import Panels, Routines
from halotile._ops.conv.cpu.toom_cook import Scheme
from halotile._ops.conv.cpu.winograd_kernel import (
    STAGED_CHANNELS,
    Blocks,
    Params,
    Scratch,
    Side,
    convolve_block,
)
from halotile._ops.conv.cpu.winograd_transforms import Transform
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Runner, Weights

# Input channels that are summed before they join the rest. Equal channels round alike, and with
# twice as many F(4×4) errs by over 1e-5 on those, for under 2% more speed.
_BLOCK = 64
_MOST_TILES = 96  # in one task
_USUAL_TILES = (12, 24, 48, 96)  # an estimate takes the best of these
_LAG = 0.05  # of a task. Finer tasks even that out, but fetch the weights more often.
_MOST_DEPTH = 16  # outputs along z, in one task
_MOST_FOLDS = 64
_MOST_SCRATCH = 12 << 20  # bytes
_STAGED_TILES = 16  # side by side, that one patch serves
_PACKED_WEIGHTS = 288  # of each output channel, that one task transforms


def _side(axis: Axis, scheme: Scheme) -> Side:
    """With a dilation d, the tiles of d interleaved grids cover each m·d outputs."""
    m, dilation = scheme.outputs, axis.dilation if axis.taps > 1 else 1
    whole, rest = divmod(axis.outputs, m * dilation)
    tiles, step = whole * dilation + min(rest, dilation), axis.stride // scheme.stride * dilation
    return Side(
        tiles, axis.outputs, dilation, axis.before, axis.stride, step, folds.along(axis, scheme)
    )


def tile_count(p: ConvProblem, spec: Transform) -> int:
    return p.planes * _side(p.y, spec.y).tiles * _side(p.x, spec.x).tiles


def schedule(p: ConvProblem, cpu: Cpu, tile: int = 0, vectors: int = 0) -> Schedule:
    """Knobs: the outputs along a tile (2 or 4) and a panel's width. 0 lets the model choose."""
    _check(p)
    panels = multiply.panels_for(p, vectors, cpu.target)

    def cost(m: int) -> float:
        spec = Transform.of(p, m)
        count, depth = tile_count(p, spec), _deepest(p)
        slice_tiles = max(1, count // max(p.z.outputs, 1))
        heights = {even_part(slice_tiles, max(1, rows // depth)) for rows in _USUAL_TILES}
        cycles = (
            costs.winograd_block(p, cpu, panels, spec, blocks, count) * _tasks(p, blocks, count)
            for blocks in (Blocks(height, p.out_channels, depth) for height in heights)
        )
        return costs.winograd(p, cpu, spec, min(cycles))

    sizes = [arguments.one_of(tile, "the knob tile", (2, 4))] if tile else [2, 4]
    seconds, m = min((cost(m), m) for m in sizes)
    spec = Transform.of(p, m)
    blocks = _blocks(p, spec, panels, search.with_useful_threads(cpu, seconds))
    scratch = _scratch(p, spec, blocks).end
    if scratch > _MOST_SCRATCH:
        raise Unsuitable(f"the planes of {p.in_channels:,} input channels would outgrow the caches")
    knobs = {"tile": m, "vectors": panels.width // cpu.target.lanes(p.sum_type)}
    return Schedule(knobs, seconds, scratch, blocks)


def _check(p: ConvProblem) -> None:
    if not any(map(folds.is_transformed, (p.y, p.x))):
        raise Unsuitable(
            f"it needs more taps than the stride along rows or columns, and this is "
            f"{p.y.taps}×{p.x.taps} with stride {p.y.stride, p.x.stride}"
        )
    if any(min(axis.taps, axis.stride, axis.dilation) > 1 for axis in (p.y, p.x)):
        raise Unsuitable("it takes a stride or a dilation along an axis, but not both")
    if (count := Transform.of(p, 4).all_folds(p)) > _MOST_FOLDS:
        raise Unsuitable(f"the kernel has {count:,} parts of 3×3, and its limit is {_MOST_FOLDS}")


def variants(p: ConvProblem, cpu: Cpu) -> Iterator[dict[str, Any]]:
    for m, vectors in itertools.product((4, 2), multiply.vector_choices(p, cpu.target)[-3:]):
        yield {"tile": m, "vectors": vectors}


def _scratch(p: ConvProblem, spec: Transform, blocks: Blocks) -> Scratch:
    size = p.sum_type.size
    rows = max(multiply.rows_written(blocks.rows), blocks.input_rows(p, spec))
    pitch = odd_multiple(max(p.in_channels, blocks.channels) * size, CACHE_LINE)
    plane = odd_multiple(rows * pitch, pitch)
    offsets = multiply.ROW_BYTES * (blocks.rows + multiply.MOST_PIXELS)
    staged = round_up(offsets + 8 * spec.all_folds(p), CACHE_LINE)
    planes = staged + spec.cells[0] * (_STAGED_TILES * spec.x.advance + 16) * STAGED_CHANNELS * size
    return Scratch(offsets, staged, planes, plane, pitch, planes + (spec.points + 1) * plane)


def _deepest(p: ConvProblem) -> int:
    return even_part(max(p.z.outputs, 1), _MOST_DEPTH) if folds.shares_slices(p) else 1


def _groups_share_lines(p: ConvProblem) -> bool:
    """Then threads should take different tiles, and not different groups of the same tiles."""
    size = p.out_channels * p.result_type.size
    return p.layout == "NHWC" and p.groups > 1 and size < 2 * CACHE_LINE


def _tasks(p: ConvProblem, blocks: Blocks, tiles: int) -> int:
    across = ceil_div(tiles // max(p.z.outputs, 1), blocks.tiles)
    parts = p.groups * ceil_div(p.out_channels, blocks.channels)
    return across * ceil_div(p.z.outputs, blocks.depth) * parts


def _blocks(p: ConvProblem, spec: Transform, panels: Panels, cpu: Cpu) -> Blocks:
    count = tile_count(p, spec)
    slice_tiles = count // max(p.z.outputs, 1)

    def cycles(blocks: Blocks) -> float:
        task = costs.winograd_block(p, cpu, panels, spec, blocks, count)
        return task * search.busiest_tasks(_tasks(p, blocks, count), _LAG, cpu)

    tilings = (
        Blocks(height, width, deep)
        for deep in search.even_parts(p.z.outputs, _deepest(p), cpu)
        for height in search.even_parts(slice_tiles, _MOST_TILES // deep, cpu)
        for width in search.channel_ranges(panels, cpu)
    )
    return search.quickest(tilings, cycles, lambda b: _scratch(p, spec, b).end, _MOST_SCRATCH)


def build(plan: Plan) -> Runner:
    p: ConvProblem = plan.problem
    cpu, blocks = plan.machine, plan.schedule.tiling
    spec, target, element = Transform.of(p, plan.schedule.knobs["tile"]), cpu.target, p.sum_type
    panels = multiply.panels_for(p, plan.schedule.knobs["vectors"], target)
    lanes, epilogue = target.lanes(element), Epilogue.from_registers(p)
    y, x = _side(p.y, spec.y), _side(p.x, spec.x)
    load = loading.loader(p.input_type, element, p.input_strides, x.step, target)
    store = storing.storer(p, target, column_step=x.dilation)
    count, parts = p.batch * y.tiles * x.tiles, ceil_div(p.out_channels, blocks.channels)
    to_result = spec._replace(epilogue=epilogue)
    params = Params(
        frame=Frame.of(p, load, store),
        y=y,
        x=x,
        scratch=_scratch(p, spec, blocks),
        panels=panels,
        routines=Routines.of(panels, element, None, target),
        blocks=blocks,
        tiles=count,
        parts=parts,
        sharing=p.groups * parts if _groups_share_lines(p) else 1,
        padded=panels.padded,
        in_channels=p.in_channels,
        block=even_part(p.in_channels, _BLOCK),
        folds=spec.all_folds(p),
        joined=even_part(spec.all_folds(p), max(1, _BLOCK // p.in_channels)),
        input_routine=compiled(transforms.transform_input, spec, target),
        result_routine=compiled(transforms.transform_output, to_result, target) if epilogue else 0,
        buffer_routine=compiled(transforms.transform_output, spec, target),
        in_place=patches.readable_in_place(p) and p.in_channels >= lanes,
        most_staged=_STAGED_TILES if x.dilation == 1 else 1,
    )
    tasks = _tasks(p, blocks, tile_count(p, spec))
    job = job_of(plan, compiled(convolve_block, spec, target), params, tasks)
    pack, band = _packer(p, spec, panels, cpu), spec.rows * y.dilation
    form, bands = f"winograd {spec} {panels}", (p.planes, ceil_div(y.outputs, band))

    def convolve(x: Array, weights: Weights, out: Array, residual: Array | None) -> None:
        packed = weights.packed(form, pack)
        flags = np.zeros(bands, np.int64)
        job(x, residual, out, packed, *weights.terms(element), flags)
        if np.count_nonzero(flags):
            # The transforms spread a NaN or an overflow over its whole tile.
            for image, number in np.argwhere(flags).tolist():
                rows = slice(number * band, min((number + 1) * band, y.outputs))
                _redo(p, cpu, image, rows, x, weights, out, residual)

    return convolve


def _packer(
    p: ConvProblem, spec: Transform, panels: Panels, cpu: Cpu
) -> Callable[[Weights], Array]:
    y = transforms.FoldedAxis(p.y.taps, p.y.stride, folds.along(p.y, spec.y))
    x = transforms.FoldedAxis(p.x.taps, p.x.stride, folds.along(p.x, spec.x))
    return packing.packer(
        *(transforms.transform_weights, spec, p, panels, cpu.target),
        block=max(1, _PACKED_WEIGHTS // p.taps),
        planes=spec.points * spec.all_folds(p),
        extended=lambda params: transforms.WeightParams(params, p.z.taps, y, x),
    )


def _redo(
    p: ConvProblem,
    cpu: Cpu,
    image: int,
    rows: slice,
    x: Array,
    weights: Weights,
    out: Array,
    residual: Array | None,
) -> None:
    """Some rows of one image, by implicit GEMM."""
    volume, z = divmod(image, p.z.outputs)
    one, spatial = slice(volume, volume + 1), (slice(z, z + 1), rows)[3 - len(p.axes) :]
    part = (one, *spatial) if p.layout == "NHWC" else (one, slice(None), *spatial)
    direct = _direct_runner(p, cpu, z, rows.start, rows.stop)
    direct(x[one], weights, out[part], None if residual is None else residual[part])


@functools.lru_cache(maxsize=256)
def _direct_runner(p: ConvProblem, cpu: Cpu, z: int, first: int, end: int) -> Runner:
    part = p._replace(batch=1, z=_cropped(p.z, z, z + 1), y=_cropped(p.y, first, end))
    direct = implicit_gemm.schedule(part, cpu)
    return implicit_gemm.build(Plan(part, cpu, implicit_gemm.METHOD, direct, reason=""))


def _cropped(axis: Axis, first: int, end: int) -> Axis:
    """Negative padding crops the other outputs away."""
    before = axis.before - first * axis.stride
    return axis._replace(before=before, after=axis.span(end - first) - before - axis.size)


METHOD = Method("winograd", "cpu", schedule, build, variants)
