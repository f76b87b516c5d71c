"""The host's side of patch.cuh: the shapes that a block's tile may have, and their cost."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arguments
from halotile._core.integers import ceil_div
from halotile._core.plan import Schedule, Unsuitable
from halotile._cuda import launch
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.gpu import WARP, Gpu
from halotile._ops.rank.cuda import cells
from halotile._ops.rank.cuda.cells import THREADS, Arrays
from halotile._ops.rank.layout import Layout, Three, layout_of
from halotile._ops.rank.problem import RankProblem

_OUTPUTS = (16, 8, 2)  # of a thread
_BLOCKS = [(w, h) for w in (32, 64, 128, 256) for h in (1, 2, 4, 8) if w * h <= THREADS]
_MOST_WORDS = 1 << 16  # in a patch, since shifts have 16 bits
_SPARE_LINES = 56  # as in patch.cuh
_SETUP, _LOAD, _STORE = 150, 14, 8  # instructions: for a thread, a loaded cell and an output
_WANTED_BLOCKS = 3  # on a multiprocessor, so that one computes while others load


class Tiles(NamedTuple):
    arrays: Arrays
    across: Divisor
    down: Divisor
    deep: Divisor
    width: Divisor
    height: Divisor
    pitch: Divisor
    lines: Divisor
    depth: int
    slabs: int
    outputs: int
    element_stride: np.int64


class PatchTiling(NamedTuple):
    shape: tuple[int, ...]
    layout: Layout
    width: int  # elements
    height: int
    outputs: int  # of a thread, along z
    packed: int  # tiles that share the words of a patch

    @property
    def depth(self) -> int:
        return THREADS // (self.width * self.height) * self.outputs

    @property
    def patch(self) -> Three:
        z, y, x = self.layout.halos
        return self.depth + z, self.height + y, self.width + x * self.layout.channels

    @property
    def counts(self) -> Three:
        z, y, x = self.layout.sizes
        across = ceil_div(x * self.layout.channels, self.width)
        return ceil_div(z, self.packed * self.depth), ceil_div(y, self.height), across

    @property
    def tile(self) -> tuple[int, ...]:
        columns = ceil_div(self.width, self.layout.channels)
        return self.layout.along_axes((self.packed * self.depth, self.height, columns), self.shape)

    def shift(self, cell: Three) -> int:
        """In words."""
        (z, y, x), (_, lines, pitch) = cell, self.patch
        return (z * lines + y) * pitch + x * self.layout.channels

    def params(self, arrays: Arrays) -> Tiles:
        slabs, lines, pitch = self.patch
        across, down, deep = map(divisor, self.counts[::-1])
        width, height = divisor(self.width), divisor(self.height)
        stride = arrays.x.stride // arrays.channels
        return Tiles(
            *(arrays, across, down, deep, width, height, divisor(pitch), divisor(lines)),
            *(self.depth, slabs, self.outputs, stride),
        )


class Work(NamedTuple):
    """What a kernel does with its patch. Counts are instructions."""

    buffers: int
    per_word: float
    per_output: float
    can_pack: bool = True  # whether it needs only the minima and maxima of words


def schedule(
    problem: RankProblem,
    gpu: Gpu,
    work: Work,
    kernel: Callable[[PatchTiling], launch.Kernel],
    block: Any,
    outputs: Any,
) -> Schedule:
    """The cheapest tile that fits, of those that the knobs allow."""
    layout = layout_of(problem)
    packed = 2 if work.can_pack and problem.x.size <= 2 and gpu.capability >= 90 else 1
    cells.check_batch(layout)
    tilings = [
        PatchTiling(problem.shape, layout, *each, count, packed)
        for each in (_BLOCKS if block is None else [arguments.one_of(block, "block", _BLOCKS)])
        for count in _OUTPUTS
        if outputs is None or arguments.one_of(outputs, "outputs", _OUTPUTS) == count
    ]
    fitting = [
        each
        for each in tilings
        if _shared_bytes(problem, each, work) <= gpu.shared_limit
        and math.prod(each.patch) < _MOST_WORDS
    ]
    if not fitting:
        raise Unsuitable(f"a tile with its halo does not fit the shared memory of {gpu.arch}")
    best = min(fitting, key=lambda each: _seconds(problem, gpu, each, work))
    grid, shared = (_blocks(best), 1, 1), _shared_bytes(problem, best, work)
    launches = launch.cover(gpu, kernel(best).given(PACKED=packed), grid, (THREADS, 1, 1), shared)
    knobs = {"block": (best.width, best.height), "outputs": best.outputs}
    return Schedule(knobs, _seconds(problem, gpu, best, work), 0, best, launches)


def variants(problem: RankProblem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    has_lines = layout_of(problem).sizes[1] > 1
    for block in _BLOCKS:
        if has_lines or block[1] == 1:
            yield from ({"block": block, "outputs": count} for count in _OUTPUTS[:2])


def _blocks(tiling: PatchTiling) -> int:
    return tiling.layout.images * math.prod(tiling.counts)


def _shared_bytes(problem: RankProblem, tiling: PatchTiling, work: Work) -> int:
    slabs, lines, _ = tiling.patch
    offsets = 8 * (((tiling.packed - 1) * tiling.depth + slabs) * lines + _SPARE_LINES)
    return offsets + work.buffers * math.prod(tiling.patch) * max(problem.x.size, 4)


def _seconds(problem: RankProblem, gpu: Gpu, tiling: PatchTiling, work: Work) -> float:
    slabs, lines, pitch = tiling.patch
    at_once = max(THREADS // pitch, 1)
    loads = ceil_div(slabs * lines, 8 * at_once) * 8 * ceil_div(at_once * pitch, WARP) * WARP
    each_output = work.per_output + _STORE * tiling.packed
    instructions = loads * _LOAD * tiling.packed + slabs * lines * pitch * work.per_word
    instructions += THREADS * (_SETUP + tiling.outputs * each_output)
    resident = min(gpu.processor_shared // _shared_bytes(problem, tiling, work), _WANTED_BLOCKS)
    idling = 1 + 0.25 * (_WANTED_BLOCKS - resident)
    blocks = _blocks(tiling)
    busy = gpu.seconds(blocks * instructions * idling / WARP, 0, blocks)
    return busy + problem.bytes / gpu.bandwidth / 2
