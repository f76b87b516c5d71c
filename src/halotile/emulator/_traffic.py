"""What a warp's addresses cost: sectors in global memory, and passes in shared memory."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import SECTOR, WARP
from halotile.emulator._access import Part, Site
from halotile.emulator._lanes import Lanes
from halotile.emulator._patterns import Pattern
from halotile.emulator._report import Counters

T = TypeVar("T")
BANKS = 32  # of four bytes each
_IDLE = -SECTOR  # stands for the address of a lane that takes no part


def count(counters: Counters, site: Site, parts: list[Part], verb: str) -> None:
    for space in ("global", "shared"):
        mine = [part for part in parts if part.region.space == space]
        if not mine or site.merged_size == 0:
            continue
        pattern, low = mine[0].pattern, mine[0].access.low
        assert pattern
        if len(mine) > 1:  # one request may reach into several arrays
            geometry = pattern.lanes.geometry
            mask = np.any([geometry.spread(part.lanes.mask) for part in mine], axis=0)
            pattern = Pattern(Lanes(geometry, mask), pattern.register, is_offset=False)
        requests, is_broadcast = pattern.lanes.warps, pattern.low == pattern.high
        if verb == "updates":
            counters.atomic_requests += requests
            continue
        if space == "shared":
            is_load = site.instruction.opcode.startswith("ld.")
            counters.shared_requests += requests
            size = site.merged_size or site.size
            if not is_broadcast:
                counters.shared_bank_conflicts += _cost(pattern, low % 4, size, _conflicts, is_load)
            continue
        if is_broadcast:
            sectors, size = requests, requests * site.size
        else:
            sectors, size = _cost(pattern, low % SECTOR, site.size, _sectors_and_bytes)
        if verb == "loads":
            counters.global_load_requests += requests
            counters.global_load_sectors += sectors
            counters.global_load_bytes += size
        else:
            counters.global_store_requests += requests
            counters.global_store_sectors += sectors
            counters.global_store_bytes += size


def _cost(pattern: Pattern, phase: int, size: int, measure: Callable[..., T], *more: bool) -> T:
    """A measure of a pattern whose lowest address is moved to `phase`."""
    key = measure, phase, size, more
    if key not in pattern.costs:
        offsets = pattern.all - (pattern.low - phase)
        if pattern.high - pattern.low < 2**30:
            offsets = offsets.astype(np.int32, copy=False)  # sorts twice as fast
        pattern.costs[key] = measure(pattern.lanes, offsets, size, *more)
    cost: T = pattern.costs[key]
    return cost


def _rows(lanes: Lanes, offsets: Array) -> tuple[Array, int]:
    """The offsets of each warp, and how often the rows repeat."""
    geometry = lanes.geometry
    rows = geometry.spread(offsets, 1) if offsets.size == 1 else offsets
    if not lanes.is_all:
        rows = np.where(lanes.mask, rows, _IDLE)
    rows = geometry.spread(rows, len(rows))
    return rows.reshape(-1, WARP), geometry.blocks // len(rows)


def _firsts(rows: Array) -> Array:
    """Which items of sorted rows differ from the one before, and are no idle lane's."""
    flat = rows.reshape(-1)
    flags = np.empty(rows.shape, bool)
    np.not_equal(flat[1:], flat[:-1], out=flags.reshape(-1)[1:])
    flags[:, 0] = rows[:, 0] >= 0
    return flags


def _sectors_and_bytes(lanes: Lanes, offsets: Array, size: int) -> tuple[int, int]:
    """The distinct sectors and bytes of each warp's request, summed."""
    rows, repeats = _rows(lanes, offsets)
    rows = np.sort(rows)
    sectors, items = (int(np.count_nonzero(_firsts(each))) for each in (rows >> 5, rows))
    return sectors * repeats, items * size * repeats


def _conflicts(lanes: Lanes, offsets: Array, size: int, is_load: bool) -> int:
    """The passes beyond the first that shared memory needs, summed.

    A pass serves 128 bytes, so accesses of 8 bytes compete within half a warp and those of 16
    within a quarter. Lanes that want one word get it together. A load whose lanes all pair up, each
    with the next or with the next but one, takes twice as many lanes at once.
    """
    unit = max(size, 4)
    width = 4 * BANKS // unit
    rows, repeats = _rows(lanes, offsets)
    if unit == 4 or not is_load:
        return _extra_passes(rows.reshape(-1, width), unit) * repeats
    pairs_up = np.zeros(len(rows), bool)
    for distance in 1, 2:
        partners = rows[:, np.arange(WARP) ^ distance]
        pairs_up |= ((rows == partners) | (rows < 0) | (partners < 0)).all(axis=1)
    teams = rows[~pairs_up].reshape(-1, width), rows[pairs_up].reshape(-1, 2 * width)
    return sum(_extra_passes(each, unit) for each in teams) * repeats


def _extra_passes(teams: Array, unit: int) -> int:
    """`teams` has a row of offsets for each set of lanes that are served together."""
    columns = 4 * BANKS // unit
    units = np.sort(teams) // unit
    banks = units % columns + columns * np.arange(len(units))[:, None]
    demand = np.bincount(banks[_firsts(units)], minlength=columns * len(units))
    if demand.max(initial=0) < 2:
        return 0
    passes = demand.reshape(-1, columns).max(axis=1)
    return int(passes.sum() - np.count_nonzero(passes))
