"""`wgmma` and `tf32`: a dense layer on Hopper's tensor cores, fed by TMA."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from halotile._core import arguments
from halotile._core.elements import Element, float32
from halotile._core.integers import ceil_div, round_up
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Launch
from halotile._cuda.views import View
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.cuda.hopper import channels_last, model, search
from halotile._ops.conv.cuda.hopper.access import (
    ALIGNMENT,
    Access,
    accesses,
    input_layout,
    result_layout,
    stored_as,
    tfloat32,
)
from halotile._ops.conv.cuda.hopper.facts import facts
from halotile._ops.conv.cuda.hopper.params import Layers, Params, params
from halotile._ops.conv.cuda.hopper.shapes import TileShape, check
from halotile._ops.conv.cuda.hopper.tiling import (
    MMA_K_BYTES,
    MOST_SPLIT,
    PATCH_KINDS,
    SLAB_BYTES,
    GemmTiling,
)
from halotile._ops.conv.cuda.hopper.weights import packed
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder

_BLOCK = (384, 1, 1)
_MOST_COUNT = 2_000_000_000  # kernels hold these in 32 bits, with room for a tile past the end
_THIN_INPUT_COST = 2  # the model knows only wide pixels, and has been low for a few channels
_TUNED = 6  # tilings that `tune` times


def schedule(
    rounds: bool,
    problem: ConvProblem,
    gpu: Gpu,
    tile: Any = None,
    swapped: Any = False,
    pingpong: Any = False,
    patch: Any = None,
    images: Any = 1,
    split: Any = None,
    blocks: Any = None,
) -> Schedule:
    """If it `rounds`, float32 operands become TF32."""
    operand = operand_of(problem, gpu, rounds)
    # The choice is made for C order, so that strides cannot change the order of a sum.
    usual = problem.reading(None).writing(None)
    ways = accesses(usual, operand)
    split = split if split is None else arguments.integer(split, "split", 1, MOST_SPLIT)
    shapes = None if tile is None else [_shape(tile, swapped, pingpong, ways[0])]
    if shapes and patch is not None:
        patch = arguments.one_of(patch, "patch", PATCH_KINDS)
        images = arguments.one_of(images, "images", (1, 2, 4, 8))
        blocks = blocks if blocks is None else arguments.integer(blocks, "blocks", 1)
        chosen = search.as_asked(usual, gpu, ways, shapes[0], patch, images, split or 1, blocks)
    else:
        chosen = search.fastest(usual, gpu, ways, shapes, split)
    found = schedule_of(problem, gpu, chosen, usual)
    return dataclasses.replace(found, knobs={**found.knobs, "blocks": blocks}) if blocks else found


def schedule_of(
    problem: ConvProblem, gpu: Gpu, chosen: GemmTiling, usual: ConvProblem | None = None
) -> Schedule:
    """`chosen` is for `usual`, if that is given, which has other strides."""
    operand, parts = chosen.access.operand, _weight_parts_bytes(problem, chosen.access.operand)
    seconds = model.seconds(usual or problem, gpu, chosen)
    seconds += model.pass_seconds(gpu, 2 * parts) if parts else 0
    seconds *= _THIN_INPUT_COST if problem.in_channels < 8 else 1
    found = _adapted(chosen, problem, gpu, accesses(problem, operand))
    converts = found.access.converts
    scratch = parts + channels_last.converted_bytes(problem, operand) * converts
    launches = *[conversion(problem, operand)] * converts, product(problem, found)
    return Schedule(_knobs(chosen), seconds, scratch, found, launches, operand == tfloat32)


def build(plan: Plan) -> Any:
    def record(call: Recorder, x: View, weights: Weights, out: View, residual: View | None) -> None:
        launch, own = prepare(call, plan, x, weights, out, residual)
        call.launch(launch, Layers((own,), launch.grid[:1]))

    return record


def prepare(
    call: Recorder, plan: Plan, x: View, weights: Weights, out: View, residual: View | None
) -> tuple[Launch, Params]:
    """Records all but the product itself."""
    planned: GemmTiling = plan.schedule.tiling
    operand = planned.access.operand
    source, target = call.strided(x), call.result(out, any_strides=True)
    problem = plan.problem.reading(source.strides).writing(target.strides)
    aligned = (each.alignment % ALIGNMENT == 0 for each in (source, target))
    found = _adapted(planned, problem, plan.machine, accesses(problem, operand, *aligned))
    rows = packed(call, weights, operand)
    epilogue = layer.epilogue(call, problem, weights, call.like(residual, target))
    # The problem's strides differ only along axes of one cell, where TMA takes no odd ones.
    source, target = source.viewed(*input_layout(problem)), target.viewed(*result_layout(problem))
    if found.access.converts:
        source = channels_last.converted(call, source, stored_as(operand))
    return product(problem, found), params(problem, found, source, rows, target, epilogue)


def conversion(problem: ConvProblem, operand: Element) -> Launch:
    shape, strides = input_layout(problem)
    spread = channels_last.spread_of(shape, strides, problem.input_type.size)
    return channels_last.conversion(shape, problem.input_type, stored_as(operand), spread)


def product(problem: ConvProblem, t: GemmTiling) -> Launch:
    operand = t.access.operand
    last_slab_bytes = (problem.in_channels * operand.size - 1) % SLAB_BYTES + 1
    kernel = layer.kernel(
        __file__, "wgmma", "conv_wgmma", problem, *[stored_as(operand)] * 2
    ).given(
        OPERAND=operand,
        MAP_AXES=t.map_axes,
        BLOCK_M=t.shape.m,
        WIDTHS=",".join(map(str, t.widths)),
        SWAPPED=t.shape.swapped,
        PINGPONG=t.shape.pingpong,
        LOCKSTEP_N=t.lockstep_n,
        LAST_SLAB_MMAS=ceil_div(last_slab_bytes, MMA_K_BYTES),
        READS_PLANES=t.access.reads_planes,
        COPIES_INPUT=t.access.load_piece > 0,
        STORE=t.store,
        COPIES_RESULT=t.store_piece > 0,
        SCATTER_WIDTH=2 if t.store == "scattered" and t.access.out.has_pairs else 1,
        LAYERS=1,
    )
    sizes = (t.blocks, 1, 1), _BLOCK, t.rings.end
    return Launch(
        kernel._replace(specific=True),
        *sizes,
        cluster=(t.split, 1, 1),
        overlaps=True,
    )


def operand_of(problem: ConvProblem, gpu: Gpu, rounds: bool) -> Element:
    """The type of the products' operands, if the kernel can take the problem."""
    layer.check(problem)
    result = problem.result_type
    if gpu.capability != 90:
        raise Unsuitable(f"it needs a Hopper GPU (sm_90), and the GPU is {gpu.arch}: use 'auto'")
    if problem.groups > 1 and (problem.in_channels % 16 or problem.out_channels % 16):
        raise Unsuitable("a group's inputs and outputs must be multiples of 16")
    if problem.sum_type != float32 or (rounds and result != float32):
        kinds = "float32" if rounds else "float16, bfloat16 or float32"
        raise Unsuitable(f"the result must be {kinds}, not {result}")
    if result.size == 2 and problem.weight_type.native != result:
        raise Unsuitable(f"with {result} input, the weights must be {result} too")
    if not problem.input_pixels:
        raise Unsuitable("the image is empty")
    pieces = ceil_div(problem.groups * problem.in_channels * result.size, ALIGNMENT)
    counts = {
        "16-byte pieces of input": problem.input_pixels * round_up(pieces, 4),
        "tiles": problem.pixels * problem.groups * ceil_div(problem.out_channels, 16),
        "weights": problem.weights,
    }
    for what, count in counts.items():
        if count > _MOST_COUNT:
            raise Unsuitable(f"there may be {count:,} {what}, and its limit is {_MOST_COUNT:,}")
    return tfloat32 if rounds else result


