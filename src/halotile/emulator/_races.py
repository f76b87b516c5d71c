"""The shadow of a stretch of memory, which finds races and reads of what was never written.

Each cell remembers its last writer and two of its readers. Cells are as large as the smallest
access so far. Reads are only logged, and reach the cells when a write comes near them: most never
do, because a barrier makes them harmless first.
"""

from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import round_up
from halotile.emulator._ordering import IN_FLIGHT, STRONG, THREAD, TIME_SHIFT, Clock
from halotile.emulator._syntax import Instruction

_LARGEST_CELL = 32
_LOG_ENTRIES = 256
_LOG_LANES = 1 << 20


class Access(NamedTuple):
    """What one instruction touches in one region."""

    instruction: Instruction
    threads: Array
    items: Array  # each lane's place, in units of `size`
    size: int
    low: int  # the bytes that it spans; in shared memory, counted from the start of each block's
    high: int
    strong: bool
    agent: int | None = None  # who performs it, if not the threads: see `Clock.assign`


class Clash(NamedTuple):
    """Cells of an access that race with earlier accesses, which `did` something."""

    lanes: Array
    cells: Array  # within each lane's item
    stamps: Array
    size: int  # bytes of a cell
    did: str

    def only(self, chosen: Array) -> "Clash":
        return Clash(
            self.lanes[chosen], self.cells[chosen], self.stamps[chosen], self.size, self.did
        )


