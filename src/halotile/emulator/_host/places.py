"""What a pointer from the program points to, and reading and writing there with every check."""

from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._host.allocations import Allocation, Allocations
from halotile.emulator._host.device_code import DeviceCode
from halotile.emulator._host.executable import Executable
from halotile.emulator._host.findings import Slip
from halotile.emulator._host.process import Process
from halotile.emulator._regions import REGION_SHIFT, base_of

NULL_PAGES = 1 << 16  # an address below this is a null pointer with an offset


class Place(NamedTuple):
    """Some bytes. They are in the host's own memory if `data` is None."""

    address: int
    size: int
    kind: str  # "host", or an allocation's
    description: str
    data: Array | None = None
    written: Array | None = None  # a flag for each byte, unless all are known to be set
    allocation: Allocation | None = None


class Places:
    def __init__(
        self, process: Process, executable: Executable, allocations: Allocations, code: DeviceCode
    ) -> None:
        self._process, self._executable = process, executable
        self._allocations, self._code = allocations, code

    def kind_of(self, address: int) -> str:
        if allocation := self._allocations.nearest(address):
            return allocation.kind
        return "device" if self._code.region(address >> REGION_SHIFT) else "host"

    def find(self, address: int, size: int, doing: str, room: int = -1) -> Place:
        """`doing` is as in "cudaMemcpy reads". `room` is what the compiler sees at the address."""
        if 0 <= address < NULL_PAGES:
            raise Slip("out-of-bounds", f"{doing} {size} bytes through a null pointer")
        if allocation := self._allocations.nearest(address):
            description = allocation.describe(address)
            if allocation.freed:
                raise Slip("use-after-free", f"{doing} {size} bytes at {description}")
            part = _part(address - allocation.address, size, allocation.size, doing, description)
            data, written = (
                self._allocations.data(allocation),
                self._allocations.written(allocation),
            )
            flags = None if allocation.is_all_written else written[part]
            return Place(address, size, allocation.kind, description, data[part], flags, allocation)
        if region := self._code.region(address >> REGION_SHIFT):
            offset = address - base_of(address >> REGION_SHIFT)
            description = f"offset {offset} of {region.extents[0].name} ({len(region.data)} bytes)"
            part = _part(offset, size, len(region.data), doing, description)
            return Place(address, size, "device", description, region.data[part])
        name, block = self._host_object(address, room)
        if not block:
            return Place(address, size, "host", f"the host address {address % 2**64:#x}")
        description = f"offset {address - block.start} of {name} ({len(block)} bytes)"
        _part(address - block.start, size, len(block), doing, description)
        return Place(address, size, "host", description)

    def load(self, place: Place, doing: str) -> Array:
        data = self._process.read(place.address, place.size) if place.data is None else place.data
        if data is None:
            raise _not_there(place, doing)
        return data

    def store(self, place: Place, data: Array, doing: str) -> None:
        if place.data is not None:
            place.data[:] = data
        elif not self._process.write(place.address, data):
            raise _not_there(place, doing)

    def host_object(self, address: int) -> str | None:
        """What the host has at an address, if it has anything."""
        if symbol := self._executable.symbol_at(address):
            if self._code.variable(symbol):
                return f"the host's stand-in for {symbol.spelling} (use cudaGetSymbolAddress)"
            return f"the host's variable {symbol.spelling}"
        if block := self._process.block_at(address):
            return f"a block of {len(block)} bytes from malloc or new"
        return None if self._process.read(address, 1) is None else "the host's memory"

    def _host_object(self, address: int, room: int) -> tuple[str, range]:
        if symbol := self._executable.symbol_at(address):
            start = self._executable.base + symbol.start
            return f"the host's {symbol.spelling}", range(start, start + symbol.size)
        if block := self._process.block_at(address):
            return "a block from malloc or new", block
        return "a host variable", range(address, address + room)


def as_bytes(data: bytes) -> Array:
    return np.frombuffer(data, np.uint8)


def _part(offset: int, size: int, whole: int, doing: str, description: str) -> slice:
    if not 0 <= offset <= offset + size <= whole:
        raise Slip("out-of-bounds", f"{doing} {size} bytes at {description}")
    return slice(offset, offset + size)


def _not_there(place: Place, doing: str) -> Slip:
    detail = f"{doing} {place.size} bytes at {place.description}, and the program may not"
    return Slip("out-of-bounds", detail)
