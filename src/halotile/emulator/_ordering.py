"""Whether one memory access is certain to come before another.

Time is a count of events. An access is remembered as a stamp, which holds its time and its thread.
Block barriers and warp synchronisation are followed exactly; named barriers, mbarriers and cluster
barriers by vector clocks. Fences are not matched by address: an access counts as published once any
thread has released after it, and as seen by each thread that has acquired after it. That can miss a
race, but cannot invent one.
"""

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator._lanes import FULL_MASK, Geometry, Lanes
from halotile.emulator._syntax import Instruction
from halotile.emulator._vector_clocks import ACQUIRED, OWN, VectorClocks

THREAD = (1 << 31) - 1
STRONG = 1 << 31  # atomic, or a volatile flag: two such accesses never race
TIME_SHIFT = 32
IN_FLIGHT = 1 << 62  # asynchronous: no barrier orders it until somebody has waited for it
NO_AGENT = -(1 << 20)


class _WarpMeetings:
    """When each lane last met each other lane of its warp."""

    def __init__(self, geometry: Geometry) -> None:
        self._size, self._all = geometry.size, 0
        self._warps = np.zeros(geometry.size // WARP, np.int64)
        self._lanes: Array | None = None

    def note(self, lanes: Lanes, members: Array, is_everyone: bool, now: int) -> None:
        if members.size > 1 or members.item() != FULL_MASK:
            if self._lanes is None:
                self._lanes = np.zeros((self._size, WARP), np.int32)
            met = np.unpackbits(lanes.pick(members).view(np.uint8), bitorder="little")
            times = met.reshape(-1, WARP) * np.int32(now)
            self._lanes[lanes.index] = np.maximum(self._lanes[lanes.index], times)
        elif is_everyone:
            self._all = now
        else:
            self._warps[lanes.warp_index] = now

    def separate(self, time: Array, other: Array, me: Array) -> Array:
        """Whether lanes `me` have met lanes `other` since some times."""
        met = np.maximum(self._warps[me // WARP], self._all)
        if self._lanes is not None:
            met = np.maximum(met, self._lanes[me, other % WARP])
        return np.asarray((other // WARP == me // WARP) & (time < met))


class Clock:
    def __init__(self) -> None:
        self.events: list[Instruction | None] = [None]  # indexed by time
        self.released = 0

    def start(self, geometry: Geometry) -> None:
        """Begin a batch."""
        self.geometry = geometry
        self._start = self.settled = self.tick()  # no earlier access can race within its cluster
        self._block_met = np.full(geometry.blocks, self.settled)
        self._synchronised, self._shuffled = _WarpMeetings(geometry), _WarpMeetings(geometry)
        self._acquired: Array | None = None
        self._vectors: VectorClocks | None = None
        self._agents = np.zeros(0, np.int32)  # of the batch's asynchronous events
        self._proxy_fenced = np.zeros(geometry.size // WARP, np.int64)

    @property
    def vectors(self) -> VectorClocks:
        """Made on first use, since most kernels need none."""
        if self._vectors is None:
            vectors = self._vectors = VectorClocks(self.geometry)
            for block, time in enumerate(self._block_met.tolist()):
                vectors.meet(np.array([block * vectors.per_block]), vectors.per_block, time)
        return self._vectors

    def tick(self, instruction: Instruction | None = None) -> int:
        self.events.append(instruction)
        return len(self.events) - 1

    def assign(self, time: int, agent: int) -> None:
        """Note who performs an event: its column, less its warp's place in the cluster."""
        if (at := time - self._start) >= len(self._agents):
            self._agents = np.pad(self._agents, (0, at + 1024), constant_values=NO_AGENT)
        self._agents[at] = agent

    def origin(self, stamp: int) -> tuple[int, Instruction]:
        """The thread and the instruction behind a stamp."""
        instruction = self.events[(stamp & ~IN_FLIGHT) >> TIME_SHIFT]
        assert instruction
        return stamp & THREAD, instruction

    def block_barrier(self, lanes: Lanes, is_everyone: bool) -> None:
        now = self.tick()
        if is_everyone:
            self._block_met[:] = now
            if self.geometry.cluster.size == 1:
                self.settled = now
        else:
            self._block_met[lanes.rows] = now
        if self._vectors:
            self._vectors.meet(lanes.warp_index, self._vectors.per_block, now)
        self._share_acquired(lanes, self.geometry.width)

    def warp_barrier(self, lanes: Lanes, members: Array, is_everyone: bool, orders: bool) -> None:
        """Lanes have met. A shuffle or a vote `orders` no memory, though today's GPUs keep it."""
        meetings = self._synchronised if orders else self._shuffled
        meetings.note(lanes, members, is_everyone, self.tick())
        self._share_acquired(lanes, WARP)

    def publish(self, warps: Array) -> Array:
        """The vectors that some warps leave at a barrier."""
        if self._acquired is not None:
            acquired = self._acquired.reshape(-1, WARP)[warps].max(axis=1, keepdims=True)
            self.vectors.learn(warps, acquired)
        return self.vectors.publish(warps, self.tick())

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

    def proxy_fence(self, lanes: Lanes) -> None:
        self._proxy_fenced[lanes.warp_index] = self.tick()

    def lacks_proxy_fence(self, stamps: Array, threads: Array) -> Array:
        """Which ordinary stores have been followed by no proxy fence, on either side."""
        first, fenced = self.geometry.first_thread, self._proxy_fenced
        writers = fenced.take(((stamps & THREAD) - first) // WARP, mode="clip")
        fence = np.maximum(writers, fenced[(threads - first) // WARP])
        return np.asarray((stamps < IN_FLIGHT) & (stamps >> TIME_SHIFT > fence))

    def precedes(self, stamps: Array, threads: Array) -> Array:
        """Whether each stamped access comes before what each of this batch's threads does now."""
        first, width = self.geometry.first_thread, self.geometry.width
        time, other, me = stamps >> TIME_SHIFT, (stamps & THREAD) - first, threads - first
        if self._vectors:
            by_vectors = self._precedes_by_vectors(self._vectors, stamps, other // WARP, me // WARP)
            if by_vectors.all():
                return by_vectors
        known: Array = (other == me) & (stamps < IN_FLIGHT)
        known |= self._synchronised.separate(time, other, me)
        known |= (other // width == me // width) & (time < self._block_met[me // width])
        if self._acquired is not None:
            known |= time < self._acquired[me]
        if self._vectors:
            known |= by_vectors | (time < self._vectors.known[me // WARP, ACQUIRED])
        return known

    def shuffled_since(self, stamps: Array, threads: Array) -> Array:
        """Whether each thread has been in a shuffle or a vote with that of an earlier access."""
        first = self.geometry.first_thread
        other = (stamps & THREAD) - first
        return self._shuffled.separate(stamps >> TIME_SHIFT, other, threads - first)

    def _precedes_by_vectors(
        self, vectors: VectorClocks, stamps: Array, theirs: Array, mine: Array
    ) -> Array:
        time, size = (stamps & ~IN_FLIGHT) >> TIME_SHIFT, vectors.per_cluster
        agents: Array = np.full(len(time), vectors.first_column(OWN))
        if (is_async := stamps >= IN_FLIGHT).any():
            self.assign(len(self.events), NO_AGENT)  # so that every event has an entry
            agents = np.where(is_async, self._agents.take(time - self._start, mode="clip"), agents)
        columns = agents + theirs % size
        is_known = time < vectors.known[mine, np.maximum(columns, 0)]
        return np.asarray(is_known & (columns > 0) & (theirs // size == mine // size))
