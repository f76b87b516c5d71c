"""Results in managed memory that the host has not waited for.

Here a launch is over when it returns, so a missing `cudaDeviceSynchronize` would pass unseen. The
pages that a kernel changed are therefore closed to the host until it next waits for the device.
"""

import mmap

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import round_up
from halotile.emulator._host.allocations import Allocation, Allocations
from halotile.emulator._host.process import Process

_NEAR = 8  # bytes: a store may leave some bytes of a number as they were


class Unawaited:
    def __init__(self, process: Process, allocations: Allocations) -> None:
        self._process, self._allocations = process, allocations
        self._before: dict[Allocation, Array] = {}  # as the running kernel found each
        self._changed: dict[Allocation, tuple[Array, str]] = {}  # which bytes, and by which launch

    def watch(self, allocation: Allocation) -> None:
        """The running kernel is about to touch an allocation."""
        if allocation.kind == "managed" and allocation not in self._before:
            self._before[allocation] = self._allocations.data(allocation).copy()

    def close_changed(self, launch: str) -> None:
        for allocation, before in self._before.items():
            changed = before != self._allocations.data(allocation)
            if changed.any():
                first = int(changed.argmax()) // mmap.PAGESIZE * mmap.PAGESIZE
                end = round_up(len(changed) - int(changed[::-1].argmax()), mmap.PAGESIZE)
                self._process.protect(allocation.address + first, end - first, is_open=False)
                if allocation in self._changed:
                    changed |= self._changed[allocation][0]
                self._changed[allocation] = changed, launch
        self._before.clear()

    def is_closed(self, allocation: Allocation) -> bool:
        return allocation in self._changed

    def reopen(self, allocation: Allocation, address: int) -> str | None:
        """Let the host go on. If a launch changed the bytes at this address, say which."""
        changed, launch = self._changed.pop(allocation)
        self._process.protect(allocation.address, allocation.mapped_size, is_open=True)
        start = max(address - allocation.address, 0) // _NEAR * _NEAR
        return launch if np.any(changed[start : start + _NEAR]) else None

    def clear(self) -> None:
        for allocation in list(self._changed):
            self.reopen(allocation, allocation.address)
