"""What is worked out once for a register of addresses."""

from typing import Any

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._lanes import Lanes
from halotile.emulator._regions import Region


def addresses(register: Array, is_offset: bool) -> Array:
    """A register as signed addresses. Those in shared or local memory have 32 bits."""
    signed = register.view(np.int64 if register.itemsize == 8 else np.int32)
    return signed.astype(np.int32, copy=False) if is_offset else signed


class Pattern:
    """The addresses in a register. Unrolled code uses them many times, with different offsets."""

    def __init__(self, lanes: Lanes, register: Array, is_offset: bool) -> None:
        self.lanes, self.register = lanes, register  # held, so that their ids stay theirs
        self.all = addresses(register, is_offset)
        self.active = lanes.pick(self.all)
        distinct = self.all if lanes.is_all or register.size == 1 else self.active
        self.low, self.high = int(distinct.min()), int(distinct.max())
        self.differing_bits = int(np.bitwise_or.reduce(distinct ^ self.low, axis=None))
        self.owners: Array | None = None  # whose shared memory it is, if not each lane's own
        self.indices: dict[tuple[int, int], Array] = {}
        self.costs: dict[object, Any] = {}  # see `_traffic`

    def index(self, region: Region, size: int) -> Array:
        """Each lane's item, counted from that of the lowest address."""
        index = self.indices.get((region.stride, size))
        if index is None:
            index = np.subtract(self.active, self.low, dtype=np.int64)
            if region.stride:
                owners = self.lanes.rows if region.space == "shared" else self.lanes.index
                index += (owners if self.owners is None else self.owners) * region.stride
            index >>= size.bit_length() - 1
            self.indices[region.stride, size] = index
        return index
