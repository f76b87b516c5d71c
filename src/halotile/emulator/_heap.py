"""Device memory that outlives a launch, with addresses that stay the same from one to the next."""

import itertools
import threading

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._regions import HEAP, REGION_SHIFT, Extent, Region, base_of


class Heap:
    """Allocations, each in a region of its own. Millions are made before an address comes again."""

    def __init__(self) -> None:
        self._allocations: dict[int, tuple[Array, str, Array | None]] = {}
        self._numbers = itertools.chain.from_iterable(itertools.repeat(HEAP))
        self._lock = threading.Lock()

    def add(self, data: Array, name: str, is_set: bool = True) -> int:
        """Give bytes an address, which is a multiple of 256. Kernels work on them in place.

        Unless `is_set`, using a byte before a kernel has written it is a fault.
        """
        if data.dtype != np.uint8 or data.ndim != 1 or not data.flags.c_contiguous:
            raise TypeError(f"{name} must be a contiguous 1-D array of uint8")
        with self._lock:
            if len(self._allocations) == len(HEAP):
                raise MemoryError(f"the emulator holds at most {len(HEAP):,} allocations")
            number = next(each for each in self._numbers if each not in self._allocations)
            self._allocations[number] = data, name, None if is_set else np.zeros(len(data), bool)
        return base_of(number)

    def remove(self, address: int) -> None:
        """Forget an allocation. This takes no lock, so a finaliser may call it."""
        number = address >> REGION_SHIFT
        if address != base_of(number) or self._allocations.pop(number, None) is None:
            raise ValueError(f"no allocation starts at {address:#x}")

    def bytes_at(self, address: int, size: int) -> Array:
        """A view of some bytes of one allocation."""
        number = address >> REGION_SHIFT
        if number not in self._allocations:
            raise ValueError(f"there is no allocation at {address:#x}")
        (data, name, _), start = self._allocations[number], address - base_of(number)
        if not 0 <= start <= start + size <= len(data):
            raise ValueError(f"{size} bytes at offset {start} leave {name} ({len(data)} bytes)")
        return data[start : start + size]

    def region(self, number: int) -> Region | None:
        """An allocation as one launch sees it."""
        if (found := self._allocations.get(number)) is None:
            return None
        data, name, written = found
        region = Region("global", data, [Extent(0, len(data), name)], data.flags.writeable)
        region.written = written
        return region

    def stray(self, address: int) -> tuple[str, str] | None:
        number = address >> REGION_SHIFT
        if number in HEAP and number not in self._allocations:
            return "out-of-bounds", f"outside all arrays, at {address:#x}, which has been freed"
        return None
