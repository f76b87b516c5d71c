"""A filter as passes of one stencil strategy: one for a kernel, and one per axis for a blur."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from halotile._core.integers import ceil_div
from halotile._core.plan import Schedule, Unsuitable
from halotile._cuda import launch
from halotile._cuda.gpu import SECTOR, WARP, Gpu
from halotile._cuda.launch import Kernel, Launch, in_three
from halotile._ops.filters.boundary import Span
from halotile._ops.filters.cuda import strategies
from halotile._ops.filters.cuda.axes import Axes, axes_of
from halotile._ops.filters.cuda.strategies import Sizes, Strategy, Tiles
from halotile._ops.filters.cuda.structs import inline_room
from halotile._ops.filters.problem import Problem, Rules

_UNROLLED_WIDTH = 7
_UNROLLED_TAPS = 49  # a larger mask gains little from unrolling, and would compile for each size
_BOUNDS = (256, 512, 1024)  # threads in a block, which may then have 255, 128 or 64 registers each
# Of the 256 KB of registers, what sums may take, and sums with a row of cells, before ptxas spills.
_HELD, _HELD_UNROLLED = 32 << 10, 56 << 10
_PASS_SECONDS = 4e-6  # beyond the launch: a block's chain of loads, and the host's work
_BLOCKS: dict[int, list[Sizes]] = {
    1: [(128,), (256,), (512,), (1024,)],
    2: [(16, 16), (32, 8), (32, 16), (32, 32), (64, 4)],
    3: [(8, 8, 8), (16, 8, 8), (32, 4, 2), (32, 4, 4)],
}


class Pass(NamedTuple):
    filtered: tuple[int, ...]  # which of the problem's axes, by their place in `problem.axes`
    axes: Axes
    tiles: Tiles
    launches: tuple[Launch, ...]


class BlockTiling(NamedTuple):
    """`Schedule.tiling`. All but `passes` describe the first pass."""

    tile: tuple[int, ...]  # outputs along each axis of the array
    shared: tuple[int, ...]  # cells in shared memory, likewise
    input_tile: Sizes  # these three in CUDA's order, x first
    output_tile: Sizes
    shared_tile: Sizes
    loads_per_thread: float  # into shared memory
    idle_share: float
    passes: tuple[Pass, ...]


def output_tile(problem: Problem, gpu: Gpu, block: Any = None, per_thread: Any = None) -> Schedule:
    return _schedule(strategies.output_tile, problem, gpu, block=block, per_thread=per_thread)


def input_tile(problem: Problem, gpu: Gpu, block: Any = None) -> Schedule:
    return _schedule(strategies.input_tile, problem, gpu, block=block)


def core_tile(problem: Problem, gpu: Gpu, block: Any = None) -> Schedule:
    return _schedule(strategies.core_tile, problem, gpu, block=block)


def blocks(problem: Problem, gpu: Gpu, name: str) -> Iterator[dict[str, Any]]:
    """The settings of a strategy's knobs that are worth timing, and that it can run."""
    count = len(axes_of(problem.shape, problem.span_of, None).tiled)
    settings: list[dict[str, Any]] = [{}, *({"block": block} for block in _BLOCKS[count])]
    if name == "output_tile":
        rows = [(n,) if count == 1 else (1, n, 1)[:count] for n in (1, 2, 4, 8)]
        settings[1:] = [{**each, "per_thread": row} for each in settings[1:] for row in rows]
    for knobs in settings:
        try:
            passes = _schedule(getattr(strategies, name), problem, gpu, **knobs).tiling.passes
        except Unsuitable:
            continue
        if not knobs or all(_held(problem, each.tiles, 0) <= _HELD for each in passes):
            yield knobs


def cell_bytes(problem: Problem) -> int:
    """Of a cell in shared memory or between passes. Skipping adds the weight that was used."""
    return problem.sums.size * (1 + problem.skips)


