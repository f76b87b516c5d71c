"""What kernels allocate with `malloc` and `new`. It lasts until a kernel frees it."""

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._regions import (
    FIRST_ALLOCATION,
    LAST_REGION,
    REGION_SHIFT,
    Extent,
    Region,
    base_of,
)


class DeviceHeap:
    def __init__(self) -> None:
        self._allocations: dict[int, tuple[Array, Array]] = {}  # bytes, and which are set
        self.size = 8 << 20  # bytes: CUDA's default
        self._used, self._next = 0, FIRST_ALLOCATION

    def allocate(self, size: int) -> int:
        """An address, or null."""
        if self._used + size > self.size or len(self._allocations) > LAST_REGION - FIRST_ALLOCATION:
            return 0
        while self._next in self._allocations or self._next > LAST_REGION:
            self._next = FIRST_ALLOCATION if self._next > LAST_REGION else self._next + 1
        self._allocations[self._next] = np.zeros(size, np.uint8), np.zeros(size, bool)
        self._used, self._next = self._used + size, self._next + 1
        return base_of(self._next - 1)

    def free(self, address: int) -> bool:
        """Whether it was the address of an allocation."""
        number = address >> REGION_SHIFT
        if address != base_of(number) or number not in self._allocations:
            return False
        self._used -= len(self._allocations.pop(number)[0])
        return True

    def region(self, number: int) -> Region | None:
        if number not in self._allocations:
            return None
        data, written = self._allocations[number]
        region = Region("global", data, [Extent(0, len(data), "an allocation by malloc")])
        region.written = written
        return region

    def copy(self) -> "DeviceHeap":
        """The same allocations, which may from now on be freed apart."""
        other = DeviceHeap()
        other.restore(self)
        return other

    def restore(self, other: "DeviceHeap") -> None:
        self._allocations = dict(other._allocations)
        self.size, self._used, self._next = other.size, other._used, other._next
