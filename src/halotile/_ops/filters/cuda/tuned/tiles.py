"""What the tuned kernels' plans share: a block's shape, a pass, and the choice among passes."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from halotile._core.elements import Array
from halotile._core.integers import ceil_div
from halotile._core.plan import Schedule, Unsuitable
from halotile._cuda import launch
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Launch
from halotile._ops.filters.cuda.structs import inline_room
from halotile._ops.filters.cuda.tuned import costs, scales
from halotile._ops.filters.cuda.tuned.layout import Layout
from halotile._ops.filters.problem import Problem

Sizes: TypeAlias = tuple[int, int, int]  # x, in cells of all channels; then y and z

_REGISTERS = 1 << 16
_LOAD_REGISTERS = 32  # for cells that are on their way to shared memory
_MOST_SCALES = 1 << 20
_SEPARABLE = ("strips", "slabs")


class Block(NamedTuple):
    """The threads of a block and the outputs of each, for cells of four bytes."""

    threads: int
    width: int  # of its tile
    rows: int  # of a thread's register tile
    cols: int
    registers: int  # the most for a thread
    span: int = 0  # a thread's outputs in a pass along x
    stages: int = 1  # planes in shared memory

    @property
    def height(self) -> int:
        return self.threads * self.rows * self.cols // self.width

    def for_cells(self, size: int) -> "Block":
        """With fewer outputs for wider cells, so that they take the same registers."""
        if size <= 4:
            return self
        half = self._replace(span=self.span // 2)
        if self.cols > 1:
            half = half._replace(cols=self.cols // 2, width=self.width // 2)
        else:
            half = half._replace(rows=ceil_div(self.rows, 2))
        return half.for_cells(size // 2)


class Pass(NamedTuple):
    """One launch of a tuned kernel."""

    problem: Problem
    layout: Layout
    block: Block
    tile: Sizes  # the outputs of a block
    launch: Launch
    seconds: float
    # (filter, taps) -> the kernel's `Params`
    params: Callable[[Any, Any], tuple[Any, ...]]
    # The factors along x, y and z -> the taps in the kernel's order. None takes a dense kernel.
    arrange: Callable[[Array, Array, Array], Array] | None = None
    counted: Sizes | None = None  # the tile that the kernel numbers, if it is not a block's
    length: int | None = None  # its knob of that name, if it marches
    unaligned: Callable[[], "Pass"] | None = None  # for arrays that do not start on a vector


class PassTiling(NamedTuple):
    """`Schedule.tiling`."""

    tile: tuple[int, ...]  # the first pass's outputs along each axis of the array
    passes: tuple[Pass, ...]


def launch_of(
    stem: str,
    problem: Problem,
    gpu: Gpu,
    layout: Layout,
    block: Block,
    blocks: int,
    shared_cells: int,
    taps: int,
    **defines: object,
) -> Launch:
    """Of the kernel in `stem`.cu, with the -D values that filter.cuh and cell.cuh take."""
    if renormalizes(problem):
        kinds = [scales.count_kinds(line.span) for line in (layout.x, layout.y, layout.z)]
        taps += sum(kinds) if stem in _SEPARABLE else math.prod(kinds)
        if taps > _MOST_SCALES:
            raise Unsuitable(f"to renormalize, it would need over {_MOST_SCALES:,} scales")
    kernel = launch.kernel(__file__, stem).given(
        INPUT=problem.x.native,
        OUTPUT=problem.out,
        SUM=problem.sums,
        OMIT=problem.omit_nan,
        DIVIDES=problem.form == "box",
        RENORMALIZE=renormalizes(problem),
        SKIP_ZEROS=problem.rules.skip_zeros,
        TRUNCATE=problem.rules.truncate and problem.out.kind != "float",
        CHANNELS=layout.channels,
        ALIGNED=layout.aligned,
        INLINE_TAPS=inline_room(taps, problem.sums),
        THREADS=block.threads,
        BLOCKS=_most_blocks(gpu, layout, block),
        **defines,
    )
    shared_bytes = shared_cells * layout.cell_bytes
    (only,) = launch.cover(gpu, kernel, (blocks, 1, 1), (block.threads, 1, 1), shared_bytes)
    return only


def renormalizes(problem: Problem) -> bool:
    """Whether only ghost cells are skipped, so that the weights in use are known beforehand."""
    return problem.skips and not problem.omit_nan


def resident_blocks(gpu: Gpu, layout: Layout, block: Block, shared_cells: int) -> int:
    shared_bytes = shared_cells * layout.cell_bytes
    reserved = gpu.processor_shared - gpu.shared_limit
    fitting = gpu.processor_shared // max(shared_bytes + reserved, 1)
    return max(min(_most_blocks(gpu, layout, block), fitting), 1)


def count_blocks(layout: Layout, tile: Sizes) -> int:
    return math.prod(layout.tiles(tile)) * layout.items


def cheapest(
    plan: Callable[[Layout, Block], Pass], layout: Layout, blocks: Sequence[Block], tile: Any
) -> Pass:
    """Of the passes with each of `blocks`, or with the one whose width and height are `tile`."""
    blocks = [each.for_cells(layout.cell_bytes) for each in blocks]
    known = [(each.width, each.height) for each in blocks]
    if tile is not None:
        if tile not in known:
            raise Unsuitable(f"tile must be one of {', '.join(map(str, known))}, not {tile!r}")
        blocks = [blocks[known.index(tile)]]
    offers, refusals = [], []
    for block in blocks:
        try:
            offers.append(plan(layout, block))
        except Unsuitable as refusal:
            refusals.append(refusal)
    if not offers:
        raise refusals[0]
    # The first is the usual one. Another is a compilation more, and must be worth it.
    best = min(offers, key=lambda each: each.seconds * (1 if each is offers[0] else costs.MARGIN))
    loose = functools.partial(plan, layout._replace(aligned=False), best.block)
    return best._replace(unaligned=loose)


def schedule_of(only: Pass) -> Schedule:
    tile = only.layout.along_array(only.tile, only.problem.out_shape)
    knobs: dict[str, Any] = {"tile": (only.block.width, only.block.height)}
    if only.length is not None:
        knobs["length"] = only.length
    return Schedule(knobs, only.seconds, 0, PassTiling(tile, (only,)), (only.launch,))


def variants(
    schedule: Callable[..., Schedule],
    problem: Problem,
    gpu: Gpu,
    blocks: Iterable[Block],
    size: int,
) -> Iterator[dict[str, Any]]:
    """The settings of `tile` and `length` that are worth timing, and that can run."""
    yield {}
    for block in (each.for_cells(size) for each in blocks):
        try:
            knobs = dict(schedule(problem, gpu, tile=(block.width, block.height)).knobs)
        except Unsuitable:
            continue
        yield knobs
        if knobs.get("length"):
            yield from ({**knobs, "length": ceil_div(knobs["length"] * n, 2)} for n in (1, 4))


def _most_blocks(gpu: Gpu, layout: Layout, block: Block) -> int:
    """That a multiprocessor's registers and threads allow."""
    threads = (
        2048 if gpu.capability in (80, 90, 100, 103) else 1024 if gpu.capability < 80 else 1536
    )
    registers = block.registers + _LOAD_REGISTERS * (layout.converts or gpu.capability < 80)
    return max(min(_REGISTERS // registers, threads, 16 * block.threads) // block.threads, 1)
