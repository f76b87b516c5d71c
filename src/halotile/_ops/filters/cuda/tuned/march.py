"""How the blocks that march along z share a volume, and what they need to load its planes."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from halotile._core import arguments
from halotile._core.integers import ceil_div, even_part, power_above, round_up
from halotile._core.plan import Unsuitable
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.gpu import Gpu
from halotile._ops.filters.cuda.tuned import costs
from halotile._ops.filters.cuda.tuned.layout import Layout
from halotile._ops.filters.cuda.tuned.tiles import Block, resident_blocks
from halotile._ops.filters.problem import Problem

_MOST_GHOSTS = 32  # columns; with more, copying every cell singly takes no longer
_START_PLANES = 3  # what it costs a block to start on a tile, beside the halo


class March(NamedTuple):
    """march.cuh has the meaning."""

    tiles: Divisor
    rest: Divisor
    slab: int
    slabs: int
    share: int


class Deal(NamedTuple):
    """`slabs` of `slab` planes for each tile, and the planes below them in shares."""

    tiles: int
    depth: int
    slab: int
    slabs: int
    share: int = 0

    @property
    def rest(self) -> int:
        return max(self.depth - self.slabs * self.slab, 0)

    @property
    def sharers(self) -> int:
        return ceil_div(self.tiles * self.rest, self.share) if self.rest else 0

    @property
    def blocks(self) -> int:
        return self.tiles * self.slabs + self.sharers

    def longest(self, halo: int) -> int:
        """The planes that the busiest block works through."""
        parts = ceil_div(self.share - 1, self.rest) + 1 if self.rest else 0
        start = halo + _START_PLANES
        return max((self.slab + start) * bool(self.slabs), self.share + parts * start)

    @property
    def length(self) -> int:
        """The knob that asks for it."""
        return 0 if self.rest else self.slab

    def struct(self) -> March:
        return March(
            divisor(self.tiles), divisor(self.rest or 1), self.slab, self.slabs, self.share
        )


def deals(layout: Layout, tile: tuple[int, int], slots: int, length: Any) -> Iterator[Deal]:
    """Those that are worth costing, where `slots` blocks run at once.

    A `length` asks for slabs alone, of so many planes. With 0 the choice is free.
    """
    tiles, depth = math.prod(layout.tiles((*tile, 1))[:2]) * layout.items, layout.outputs[2]
    if tiles * depth >= 1 << 31:
        raise Unsuitable(f"it would have {tiles * depth:,} planes of tiles, too many to number")
    length = arguments.integer(length, "length", 0)
    for slab in {even_part(depth, length or ceil_div(depth, n)) for n in range(1, 49)}:
        yield Deal(tiles, depth, slab, ceil_div(depth, slab))
    slabs, sharers = divmod(slots, tiles)
    if length or not sharers:
        return
    # A sharer starts on more tiles than one, and so takes fewer planes.
    start = layout.taps[2] - 1 + _START_PLANES
    even = (tiles * depth + start * (tiles + sharers)) / slots
    for slab in {max(int(even) + more, 1) for more in (-start // 2, 0, start // 2)}:
        if (rest := depth - slabs * slab) > 0:
            yield Deal(tiles, depth, slab, slabs, ceil_div(tiles * rest, sharers))


def cheapest_deal(
    problem: Problem,
    gpu: Gpu,
    layout: Layout,
    block: Block,
    length: Any,
    *,
    shared_cells: int,
    instructions: float,
    loads: int,
) -> tuple[float, Deal]:
    """With its time, for a block that runs `instructions` and `loads` cells for each plane."""
    resident = resident_blocks(gpu, layout, block, shared_cells)
    cells, rows, halo = (
        block.width * block.height,
        block.height + layout.taps[1] - 1,
        layout.taps[2] - 1,
    )

    def seconds(deal: Deal) -> float:
        planes, usual = deal.longest(halo), deal.tiles * deal.depth // deal.blocks + halo
        work = costs.Work(
            *(deal.blocks, block.threads, resident),
            instructions=planes * instructions,
            loads=usual * loads,
            steps=planes,
            filled=layout.filled(block.width, block.height),
            misses=costs.misses(
                layout.aligned, cells, rows, loads, usual, halo, deal.sharers / deal.blocks
            ),
        )
        return costs.seconds(problem, gpu, layout, work)

    offers = deals(layout, (block.width, block.height), resident * gpu.processors, length)
    return min((seconds(deal), deal) for deal in offers)


def with_ghosts(layout: Layout, width: int) -> tuple[Layout, int]:
    """-DGHOSTS, and a layout that is aligned only if no tile has more ghost columns than that."""
    reach, length = layout.reach(layout.taps[0]), layout.x.span.size * layout.channels
    most = power_above(round_up(ceil_div(reach, 2), layout.vector))
    last = round_up(layout.outputs[0], width) - width
    for x in {0, min(width, last), max(last - width, 0), last}:
        start = x - (layout.x.span.before + layout.skew) * layout.channels
        end = start + min(layout.outputs[0] - x, width) + reach
        if not max(-start, 0) + max(end - length, 0) <= most <= _MOST_GHOSTS:
            return layout._replace(aligned=False), 1
    return layout, most if layout.aligned else 1