def _schedule(strategy: Strategy, problem: Problem, gpu: Gpu, **knobs: Any) -> Schedule:
    if problem.rules != Rules():
        raise Unsuitable("it has halotile's own rules alone, and not CuPy's")
    problem = problem.tap_by_tap
    given = {name: launch.sizes(value, name) for name, value in knobs.items() if value is not None}
    count = max(len(problem.axes), *map(len, given.values())) if given else None
    given = {name: in_three(sizes)[:count] for name, sizes in given.items()}
    if "block" in given:
        launch.check_block(given["block"])
    groups = _groups(problem)
    passes = []
    for number, filtered in enumerate(groups):
        axes = axes_of(problem.shape, _spans(problem, filtered, keep_all=bool(given)), count)
        room = gpu.shared_limit // cell_bytes(problem)
        tiles = strategy(axes.mask, axes.outputs, room, given.get("block"), given.get("per_thread"))
        kernel = _kernel(strategy, problem, tiles, number == 0, number == len(groups) - 1)
        x, y, z = in_three(tuple(map(ceil_div, axes.outputs, tiles.output_tile)))
        shared_bytes = math.prod(tiles.shared_tile) * cell_bytes(problem)
        grid = x, y, z * axes.repeats
        launches = launch.cover(gpu, kernel, grid, in_three(tiles.block), shared_bytes)
        passes.append(Pass(filtered, axes, tiles, launches))
    _, axes, tiles, _ = passes[0]
    tiling = BlockTiling(
        tile=axes.along_array(tiles.output_tile, problem.out_shape),
        shared=axes.along_array(tiles.shared_tile, problem.out_shape),
        input_tile=tiles.input_tile,
        output_tile=tiles.output_tile,
        shared_tile=tiles.shared_tile,
        loads_per_thread=tiles.loads_per_thread,
        idle_share=tiles.idle_share,
        passes=tuple(passes),
    )
    # By default each pass of a blur has a block of its own, which no knob could name.
    resolved = (
        {k: getattr(tiles, k) for k in knobs} if len(groups[0]) == len(problem.axes) else given
    )
    scratch = (len(passes) - 1) * math.prod(problem.shape) * cell_bytes(problem)
    seconds = sum(_seconds(problem, gpu, each) for each in passes)
    return Schedule(resolved, seconds, scratch, tiling, sum((p.launches for p in passes), ()))


def _groups(problem: Problem) -> list[tuple[int, ...]]:
    """The axes of each pass. A blur's single tap is 1, and needs none."""
    everything = range(len(problem.axes))
    if problem.form == "dense":
        return [tuple(everything)]
    return [(i,) for i in reversed(everything) if problem.taps[i] > 1] or [(0,)]


def _spans(problem: Problem, filtered: tuple[int, ...], keep_all: bool) -> dict[int, Span]:
    """With `keep_all` the other passes' axes stay in the tiles, where the knobs expect them."""
    return {
        axis: span if i in filtered else span._replace(taps=1, before=0, after=0)
        for i, (axis, span) in enumerate(problem.span_of.items())
        if keep_all or i in filtered
    }


def _bound(tiles: Tiles) -> int:
    return next(bound for bound in _BOUNDS if math.prod(tiles.block) <= bound)


def _held(problem: Problem, tiles: Tiles, cells: int) -> int:
    """The bytes of a block's registers that its sums take, with so many cells in each thread."""
    return _bound(tiles) * (math.prod(tiles.per_thread) + cells) * cell_bytes(problem)


def _kernel(strategy: Strategy, problem: Problem, tiles: Tiles, first: bool, last: bool) -> Kernel:
    mask = in_three(tiles.mask)
    small = max(mask) <= _UNROLLED_WIDTH and math.prod(mask) <= _UNROLLED_TAPS
    # `core_tile` tests each tap, and a blur's width changes with every sigma.
    unrolled = small and problem.form == "dense" and strategy is not strategies.core_tile
    unrolled = unrolled and _held(problem, tiles, max(mask)) <= _HELD_UNROLLED
    defines: dict[str, object] = {
        "INPUT": problem.x.native if first else "Cell",
        "OUTPUT": problem.out if last else "Cell",
        "SUM": problem.sums,
        "AXES": len(tiles.mask),
        "SKIP": problem.skips + (problem.omit_nan and first),
        "THREADS": _bound(tiles),
        "INLINE_TAPS": inline_room(math.prod(mask), problem.sums),
    }
    defines |= {
        f"MASK_{a}": w if unrolled or w == 1 else 0 for a, w in zip("XYZ", mask, strict=True)
    }
    if strategy is strategies.output_tile:
        defines |= {f"PER_{a}": n for a, n in zip("XYZ", in_three(tiles.per_thread), strict=True)}
    return launch.kernel(__file__, strategy.__name__, strategy.__name__, **defines)


def _seconds(problem: Problem, gpu: Gpu, each: Pass) -> float:
    tiles = each.tiles
    count = sum(math.prod(one.grid) for one in each.launches)
    sums, load = math.prod(tiles.per_thread), 12 * len(tiles.mask)  # instructions, as counted
    per_tap = 1 + sums * (2 + problem.skips) + (6 + load if tiles.halo_loads_per_thread else 0)
    per_thread = 40 + load * (tiles.loads_per_thread + sums) + math.prod(tiles.mask) * per_tap
    warps = count * ceil_div(math.prod(tiles.block), WARP)
    cells = count * (math.prod(tiles.input_tile) + math.prod(tiles.output_tile))
    return _PASS_SECONDS + gpu.seconds(
        warps * per_thread, cells * problem.sums.size / SECTOR, count
    )
