"""Atomics. Lanes that share an address take their turns in the order of their threads."""

from collections.abc import Callable

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._access import Site
from halotile.emulator._decoder import Decoder, is_read, typed
from halotile.emulator._instructions import rounding
from halotile.emulator._instructions.memory import COST, SCOPES, joined, skip_hints, vector_length
from halotile.emulator._instructions.packed import pairwise
from halotile.emulator._regions import Region
from halotile.emulator._state import Group, Step
from halotile.emulator._types import F32, HALVES, SCALARS, Type

FOLDS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
# These work on Python's integers.
_SERIAL: dict[str, Callable[..., int]] = {
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: new if old == expected else old,
    "inc": lambda old, most: 0 if old >= most else old + 1,
    "dec": lambda old, most: most if old == 0 or old > most else old - 1,
}


def one_by_one(function: Callable[..., int], cells: Array, index: Array, *values: Array) -> Array:
    places = np.unique(index)
    now = dict(zip(places.tolist(), cells[places].tolist(), strict=True))
    found = []
    for place, *operands in zip(index.tolist(), *(each.tolist() for each in values), strict=True):
        found.append(now[place])
        now[place] = function(now[place], *operands)
    cells[places] = np.array(list(now.values()), cells.dtype)
    return np.array(found, cells.dtype)


def _in_turns(function: Callable[..., Array], cells: Array, index: Array, values: Array) -> Array:
    """Loop over the addresses or over the turns, whichever are fewer."""
    order = np.argsort(index, kind="stable")
    places, starts, counts = np.unique(index[order], return_index=True, return_counts=True)
    found = np.empty(len(index), cells.dtype)
    if isinstance(function, np.ufunc) and len(places) < counts.max():
        for place, lanes in zip(places, np.split(order, starts[1:]), strict=True):
            history = function.accumulate(np.append(cells[place], values[lanes]), dtype=cells.dtype)
            found[lanes], cells[place] = history[:-1], history[-1]
        return found
    for turn in range(counts.max()):
        lanes = order[starts[counts > turn] + turn]
        found[lanes] = cells[index[lanes]]
        cells[index[lanes]] = function(found[lanes], values[lanes])
    return found


def _may_be_subnormal(*terms: Array) -> bool:
    """Or NaN. Sums of numbers that are zero or at least 2^-103 are zero or normal."""
    return not all(
        ((each == 0) | (np.abs(each) >= 2.0**-103) & np.isfinite(each)).all() for each in terms
    )


def _add(a: Array, b: Array) -> Array:
    return rounding.canonical(a + b)


def _flushing_add(a: Array, b: Array) -> Array:
    single = rounding.FORMATS["f32"]
    total = rounding.flushed(a, single) + rounding.flushed(b, single)
    return rounding.canonical(rounding.flushed(total, single))


def updater(op: Decoder, name: str, t: Type, is_used: bool) -> Callable[..., Array]:
    """A function of (cells, index, *operands), all of the type, that returns the old values."""
    if t.kind == "f" and name not in ("add", "min", "max"):
        op.unknown()
    if name in _SERIAL:
        return lambda *arguments: one_by_one(_SERIAL[name], *arguments)
    fold = FOLDS[name]
    if t.name in HALVES:
        form = rounding.format_of(t)

        def single(a: Array, b: Array) -> Array:
            return rounding.narrow(fold(rounding.widen(a, form), rounding.widen(b, form)), form)

        return lambda *arguments: _in_turns(pairwise(single, t), *arguments)
    if is_used:
        return lambda *arguments: _in_turns(fold, *arguments)

    def blindly(cells: Array, index: Array, values: Array) -> Array:
        fold.at(cells, index, values)
        return values

    return blindly


@typed("atom red", SCALARS)
def atomic(op: Decoder, t: Type) -> Step:
    name, count = op.require(*FOLDS, *_SERIAL), vector_length(op, t)
    results = op.items(count) if op.name == "atom" else ()
    targets, is_used = [op.writer(each, t) for each in results], any(map(is_read, results))
    where, base, offset = op.location(op.space())
    sources = [[op.reader(x, t) for x in op.items(count)] for _ in range(1 + (name == "cas"))]
    order = op.option("relaxed", "acquire", "release", "acq_rel")
    op.ignore(*SCOPES, "noftz")
    skip_hints(op)
    site = Site(op.instruction, where, count * t.size, strong=True)
    update = updater(op, name, t, is_used)
    # A lock is often released with no fence before it. That is taken as meant.
    releases = order in ("release", "acq_rel") or name in ("exch", "cas")
    op.cost = 3 * COST
    lane_cost = 1 if t.name in HALVES else 0.125 if name in _SERIAL else 0  # for Python's loops

    def apply(region: Region, items: Array, index: Array, *operands: Array) -> Array:
        elements = (index[:, None] * count + np.arange(count)).reshape(-1)
        cells, values = items.view(t.dtype), [each.view(t.dtype) for each in operands]
        if t is F32 and name == "add" and _may_be_subnormal(cells[elements], *values):
            add = _flushing_add if region.space == "global" else _add
            return _in_turns(add, cells, elements, *values).view(items.dtype)
        found = update(cells, elements, *values)
        return found.view(items.dtype)

    def run(group: Group) -> None:
        lanes, memory = group.lanes, group.batch.memory
        operands = [joined(lanes, [read(group) for read in each]) for each in sources]
        operands = [each.view(f"V{site.size}") for each in operands]
        group.batch.work += int(lane_cost * lanes.count)
        if releases:
            memory.clock.release()
        found = memory.update(site, lanes, base(group), offset, operands, apply, name != "exch")
        for write, column in zip(targets, found.view(t.dtype).reshape(-1, count).T, strict=False):
            write(group, lanes.place(column))
        if is_used:
            memory.clock.acquire(lanes)

    return run
