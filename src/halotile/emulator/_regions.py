"""The address space: arguments, variables, shared memory and stacks, each a region of its own.

The bits of an address from 40 up number its region, and the region's bytes start in the middle of
that range. So a stray index, however wild, still names the array that it strayed from.
"""

import bisect
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from halotile._core.elements import Array
from halotile._core.lazy import lazy
from halotile.emulator._races import Shadow

REGION_SHIFT = 40
SHARED, LOCAL, PARAMETERS, FIRST_ARGUMENT = 1, 2, 3, 4
FIRST_VARIABLE, FIRST_ALLOCATION, LAST_REGION = 1 << 20, 1 << 21, (1 << 22) - 1
WORKSPACE = FIRST_VARIABLE - 1
HEAP = range(1 << 22, 1 << 23)
WINDOWS = {"shared": SHARED, "local": LOCAL}  # their own addresses are offsets into these regions


def base_of(region: int) -> int:
    """The generic address of a region's first byte."""
    return (2 * region + 1) << (REGION_SHIFT - 1)


class Extent(NamedTuple):
    """One array within a region."""

    start: int
    end: int
    name: str
    align: int = 1  # of a static shared variable


class Region:
    def __init__(
        self, space: str, data: Array, extents: Sequence[Extent], writable: bool = True
    ) -> None:
        self.space = space  # "global", "const", "param", "shared" or "local"
        self.data = data  # bytes
        self.stride = 0  # bytes from one block's shared memory, or one thread's stack, to the next
        self.extents = extents  # in order, and not overlapping
        self.writable = writable
        self.shadow: Shadow | None = None
        self.written: Array | None = None  # a flag for each byte, where unset memory is a fault
        self.doubts: Array | None = None  # for each byte: see `Doubts`
        self._views: dict[int, Array] = {}

    def items(self, size: int) -> Array:
        """The memory as items of `size` bytes."""
        view = self._views.get(size)
        if view is None:
            whole = self.data[: len(self.data) // size * size]
            view = whole.view(f"u{size}" if size <= 8 else f"V{size}")
            if not view.flags.aligned:  # NumPy would copy all of it for each gather
                view = whole.view(f"V{size}")
            self._views[size] = view
        return view

    def holds(self, low: int, high: int) -> bool:
        """Whether one array holds a whole range of bytes."""
        after = bisect.bisect(self.extents, low, key=lambda extent: extent.start)
        return after > 0 and high <= self.extents[after - 1].end

    @lazy
    def _bounds(self) -> Array:
        return np.array([(-(2**62), -(2**62)), *(each[:2] for each in self.extents)]).T

    def set_extents(self, extents: Sequence[Extent]) -> None:
        self.extents = extents
        vars(self).pop("_bounds", None)

    def outside(self, offsets: Array, size: int) -> Array:
        starts, ends = self._bounds
        return np.asarray(offsets + size > ends[np.searchsorted(starts, offsets, "right") - 1])

    def describe(self, offset: int, size: int) -> str:
        """Some bytes, by their place in the nearest array."""
        if not self.extents:
            return f"{size} bytes of {self.space} memory, of which this kernel has none"
        after = bisect.bisect(self.extents, offset, key=lambda extent: extent.start)
        near = self.extents[max(after - 1, 0) : after + 1]
        start, end, name, _ = min(near, key=lambda e: max(e.start - offset, offset - e.end + 1))
        amount = f"{size} bytes" if size > 1 else "the byte"
        return f"{amount} at offset {offset - start} of {name} ({end - start} bytes)"


class AddressSpace(Protocol):
    """Global memory that outlives a launch."""

    def region(self, number: int) -> Region | None:
        """Asked once in each launch that touches the region."""

    def stray(self, address: int) -> tuple[str, str] | None:
        """For an address in no array: the kind of fault and the place, if more is known."""