class Shadow:
    def __init__(self, size: int, clock: Clock, is_shared: bool) -> None:
        self._size = round_up(size, _LARGEST_CELL)
        self._clock, self._is_shared = clock, is_shared
        self._cell = _LARGEST_CELL
        self._writers: Array | None = None
        self._readers: list[Array] = []
        self._log: list[tuple[Access, int]] = []
        self._last_logged = 0
        self._last_write = self._last_read = 0  # the latest stamps in the cells

    @property
    def _floor(self) -> int:
        """The earliest stamp that can still race. Other blocks never see shared memory."""
        return self._clock.settled << TIME_SHIFT if self._is_shared else 1

    def read(self, access: Access) -> tuple[Clash | None, Array | None]:
        """Check and record a read. In shared memory, tell too which cells were never written."""
        clash = unwritten = None
        if self._writers is not None:
            stamps = self._stamps(self._writers, access)
            if self._last_write >= self._floor:
                clash = self._check(stamps, access, "wrote")
            if not clash and access.agent is not None and stamps.min() < IN_FLIGHT:
                clash = self._unfenced(stamps, access)
            if self._is_shared and not stamps.all():
                unwritten = stamps == 0
        elif self._is_shared:
            unwritten = np.ones((len(access.items), 1), bool)
        self._remember(access, self._stamp(access))
        return clash, unwritten

    def write(self, access: Access, old: Array, new: Array | None, in_flight: bool) -> list[Clash]:
        """Check and record a write of `new` over the memory `old`. An atomic passes no values."""
        clashes = []
        self._refine(access.size)
        if self._writers is None:
            self._writers = np.zeros(self._size // self._cell, np.int64)
        self._flush(access.low, access.high)
        if self._last_write >= self._floor:
            clashes.append(
                self._check(self._stamps(self._writers, access), access, "wrote", old, new)
            )
        if self._last_read >= self._floor:
            for readers in self._readers:
                clashes.append(self._check(self._stamps(readers, access), access, "read"))
        stamp = self._stamp(access) | in_flight * IN_FLIGHT
        self._mark(self._writers, access, access.threads | stamp)
        self._last_write = max(self._last_write, stamp)
        return [each for each in clashes if each]

    def assume_written(self, stride: int, size: int) -> None:
        """The first `size` bytes of each block's memory are set before any thread starts."""
        self._writers = np.zeros(self._size // self._cell, np.int64)
        self._writers.reshape(-1, stride // self._cell)[:, : size // self._cell] = 1

    def land(self, access: Access) -> None:
        """An asynchronous copy has been waited for."""
        assert self._writers is not None
        self._mark(self._writers, access, access.threads | self._stamp(access))

    def unwritten(self, access: Access) -> Array:
        """Which lanes of an access touch a cell that was never written."""
        if self._writers is None:
            return np.ones(len(access.items), bool)
        return np.asarray((self._stamps(self._writers, access) == 0).any(axis=1))

    def last_writer(self, access: Access, at: int) -> int:
        assert self._writers is not None
        return int(self._stamps(self._writers, access)[at, 0])

    def settle(self) -> None:
        """End a batch: its logged reads can be judged only while its clock stands."""
        if self._writers is not None and not self._is_shared:
            self._flush(0, self._size)
        self._log = []

    def _stamp(self, access: Access) -> int:
        time = self._clock.tick(access.instruction)
        if access.agent is None:
            return time << TIME_SHIFT | access.strong * STRONG
        self._clock.assign(time, access.agent)
        return time << TIME_SHIFT | IN_FLIGHT

    def _unfenced(self, stamps: Array, access: Access) -> Clash | None:
        """The tensor cores and the copy engine see ordinary stores only after a fence."""
        lanes, cells = np.nonzero(self._clock.lacks_proxy_fence(stamps, access.threads[:, None]))
        size = access.size // stamps.shape[1]
        return (
            Clash(lanes, cells, stamps[lanes, cells], size, "wrote unfenced")
            if len(lanes)
            else None
        )

    def _stamps(self, cells: Array, access: Access) -> Array:
        """A row for each lane, with the stamp of each cell that it touches."""
        if access.size < self._cell:
            return cells.take(access.items // (self._cell // access.size))[:, None]
        return cells.reshape(-1, access.size // self._cell).take(access.items, axis=0)

    def _mark(self, cells: Array, access: Access, stamps: Array) -> None:
        if access.size == self._cell:
            cells[access.items] = stamps
        else:
            cells.reshape(-1, access.size // self._cell)[access.items] = stamps[:, None]

    def _refine(self, size: int) -> None:
        if size < self._cell:
            ratio, self._cell = self._cell // size, size
            self._readers = [readers.repeat(ratio) for readers in self._readers]
            if self._writers is not None:
                self._writers = self._writers.repeat(ratio)

    def _unordered(self, stamps: Array, threads: Array) -> tuple[Array, Array] | None:
        """The lanes and cells whose stamps do not come before those lanes' next accesses."""
        recent = stamps >= self._floor
        if not recent.any():
            return None
        recent &= (stamps & (IN_FLIGHT | THREAD)) != threads[:, None]
        if not recent.any():
            return None
        lanes, cells = np.nonzero(recent)
        left = ~self._clock.precedes(stamps[lanes, cells], threads[lanes])
        return (lanes[left], cells[left]) if left.any() else None

    def _check(
        self,
        stamps: Array,
        access: Access,
        did: str,
        old: Array | None = None,
        new: Array | None = None,
    ) -> Clash | None:
        found = self._unordered(stamps, access.threads)
        if found is None:
            return None
        lanes, cells = found
        racing = np.ones(len(lanes), bool)
        if access.strong:
            racing &= stamps[lanes, cells] & STRONG == 0
        if old is not None and new is not None:  # threads may store one value together
            before, after = old[access.items].view(np.uint8), new.view(np.uint8)
            racing &= (before != after).reshape(*stamps.shape, -1)[lanes, cells].any(axis=1)
        clash = Clash(lanes, cells, stamps[lanes, cells], access.size // stamps.shape[1], did)
        return clash.only(racing) if racing.any() else None

    def _remember(self, access: Access, stamp: int) -> None:
        log = self._log
        if self._last_logged < self._floor:
            log.clear()
        self._last_logged = max(self._last_logged, stamp)
        log.append((access, stamp))
        if len(log) > _LOG_ENTRIES or len(log) * len(access.items) > _LOG_LANES:
            if self._writers is None:
                del log[: len(log) // 2]  # nothing has been stored here: it is most likely an input
            elif len(log) > _LOG_ENTRIES or not self._is_shared:
                self._flush(0, self._size)

    def _flush(self, low: int, high: int) -> None:
        """Move the logged reads that reach into a range of bytes to the cells."""
        floor, log, self._log = self._floor, self._log, []
        for access, stamp in log:
            if stamp >= floor:
                if access.low < high and low < access.high:
                    self._add_readers(access, stamp)
                else:
                    self._log.append((access, stamp))

    def _add_readers(self, access: Access, stamp: int) -> None:
        """Keep the last reader of each cell, and the unordered one that is farthest from it."""
        self._refine(access.size)
        if not self._readers:
            self._readers = [np.zeros(self._size // self._cell, np.int64) for _ in range(2)]
        last, other = self._readers
        is_fresh = self._last_read < self._floor
        earlier = [] if is_fresh else [self._stamps(cells, access) for cells in self._readers]
        stamps = access.threads | stamp
        self._last_read = max(self._last_read, stamp)
        # Of the lanes that share a cell, the one that is stored last stays.
        self._mark(last, access, stamps)
        self._mark(other, access._replace(items=access.items[::-1]), stamps[::-1])
        rows = other.reshape(-1, access.size // self._cell)
        for old in earlier:
            if found := self._unordered(old, access.threads):
                lanes, cells = found
                place = access.items[lanes], cells
                mine = last.reshape(rows.shape)[place]
                rival = old[lanes, cells]
                is_farther = (rival ^ mine) & THREAD > (rows[place] ^ mine) & THREAD
                rows[place[0][is_farther], cells[is_farther]] = rival[is_farther]
