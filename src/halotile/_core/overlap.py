"""Whether writing to one array may change another."""

import mmap
import os
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from halotile._core.elements import Array


class _Mapping(NamedTuple):
    file: Any  # what identifies it
    shift: int  # from an address to the offset in the file


_mappings = weakref.WeakKeyDictionary[mmap.mmap, _Mapping | None]()


def may_overlap(first: Array, second: Array) -> bool:
    """Two maps of one file have different addresses, and the same bytes."""
    if np.may_share_memory(first, second):
        return True
    if first.base is None or second.base is None or not (first.size and second.size):
        return False
    if not ((one := _mapping_of(first)) and (other := _mapping_of(second))):
        return False
    (low, high), (other_low, other_high) = byte_bounds(first), byte_bounds(second)
    shift = other.shift - one.shift
    return one.file == other.file and low < other_high + shift and other_low + shift < high


def _mapping_of(array: Array) -> _Mapping | None:
    owner: Any = array
    memmap = None
    while not isinstance(owner, mmap.mmap):
        memmap = owner if isinstance(owner, np.memmap) else memmap
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
        if owner is None:
            return None
    if owner not in _mappings:
        _mappings[owner] = _listed(byte_bounds(array)[0]) or _named(memmap)
    return _mappings[owner]


def _listed(address: int) -> _Mapping | None:
    """As Linux lists it, which also covers shared memory and files that have been renamed."""
    try:
        with open("/proc/self/maps", "rb") as lines:
            for line in lines:
                span, _, offset, device, inode, *_ = line.split()
                start, end = (int(each, 16) for each in span.split(b"-"))
                if start <= address < end and int(inode):
                    return _Mapping((device, inode), int(offset, 16) - start)
    except OSError:
        pass
    return None


def _named(memmap: "np.memmap[Any, Any] | None") -> _Mapping | None:
    """`memmap` is the one that was opened, and not a view of it."""
    if memmap is None or memmap.filename is None:
        return None
    return _Mapping(os.path.realpath(memmap.filename), memmap.offset - byte_bounds(memmap)[0])
