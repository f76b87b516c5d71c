"""Mending a network's results where a window holds a NaN or lacks some cells.

A network takes a fixed rank of a whole window. Only the vectors of outputs for which that is wrong
are done again, by finding the median of the cells that are left one bit at a time.
"""

from typing import NamedTuple

from halotile._core.elements import BY_NAME, bool_, int32
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._ops.rank.cpu import slabs
from halotile._ops.rank.cpu.slabs import Geometry
from halotile._ops.rank.keys import Keys

_CHAINS = 4  # of counts, so that no addition waits for the last


class Rules(NamedTuple):
    keys: Keys
    cells: int  # the job's table starts with z, y and x for each
    omits_nan: bool
    skips_outside: bool


class Line(NamedTuple):
    """One line of outputs."""

    slabs: Pointer  # the address of the line's windows in each of their slabs
    results: Pointer
    z: Value  # its place in the array
    y: Value
    x: slabs.Range
    near_nan: Value  # whether those slabs may hold a NaN


def mend(k: Kernel, rules: Rules, line: Line) -> None:
    g, lanes = k.params(Geometry), k.target.lanes(rules.keys.element)
    width, left = line.x.size * g.channels, line.x.first * g.channels
    all_along = line.near_nan
    if rules.skips_outside:
        for axis, place in ((g.z, line.z), (g.y, line.y)):
            all_along |= (place < axis.before) | (place - axis.before + axis.halo >= axis.size)
    with k.loop(0, width, lanes) as i:
        doubted = all_along
        if rules.skips_outside:
            first = left + i - g.x.before * g.channels
            doubted |= (first < 0) | (first + lanes > (g.x.size - g.x.halo) * g.channels)
        with k.when(doubted):
            _mend_vector(k, rules, line, i, width - i)


def _mend_vector(k: Kernel, rules: Rules, line: Line, start: Value, count: Value) -> None:
    keys, lanes = rules.keys, k.target.lanes(rules.keys.element)
    (present,) = k.accumulators(1, BY_NAME[f"uint{8 * keys.x.size}"], lanes)
    (spoiled,) = k.accumulators(1, bool_, lanes)
    window = k.stack(keys.element, rules.cells * lanes)
    with k.loop(rules.cells) as cell:
        window.store(cell * lanes, vector := _keys_of(k, keys, line, start, cell))
        counts = _is_inside(k, rules, line, start, cell).spread(lanes)
        if keys.x.kind == "float":
            is_nan = vector.equals(keys.nan)
            if rules.omits_nan:
                counts &= ~is_nan
            else:
                spoiled.set(spoiled | (counts & is_nan))
        present.add(counts.to(present.element))
    with k.when((spoiled | (present < rules.cells)).any()):
        if rules.omits_nan or rules.skips_outside:
            results = slabs.decoded(keys, _select(k, rules, window, present >> 1))
        else:
            results = line.results.load(start, lanes, count)
        if keys.x.kind == "float":
            results = (spoiled | present.equals(0)).select(keys.nan, results)
        line.results.store(start, results, count)


def _select(k: Kernel, rules: Rules, window: Pointer, rank: Value) -> Value:
    """The highest key with at most `rank` below it. Skipped cells have the highest key of all."""
    keys = rules.keys
    result = k.variable(k.constant(keys.lowest, keys.element, rank.lanes))
    with k.loop(8 * keys.x.size) as done:  # flipping a bit raises the key, the sign bit included
        bit = (k.constant(1) << (8 * keys.x.size - 1 - done)).to(keys.element)
        candidate, below = result ^ bit, k.accumulators(_CHAINS, rank.element, rank.lanes)
        for cell, chain in k.unrolled(rules.cells, _CHAINS):
            is_below = window.load(cell * rank.lanes, rank.lanes) < candidate
            below[chain].set(is_below.select(below[chain] + 1, below[chain]))
        result.set((sum(below[1:], below[0].get()) <= rank).select(candidate, result))
    return result.get()


def _keys_of(k: Kernel, keys: Keys, line: Line, start: Value, cell: Value) -> Value:
    g, (z, y, x) = k.params(Geometry), (slabs.table_of(k)[3 * cell + n] for n in range(3))
    index = start + y * g.pitch + x * g.channels
    return k.pointer(line.slabs[z], keys.element).load(index, k.target.lanes(keys.element))


def _is_inside(k: Kernel, rules: Rules, line: Line, start: Value, cell: Value) -> Value:
    if not rules.skips_outside:
        return k.constant(1, bool_)
    g, (z, y, x) = k.params(Geometry), (slabs.table_of(k)[3 * cell + n] for n in range(3))
    lanes = k.target.lanes(rules.keys.element)
    z, y = line.z + z - g.z.before, line.y + y - g.y.before
    first = (line.x.first + x - g.x.before) * g.channels + start  # the element under lane 0
    low, high = ((end - first).max(0).min(lanes).to(int32) for end in (0, g.x.size * g.channels))
    lane = k.constant(range(lanes), int32, lanes)
    in_line: Value = (lane >= low) & (lane < high)
    has_line: Value = (z >= 0) & (z < g.z.size) & (y >= 0) & (y < g.y.size)
    return in_line & has_line
