"""Device, managed and pinned memory, at addresses that the host's process could have too.

Managed and pinned memory is mapped there, so a pointer means the same on both sides. Device memory
is not, so the host crashes if it follows such a pointer, and the address names the allocation.
All of it lies in one file in memory, which costs only the pages that are touched.
"""

import bisect
import itertools
import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import round_up
from halotile.emulator._faults import Line
from halotile.emulator._regions import REGION_SHIFT, Extent, Region, base_of

TOTAL_BYTES = 8 << 30

Kind: TypeAlias = Literal["device", "managed", "pinned"]

_REGIONS = range(8, 80)  # Linux on x86-64 puts a program and its heap in regions 85 and up
_BANK_BYTES = 4 * TOTAL_BYTES
_GAP = 1 << 16  # between neighbours, so that running off one does not reach the next


@dataclass(eq=False)
class Allocation:
    address: int
    size: int
    kind: Kind
    name: str  # of the pointer that was given it, if that can be seen
    line: Line | None
    freed: str = ""  # by what, and where
    is_all_written: bool = False  # once this is known

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def mapped_size(self) -> int:
        return round_up(self.size, mmap.PAGESIZE)

    @property
    def title(self) -> str:
        origin = f" from {self.line}" if self.line else ""
        return (self.name or f"the {self.kind} memory") + origin

    def describe(self, address: int) -> str:
        place = f"offset {address - self.address} of {self.title} ({self.size} bytes)"
        return place + (f", which was freed by {self.freed}" if self.freed else "")


class _Bank:
    """One region's allocations. Addresses come again only once all of them have been freed."""

    def __init__(self, number: int, file: int) -> None:
        self.base, self._file = base_of(number), file
        self.offset = number * 2 * _BANK_BYTES  # in the file: the bytes, and then a flag for each
        self.allocations: list[Allocation] = []  # by address, and with those that were freed
        self.live = self.last_use = self.top = 0
        self._maps: list[mmap.mmap] = []
        self.data, self.written = np.empty(0, np.uint8), np.empty(0, bool)

    def add(self, size: int, kind: Kind, name: str, line: Line | None) -> Allocation:
        if not self.live:
            self.allocations, self.top = [], 0
        allocation = Allocation(self.base + self.top, size, kind, name, line)
        self.top += allocation.mapped_size + _GAP
        if self.top > len(self.data):
            span = min(2 * self.top, _BANK_BYTES)
            offsets = self.offset, self.offset + _BANK_BYTES
            self._maps = [mmap.mmap(self._file, span, offset=each) for each in offsets]
            self.data = np.frombuffer(self._maps[0], np.uint8)
            self.written = np.frombuffer(self._maps[1], bool)
        self.allocations.append(allocation)
        self.live += 1
        return allocation

    def release(self, allocation: Allocation) -> None:
        self.live -= 1
        for each in self._maps:
            each.madvise(mmap.MADV_REMOVE, allocation.address - self.base, allocation.mapped_size)


class Allocations:
    def __init__(self) -> None:
        self.file = os.memfd_create("halotile-device-memory")
        os.ftruncate(self.file, _REGIONS.stop * 2 * _BANK_BYTES)
        self.used = 0
        self._banks = {number: _Bank(number, self.file) for number in _REGIONS}
        self._clock = itertools.count(1)

    def close(self) -> None:
        self._banks.clear()
        os.close(self.file)

    def add(self, size: int, kind: Kind, name: str, line: Line | None) -> Allocation | None:
        """None if there is no room. It gets a region to itself while there is one to be had."""
        bank = min(self._banks.values(), key=lambda each: (each.live, each.last_use))
        top = bank.top if bank.live else 0
        if self.used + size > TOTAL_BYTES or top + size + 2 * _GAP > _BANK_BYTES:
            return None
        allocation = bank.add(size, kind, name, line)
        bank.last_use = next(self._clock)
        self.used += size
        if kind != "device":  # the host writes to it unseen
            self.written(allocation)[:] = allocation.is_all_written = True
        return allocation

    def free(self, allocation: Allocation, by: str) -> None:
        bank = self._bank_of(allocation)
        bank.release(allocation)
        allocation.freed, bank.last_use = by, next(self._clock)
        self.used -= allocation.size

    def live(self) -> Iterator[Allocation]:
        return (each for b in self._banks.values() for each in b.allocations if not each.freed)

    def nearest(self, address: int) -> Allocation | None:
        """The allocation that an address is in, or has strayed from. It may have been freed."""
        bank = self._banks.get(address >> REGION_SHIFT)
        if not (bank and bank.allocations):
            return None
        after = bisect.bisect(bank.allocations, address, key=lambda each: each.address)
        near = bank.allocations[max(after - 1, 0) : after + 1]
        return min(near, key=lambda each: max(each.address - address, address - each.end))

    def data(self, allocation: Allocation) -> Array:
        bank = self._bank_of(allocation)
        return bank.data[allocation.address - bank.base :][: allocation.size]

    def written(self, allocation: Allocation) -> Array:
        """For each byte, whether anything has been stored in it."""
        bank = self._bank_of(allocation)
        return bank.written[allocation.address - bank.base :][: allocation.size]

    def file_offset(self, allocation: Allocation) -> int:
        bank = self._bank_of(allocation)
        return bank.offset + allocation.address - bank.base

    def in_region(self, number: int) -> list[Allocation]:
        bank = self._banks.get(number)
        return [each for each in bank.allocations if not each.freed] if bank else []

    def region(self, number: int) -> Region | None:
        """As one launch sees it."""
        if not (live := self.in_region(number)):
            return None
        bank = self._banks[number]
        extents = [Extent(e.address - bank.base, e.end - bank.base, e.title) for e in live]
        region = Region("global", bank.data[: extents[-1].end], extents)
        for each in live:
            each.is_all_written = each.is_all_written or bool(self.written(each).all())
        if not all(each.is_all_written for each in live):
            region.written = bank.written[: extents[-1].end]
        return region

    def _bank_of(self, allocation: Allocation) -> _Bank:
        return self._banks[allocation.address >> REGION_SHIFT]
