"""What a warp's addresses cost: sectors in global memory, and passes in shared memory."""

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import SECTOR, WARP
from halotile.emulator._lanes import Lanes

BANKS = 32  # of four bytes each
_IDLE = -SECTOR  # stands for the address of a lane that takes no part


def _sorted_rows(lanes: Lanes, offsets: Array, width: int) -> tuple[Array, int]:
    """The offsets of each `width` neighbouring lanes, in order, and how often the rows repeat."""
    geometry = lanes.geometry
    rows = geometry.spread(offsets, 1) if offsets.size == 1 else offsets
    if not lanes.is_all:
        rows = np.where(lanes.mask, rows, _IDLE)
    rows = geometry.spread(rows, len(rows))
    return np.sort(rows.reshape(-1, width)), geometry.blocks // len(rows)


def _firsts(rows: Array) -> Array:
    """Which items of sorted rows differ from the one before, and are no idle lane's."""
    flat = rows.reshape(-1)
    flags = np.empty(rows.shape, bool)
    np.not_equal(flat[1:], flat[:-1], out=flags.reshape(-1)[1:])
    flags[:, 0] = rows[:, 0] >= 0
    return flags


def sectors_and_bytes(lanes: Lanes, offsets: Array, size: int) -> tuple[int, int]:
    """The distinct sectors and bytes of each warp's request, summed."""
    rows, repeats = _sorted_rows(lanes, offsets, WARP)
    sectors, items = (int(np.count_nonzero(_firsts(each))) for each in (rows >> 5, rows))
    return sectors * repeats, items * size * repeats


def bank_conflicts(lanes: Lanes, offsets: Array, size: int) -> int:
    """The passes beyond the first that shared memory needs, summed.

    A pass serves 128 bytes, so accesses of 8 bytes compete within half a warp and those of 16
    within a quarter. Lanes that want one word get it together.
    """
    unit = max(size, 4)
    width = 4 * BANKS // unit
    rows, repeats = _sorted_rows(lanes, offsets, width)
    units = rows // unit
    banks = units % width + np.arange(0, units.size, width)[:, None]
    demand = np.bincount(banks[_firsts(units)], minlength=units.size)
    if demand.max() < 2:
        return 0
    passes = demand.reshape(-1, width).max(axis=1)
    return int(passes.sum() - np.count_nonzero(passes)) * repeats