def _shape(tile: Any, swapped: Any, pingpong: Any, reach: Access) -> TileShape:
    if not isinstance(tile, tuple) or len(tile) != 2:
        raise ValueError(f"tile must be (pixels, channels), not {tile!r}")
    pixels, channels = (arguments.integer(size, "each size in tile", 16, 256) for size in tile)
    swapped = arguments.one_of(swapped, "swapped", (False, True))
    pingpong = arguments.one_of(pingpong, "pingpong", (False, True))
    check(shape := TileShape(pixels, channels, swapped, pingpong), reach)
    return shape


def _adapted(chosen: GemmTiling, problem: ConvProblem, gpu: Gpu, ways: list[Access]) -> GemmTiling:
    """For arrays that are reached otherwise. Only the split affects the bits, and it stays."""
    if chosen.access in ways:
        return chosen
    return search.fastest(problem, gpu, ways, split=chosen.split)


def _knobs(t: GemmTiling) -> dict[str, Any]:
    shape = {"tile": t.shape[:2], "swapped": t.shape.swapped, "pingpong": t.shape.pingpong}
    return shape | {"patch": t.patch, "images": t.tile[0], "split": t.split}


def _weight_parts_bytes(problem: ConvProblem, operand: Element) -> int:
    """Those that a pass before the product writes."""
    if operand != float32 or problem.prepared:
        return 0
    row = channels_last.padded_channels(problem.in_channels, operand) * operand.size
    return 2 * problem.groups * problem.out_channels * problem.taps * row


def _variants(rounds: bool, problem: ConvProblem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    usual = problem.reading(None).writing(None)
    try:
        ways = accesses(usual, operand_of(problem, gpu, rounds))
    except Unsuitable:
        return
    yield from map(_knobs, itertools.islice(search.ranked(usual, gpu, ways), _TUNED))


def _method(name: str, rounds: bool) -> Method:
    scheduled, variants = functools.partial(schedule, rounds), functools.partial(_variants, rounds)
    traits: dict[str, Any] = {"automatic": not rounds, "facts": facts, "volumes": True}
    return Method(name, "cuda", scheduled, build, variants, **traits)


METHODS = [_method("wgmma", rounds=False), _method("tf32", rounds=True)]
