"""Whether one memory access is certain to come before another.

Time is a count of events. An access is remembered as a stamp, which holds its time and its thread.
Barriers and warp synchronisation are followed exactly. Fences are not matched by address: an access
counts as published once any thread has released after it, and as seen by each thread that has
acquired after it. That can miss a race, but cannot invent one.
"""

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator._lanes import FULL_MASK, Geometry, Lanes
from halotile.emulator._syntax import Instruction

THREAD = (1 << 31) - 1
STRONG = 1 << 31  # atomic or volatile: two such accesses never race
TIME_SHIFT = 32
IN_FLIGHT = 1 << 62  # an asynchronous copy that has not been waited for: later than any time


class Clock:
    def __init__(self) -> None:
        self.events: list[Instruction | None] = [None]  # indexed by time
        self.released = 0

    def start(self, geometry: Geometry) -> None:
        """Begin a batch."""
        self.geometry = geometry
        self.settled = self.tick()  # no earlier access can race within its block
        self._block_met = np.full(geometry.blocks, self.settled)
        self._warps_met = 0
        self._warp_met = np.zeros(geometry.size // WARP, np.int64)
        self._lanes_met: Array | None = None  # for each lane, when it last met each of its warp
        self._acquired: Array | None = None

    def tick(self, instruction: Instruction | None = None) -> int:
        self.events.append(instruction)
        return len(self.events) - 1

    def origin(self, stamp: int) -> tuple[int, Instruction]:
        """The thread and the instruction behind a stamp."""
        instruction = self.events[(stamp & ~IN_FLIGHT) >> TIME_SHIFT]
        assert instruction
        return stamp & THREAD, instruction

    def block_barrier(self, lanes: Lanes, is_everyone: bool) -> None:
        now = self.tick()
        if is_everyone:
            self.settled = now
            self._block_met[:] = now
        else:
            self._block_met[lanes.rows] = now
        self._share_acquired(lanes, self.geometry.width)

    def warp_barrier(self, lanes: Lanes, members: Array, is_everyone: bool) -> None:
        now = self.tick()
        if members.size > 1 or members.item() != FULL_MASK:
            if self._lanes_met is None:
                self._lanes_met = np.zeros((self.geometry.size, WARP), np.int32)
            met = np.unpackbits(lanes.pick(members).view(np.uint8), bitorder="little")
            times = met.reshape(-1, WARP) * np.int32(now)
            self._lanes_met[lanes.index] = np.maximum(self._lanes_met[lanes.index], times)
        elif is_everyone:
            self._warps_met = now
        else:
            self._warp_met[lanes.index // WARP] = now
        self._share_acquired(lanes, WARP)

    def release(self) -> None:
        self.released = self.tick()

    def acquire(self, lanes: Lanes) -> None:
        if self.released:
            if self._acquired is None:
                self._acquired = np.zeros(self.geometry.size, np.int64)
            self._acquired[lanes.index] = self.released

    def _share_acquired(self, lanes: Lanes, width: int) -> None:
        if self._acquired is not None:
            latest = self._acquired.reshape(-1, width).max(axis=1)
            self._acquired[lanes.index] = latest[lanes.index // width]

    def precedes(self, stamps: Array, threads: Array) -> Array:
        """Whether each stamped access comes before what each of this batch's threads does now."""
        first, width = self.geometry.first_thread, self.geometry.width
        time, other, me = stamps >> TIME_SHIFT, (stamps & THREAD) - first, threads - first
        met = np.maximum(self._warp_met[me // WARP], self._warps_met)
        if self._lanes_met is not None:
            met = np.maximum(met, self._lanes_met[me, other % WARP])
        known: Array = (other == me) & (stamps < IN_FLIGHT)
        known |= (other // WARP == me // WARP) & (time < met)
        known |= (other // width == me // width) & (time < self._block_met[me // width])
        if self._acquired is not None:
            known |= time < self._acquired[me]
        return known
