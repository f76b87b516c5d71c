"""Any rank of a window of any size, by a sliding histogram of the ranks of a patch's cells.

A patch is sorted once, so each cell has a bin to itself, whatever its type. The window then snakes
through the tile, and a step sets and clears the bins of the cells on its two edges. It keeps the
number of set bins below a pivot, from which the next result is seldom more than one block away.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arguments
from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import Array, int64, uint8, uint32
from halotile._core.integers import even_part, round_up
from halotile._core.machine import CLOCK, Cpu
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._ops.rank.cpu import radix, slabs, tiles
from halotile._ops.rank.cpu.slabs import Geometry, Tile
from halotile._ops.rank.keys import Keys, keys_of
from halotile._ops.rank.layout import Layout, Three, layout_of, window_of
from halotile._ops.rank.problem import RankProblem
from halotile._ops.rank.runs import runs_of

_BLOCK = 64  # bins that are counted at once
_LEAST_TILE = 256  # outputs
_TASK_UPDATES = 1 << 26  # about 50 ms, after which Ctrl-C is noticed


class Walk(NamedTuple):
    """Steps along one axis. Its edges are lists of offsets in the job's table."""

    axis: int
    step: int  # keys
    edge: int  # cells
    rear: int  # the cells that a step forward leaves behind
    front: int  # the cells that it has gained, once it is made


class Places(NamedTuple):
    """Bytes into the scratch, which starts with the patch."""

    order: int
    spare: int
    bins: int
    counters: int


class Params(NamedTuple):
    geometry: Geometry
    places: Places
    inner: Walk
    middle: Walk
    outer: Walk
    runs: int  # the table starts with an offset and a length for each run of the window
    rank: int
    digit_bits: int
    skips_outside: int
    omits_nan: int


class _Ranked(NamedTuple):
    """A sorted patch. Numbers rank first, then NaNs, and all skipped cells share the next rank."""

    patch: Pointer
    order: Pointer  # the position of each rank
    ranks: Pointer  # the rank at each position
    numbers: Value
    listed: Value  # numbers and NaNs


def slide_histogram(k: Kernel, keys: Keys) -> None:
    g, tile, patch = k.params(Params), slabs.locate(k), k.scratch.cast(keys.element)
    with k.loop(tile.z.size + g.geometry.z.halo) as position:
        slabs.load_slab(k, keys, tile, position, patch + position * g.geometry.slab)
    ranked = _rank_patch(k, keys, tile, patch)
    for has_gaps in k.either((ranked.numbers < ranked.listed) | (g.skips_outside > 0)):
        with k.loop(g.geometry.channels) as channel:
            _snake(k, keys, tile, _Window(k, ranked, has_gaps), channel)


def _rank_patch(k: Kernel, keys: Keys, tile: Tile, patch: Pointer) -> _Ranked:
    g = k.params(Params)
    geometry, skips, listed = g.geometry, g.skips_outside > 0, k.variable(0)
    order, spare, counters = (
        (k.scratch + place).cast(uint32)
        for place in (g.places.order, g.places.spare, g.places.counters)
    )

    def present(axis: Any, outputs: slabs.Range) -> tuple[Value, Value]:
        start, end = axis.before - outputs.first, outputs.size + axis.halo
        return skips.select(start.max(0), 0), skips.select((start + axis.size).min(end), end)

    left, right = (end * geometry.channels for end in present(geometry.x, tile.x))
    with k.loop(*present(geometry.z, tile.z)) as z, k.loop(*present(geometry.y, tile.y)) as y:
        line = z * geometry.slab + y * geometry.pitch
        with k.loop(line + left, line + right) as position:
            order[listed] = position.to(uint32)
            listed.add(1)
    count = listed.get()
    order, ranks = radix.sort_positions(
        k, keys, patch, (order, spare), count, counters, g.digit_bits
    )
    with k.when(skips), k.loop((tile.z.size + geometry.z.halo) * geometry.slab) as position:
        ranks[position] = count.to(uint32)
    with k.loop(count) as rank:
        ranks[order[rank]] = rank.to(uint32)
    numbers = k.variable(count)
    if keys.x.kind == "float":
        with k.forever():
            k.leave(numbers.equals(0))
            k.leave(patch[order[numbers - 1]].differs(keys.nan))
            numbers.add(-1)
    return _Ranked(patch, order, ranks, numbers.get(), count)


