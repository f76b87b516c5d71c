"""Minimum and maximum, by a chain of tables that is run on each slab as it arrives.

Each table has a ring that keeps only the slabs that are still to be read. The chain is data, so one
kernel for each type serves every window.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import int64
from halotile._core.integers import round_up
from halotile._core.machine import CLOCK, Cpu
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._ops.rank.cpu import slabs, tiles
from halotile._ops.rank.cpu.slabs import Geometry
from halotile._ops.rank.keys import Keys, keys_of
from halotile._ops.rank.layout import Three, layout_of
from halotile._ops.rank.problem import RankProblem
from halotile._ops.rank.runs import Table, facts, loads_of, tables_of

_GROUP = 4  # vectors that share the reading of a term's address


class Spec(NamedTuple):
    keys: Keys
    is_maximum: bool


class Params(NamedTuple):
    geometry: Geometry
    tables: int  # their stages begin the job's table, and the result's stage follows them
    addresses: int  # where in the scratch those of one stage's terms go, after each ring's head
    spare: int  # and a line of results that cannot be stored in place


class Stage(NamedTuple):
    """A table, or the result. Places in the scratch count bytes."""

    ring: int
    ring_bytes: int
    lag: int  # the slabs that must be loaded before its first one can be made, less one
    shortfall: int  # the keys by which its slabs are shorter than those of the cells
    terms: int  # the word of the job's table at which they begin
    term_count: int


class Term(NamedTuple):
    """A shifted copy of a table."""

    table: int
    back: int  # bytes of its ring before the newest slab
    offset: int  # the ring's place, and the shift within a slab
    ring_bytes: int


def sweep_runs(k: Kernel, spec: Spec) -> None:
    g, tile, key = k.params(Params), slabs.locate(k), spec.keys.element
    geometry, heads = g.geometry, k.scratch.cast(int64)
    addresses = (k.scratch + g.addresses).cast(int64)
    last_line = (tile.y.size + geometry.y.halo - 1) * geometry.pitch
    length = last_line + (tile.x.size + geometry.x.halo) * geometry.channels

    def stage_at(index: Value) -> Any:
        return k.record((slabs.table_of(k) + index * len(Stage._fields)).address, Stage)

    def next_slab(index: Value) -> Pointer:
        stage, head = stage_at(index), heads[index] + geometry.slab * key.size
        heads[index] = (head < stage.ring_bytes).select(head, 0)
        place: Value = stage.ring + heads[index]
        return (k.scratch + place).cast(key)

    def find_terms(stage: Any) -> None:
        with k.loop(stage.term_count) as n:
            words = slabs.table_of(k) + (stage.terms + n * len(Term._fields))
            term = k.record(words.address, Term)
            slot = heads[term.table] - term.back
            wrapped = (slot < 0).select(slot + term.ring_bytes, slot)
            addresses[n] = k.scratch.address + term.offset + wrapped

    def extremes(count: Value, start: Value) -> list[Value]:
        return _extremes(k, spec, lambda n: k.pointer(addresses[n], key) + start, count)

    with k.loop(g.tables) as index:
        heads[index] = 0
    lanes = k.target.lanes(key)
    with k.loop(tile.z.size + geometry.z.halo) as position:
        slabs.load_slab(k, spec.keys, tile, position, next_slab(k.constant(0)))
        with k.loop(1, g.tables) as index:
            stage = stage_at(index)
            k.leave(position < stage.lag)
            find_terms(stage)
            slab = next_slab(index)
            with k.loop(0, length - stage.shortfall, _GROUP * lanes) as i:
                for n, vector in enumerate(extremes(stage.term_count, i)):
                    slab.store(i + n * lanes, vector)
        with k.when(position >= geometry.z.halo):
            find_terms(result := stage_at(g.tables))
            out = tile.out + (position - geometry.z.halo) * geometry.z.out_stride
            _store_slab(k, spec.keys, tile, out, lambda i: extremes(result.term_count, i))


def _extremes(k: Kernel, spec: Spec, term: Callable[[Any], Pointer], count: Value) -> list[Value]:
    """A group of vectors, each combined over `count` terms."""
    lanes = k.target.lanes(spec.keys.element)
    combine, first = slabs.greater if spec.is_maximum else slabs.lesser, term(0)
    best = [k.variable(first.load(v * lanes, lanes)) for v in range(_GROUP)]
    with k.loop(1, count) as n:
        keys = term(n)
        for v, each in enumerate(best):
            each.set(combine(each, keys.load(v * lanes, lanes)))
    return [each.get() for each in best]


def _store_slab(
    k: Kernel,
    keys: Keys,
    tile: slabs.Tile,
    out: Value,
    results: Callable[[Value], list[Value]],
) -> None:
    g, lanes = k.params(Geometry), k.target.lanes(keys.element)
    width, group = tile.x.size * g.channels, _GROUP * lanes
    in_place = slabs.stores_in_place(k, width, group, keys.x.size)
    spare = k.scratch.address + k.params(Params).spare
    with k.loop(tile.y.size) as line:
        place = out + line * g.y.out_stride
        cells = k.pointer(in_place.select(place, spare), keys.element)
        ahead = cells.plus_bytes((g.y.size > 1).select(g.y.out_stride, g.z.out_stride))
        with k.loop(0, width, group) as i:
            start = i.min(width - group).max(0)  # the last group overlaps its neighbour
            for n, vector in enumerate(results(line * g.pitch + start)):
                ahead.prefetch(start + n * lanes)
                cells.store(start + n * lanes, slabs.decoded(keys, vector))
        with k.when(~in_place):
            slabs.scatter(k, cells, place, width)


def _ring_slabs(tables: tuple[Table, ...], halo: int) -> list[int]:
    """A slab is kept until the last table or result that reads it has been made."""
    rings = []
    for table, following in zip(tables, (*tables[1:], None), strict=True):
        backs = [halo + 1 - z - table.block[0] for z, _, _ in table.taken]
        backs.append(following.block[0] - table.block[0] if following else 0)
        rings.append(1 + max(backs))
    return rings


def _bookkeeping_bytes(tables: tuple[Table, ...]) -> int:
    """The heads and the addresses, and a line before the first ring that skewed terms may read."""
    terms = max(sum(len(t.taken) for t in tables), *(len(t.parts) for t in tables))
    return round_up(8 * (len(tables) + terms), CACHE_LINE) + CACHE_LINE


def schedule(problem: RankProblem, cpu: Cpu, width: int | None = None) -> Schedule:
    if not problem.is_extreme:
        raise Unsuitable("it finds only a minimum or a maximum")
    layout = layout_of(problem)
    tables = tables_of(problem, layout)
    kept = sum(_ring_slabs(tables, layout.halos[0]))
    vectors = math.prod(problem.shape) / cpu.target.lanes(problem.x)
    seconds = 2e-7 + vectors * (4 + sum(loads_of(tables))) / CLOCK
    width = tiles.line_bytes(width, cpu, layout, kept)
    tiling = tiles.swept(problem, cpu, layout, kept, width, seconds)
    scratch = _bookkeeping_bytes(tables) + (kept * tiling.slab + tiling.pitch) * problem.x.size
    scratch += tiles.SLACK
    return Schedule({"width": width}, seconds, scratch, tiling)


def _words(problem: RankProblem, tiling: tiles.RankTiling, lanes: int) -> list[int]:
    """The stages, and then their terms."""
    layout, size = tiling.layout, problem.x.size
    tables, slab_bytes = tables_of(problem, layout), tiling.slab * size
    ring_bytes = [count * slab_bytes for count in _ring_slabs(tables, layout.halos[0])]
    rings = [_bookkeeping_bytes(tables) + sum(ring_bytes[:n]) for n in range(len(tables))]
    # A table is stored so far along its line that the result's usual shift of it is aligned.
    usual = [Counter(x for _, _, x in t.taken or [(0, 0, 0)]).most_common(1)[0][0] for t in tables]
    skews = [0, *(-x * layout.channels % lanes for x in usual[1:])]

    def within(y: int, x: int) -> int:
        return y * tiling.pitch + x * layout.channels

    def term(n: int, shift: Three, lag: int, skew: int) -> Term:
        back = lag + 1 - shift[0] - tables[n].block[0]
        offset = (within(*shift[1:]) + skews[n] - skew) * size
        return Term(n, back * slab_bytes, rings[n] + offset, ring_bytes[n])

    stages, terms = list[Stage](), list[Term]()

    def add(ring: int, ring_bytes: int, lag: int, shortfall: int, own: list[Term]) -> None:
        first = (len(tables) + 1) * len(Stage._fields) + len(terms) * len(Term._fields)
        stages.append(Stage(ring, ring_bytes, lag, shortfall, first, len(own)))
        terms.extend(own)

    for n, ((z, y, x), parts, _) in enumerate(tables):
        own = [term(n - 1, shift, z - 1, skews[n]) for shift in parts]
        add(rings[n], ring_bytes[n], z - 1, within(y - 1, x - 1) - skews[n], own)
    halo = layout.halos[0]
    add(0, 0, halo, 0, [term(n, s, halo, 0) for n, table in enumerate(tables) for s in table.taken])
    return [word for record in (*stages, *terms) for word in record]


def build(plan: Plan) -> tiles.TiledRunner:
    problem, tiling, target = plan.problem, plan.schedule.tiling, plan.machine.target
    kernel = compiled(sweep_runs, Spec(keys_of(problem), problem.statistic == "maximum"), target)
    count = len(tables_of(problem, tiling.layout))
    words = _words(problem, tiling, target.lanes(problem.x))
    spare = plan.schedule.scratch_bytes - tiles.SLACK - tiling.pitch * problem.x.size
    return tiles.TiledRunner(plan, kernel, lambda g: Params(g, count, 8 * count, spare), words)


METHOD = Method("runs", "cpu", schedule, build, tiles.widths, facts=facts)