class _Window:
    """The histogram of one window, which starts empty."""

    def __init__(self, k: Kernel, ranked: _Ranked, has_gaps: bool) -> None:
        self._k, self._ranked, self._has_gaps = k, ranked, has_gaps
        self._bins: Pointer = k.scratch + k.params(Params).places.bins
        self._pivot = k.variable(ranked.numbers // (2 * _BLOCK) * _BLOCK)
        # How many of its cells rank below the pivot, are numbers, and are not skipped.
        self._below, self._numbers, self._listed = (k.variable(0) for _ in range(3))
        with k.loop(0, ranked.listed + 1, _BLOCK) as i:
            self._bins.store(i, k.constant(0, uint8, _BLOCK))

    def update(self, position: Value, enters: bool) -> None:
        rank = self._ranked.ranks[position].to(int64)
        self._bins[rank] = 0xFF if enters else 0
        counts = [(self._below, self._pivot.get())]
        if self._has_gaps:
            counts += [(self._numbers, self._ranked.numbers), (self._listed, self._ranked.listed)]
        for count, limit in counts:
            is_below = (rank - limit) >> 63  # as -1
            count.set(count - is_below if enters else count + is_below)

    def result(self, keys: Keys) -> Value:
        k, g = self._k, self._k.params(Params)
        if not self._has_gaps:
            return self._key_of(g.rank)
        key = k.variable(k.constant(keys.nan, keys.element))
        is_clean = self._numbers.equals(self._listed) | (g.omits_nan > 0)
        with k.when(is_clean & (self._numbers > 0)):
            skips = (g.omits_nan | g.skips_outside) > 0
            key.set(self._key_of(skips.select(self._numbers >> 1, g.rank)))
        return key.get()

    def _key_of(self, rank: Value) -> Value:
        k, pivot, below = self._k, self._pivot, self._below
        with k.forever():
            k.leave(below <= rank)
            pivot.add(-_BLOCK)
            below.add(-self._block().intrinsic("ctpop"))
        with k.forever():
            block = self._block()
            k.leave(below + block.intrinsic("ctpop") > rank)
            below.add(block.intrinsic("ctpop"))
            pivot.add(_BLOCK)
        found = pivot + block.nth_bit(rank - below)
        return self._ranked.patch[self._ranked.order[found]]

    def _block(self) -> Value:
        bins: Value = self._bins.load(self._pivot, _BLOCK)
        return (bins >= 0x80).bits()


class _Move(NamedTuple):
    """A step of the window, forward or back."""

    step: Value
    out_step: Value
    edge: Value
    leaving: Value
    entering: Value

    def unless(self, condition: Value, other: "_Move") -> "_Move":
        return _Move(*map(condition.select, other, self))


def _snake(k: Kernel, keys: Keys, tile: Tile, window: _Window, channel: Value) -> None:
    g, table = k.params(Params), slabs.table_of(k)
    geometry, position = g.geometry, k.variable(channel)
    out = k.variable(tile.out + channel * keys.x.size)

    def along(walk: Any, z: Value, y: Value, x: Value) -> Value:
        value: Value = walk.axis.equals(0).select(z, walk.axis.equals(1).select(y, x))
        return value

    def move(walk: Any, laps: Value) -> _Move:
        stride = along(walk, *(axis.out_stride for axis in (geometry.z, geometry.y, geometry.x)))
        forward = _Move(walk.step, stride, walk.edge, walk.rear, walk.front)
        back = _Move(-walk.step, -stride, walk.edge, walk.front, walk.rear)
        return forward.unless((laps & 1) > 0, back)

    with k.loop(g.runs) as run, k.loop(table[2 * run + 1]) as i:
        window.update(position + table[2 * run] + i * geometry.channels, enters=True)
    length, lines, planes = (
        along(walk, tile.z.size, tile.y.size, tile.x.size) for walk in (g.inner, g.middle, g.outer)
    )
    with k.loop(planes) as plane, k.loop(lines) as line:
        onward = move(g.inner, plane * lines + line)
        rise = move(g.outer, k.constant(0))
        rise = rise._replace(edge=(plane < planes - 1).select(rise.edge, 0))  # the tile is done
        turn = rise.unless(line < lines - 1, move(g.middle, plane))
        with k.loop(length) as i:
            k.pointer(out, keys.element)[0] = slabs.decoded(keys, window.result(keys))
            step = turn.unless(i < length - 1, onward)
            with k.loop(step.edge) as cell:
                window.update(position + table[step.leaving + cell], enters=False)
                window.update(position + step.step + table[step.entering + cell], enters=True)
            position.add(step.step)
            out.add(step.out_step)


def _edges(window: Array, axis: int) -> tuple[Array, Array]:
    """The cells that have no neighbour in the window before them, and those with none after."""
    changes = np.diff(window.astype(np.int8), axis=axis, prepend=np.int8(0), append=np.int8(0))
    return np.argwhere(changes > 0), np.argwhere(changes < 0) - np.eye(3, dtype=int)[axis]


def _edge_sizes(window: Array) -> list[int]:
    return [int(np.diff(window, axis=a, prepend=False, append=False).sum()) // 2 for a in range(3)]


def _extents(layout: Layout, scale: int, edge: int) -> Three:
    """A larger tile shares its sort among more outputs, but leaves the histogram sparser."""
    filtered = max(sum(halo > 0 for halo in layout.halos), 1)
    least = round(_LEAST_TILE ** (1 / filtered))
    sides = [max(scale * halo, least) if halo else 1 for halo in layout.halos]
    sides = [min(side, size) for side, size in zip(sides, layout.sizes, strict=True)]
    while math.prod(sides) * edge * layout.channels > _TASK_UPDATES and max(sides) > 1:
        sides[sides.index(max(sides))] //= 2
    z, y, x = map(even_part, layout.sizes, sides)
    return z, y, x


def _places(problem: RankProblem, tiling: tiles.RankTiling) -> tuple[Places, int]:
    """And the size of the scratch."""
    positions = tiling.layout.patch(tiling.extents)[0] * tiling.slab
    sizes = [problem.x.size * positions, 4 * positions, 4 * positions, positions + _BLOCK]
    sizes.append(4 << radix.MOST_DIGIT_BITS)
    *places, end = np.cumsum([round_up(size, CACHE_LINE) for size in sizes]).tolist()
    return Places(*places), end


def schedule(problem: RankProblem, cpu: Cpu, scale: int = 3) -> Schedule:
    if problem.is_extreme:
        raise Unsuitable("a minimum or a maximum needs no sorting")
    layout, scale = layout_of(problem), arguments.integer(scale, "scale", 1, 8)
    edge = min(_edge_sizes(window_of(problem, layout)))
    extents = _extents(layout, scale, edge)
    (_, lines, width), tile = layout.patch(extents), layout.along_axes(extents, problem.shape)
    tiling = tiles.RankTiling(tile, layout, extents, pitch=width, slab=lines * width)
    sorting = math.prod(layout.patch(extents)) * (4 + 4 * problem.x.size) * layout.tiles(extents)
    seconds = 2e-7 + (sorting + math.prod(problem.shape) * (70 + 3 * edge)) / CLOCK
    return Schedule({"scale": scale}, seconds, _places(problem, tiling)[1], tiling)


def build(plan: Plan) -> tiles.TiledRunner:
    problem, tiling = plan.problem, plan.schedule.tiling
    layout, window = tiling.layout, window_of(problem, tiling.layout)
    steps, runs = np.array([tiling.slab, tiling.pitch, layout.channels]), runs_of(window)
    words, walks = [np.column_stack([runs[:, :3] @ steps, runs[:, 3]]).ravel()], []
    for axis in range(3):
        rear, front = _edges(window, axis)
        first = sum(map(len, words))
        walks.append(Walk(axis, int(steps[axis]), len(rear), first, first + len(rear)))
        words += [rear @ steps, front @ steps]
    inner, middle, outer = sorted(walks, key=lambda w: (tiling.extents[w.axis] == 1, w.edge))
    places = _places(problem, tiling)[0]
    bits = radix.digit_bits(problem.x.size, math.prod(layout.patch(tiling.extents)))
    rules = problem.rank, bits, problem.boundary == "renormalize", problem.omit_nan
    return tiles.TiledRunner(
        plan,
        compiled(slide_histogram, keys_of(problem), plan.machine.target),
        lambda geometry: Params(geometry, places, inner, middle, outer, len(runs), *rules),
        np.concatenate(words),
    )


def variants(problem: RankProblem, cpu: Cpu) -> list[dict[str, int]]:
    return [{"scale": scale} for scale in (1, 2, 3, 4)]


METHOD = Method("histogram", "cpu", schedule, build, variants)
