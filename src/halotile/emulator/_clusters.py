"""Clusters: their barrier, and the rule that shared memory outlives all who use it."""

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator._faults import Fault
from halotile.emulator._lanes import Lanes
from halotile.emulator._ordering import Clock
from halotile.emulator._syntax import Instruction
from halotile.emulator._vector_clocks import OWN, joined

# An address in a block's own shared memory is an offset. One from `mapa` has 1 + a rank above that.
RANK_SHIFT = 24
OFFSET = (1 << RANK_SHIFT) - 1


class ClusterBarrier:
    """`barrier.cluster`. Threads that have exited count as having arrived."""

    def __init__(self, clock: Clock) -> None:
        self._clock, geometry = clock, clock.geometry
        self._arrivals = np.zeros(geometry.size, np.int32)
        self._clusters = geometry.blocks // geometry.cluster.size
        self._gathered: list[Array | None] = [None, None]  # in even and in odd rounds

    def arrive(self, lanes: Lanes) -> None:
        self._arrivals[lanes.index] += 1
        self._gather(lanes.warp_index, self._rounds(lanes))

    def is_open(self, alive: Lanes) -> Array:
        """For each thread, whether all of its cluster have arrived as often as it has."""
        arrivals = self._arrivals.reshape(self._clusters, -1)
        is_alive = alive.geometry.spread(alive.mask).reshape(arrivals.shape)
        least = np.where(is_alive, arrivals, arrivals.max()).min(axis=1, keepdims=True)
        return np.asarray(arrivals <= least).reshape(alive.geometry.shape)

    def leave(self, lanes: Lanes, alive: Lanes) -> None:
        vectors, warps, rounds = self._clock.vectors, lanes.warp_index, self._rounds(lanes)
        gone = np.setdiff1d(np.arange(len(vectors.known)), alive.warp_index)
        for parity in np.unique(rounds).tolist():
            self._gather(gone, np.full(len(gone), parity))
            if (gathered := self._gathered[parity]) is not None:
                chosen = warps[rounds == parity]
                vectors.learn(chosen, gathered[chosen // vectors.per_cluster])

    def _rounds(self, lanes: Lanes) -> Array:
        return np.asarray(self._arrivals.reshape(-1, WARP)[lanes.warp_index].max(axis=1) % 2)

    def _gather(self, warps: Array, rounds: Array) -> None:
        published = self._clock.publish(warps)
        for parity in np.unique(rounds).tolist():
            mine = rounds == parity
            new = np.zeros((self._clusters, published.shape[1]), published.dtype)
            np.maximum.at(new, warps[mine] // self._clock.vectors.per_cluster, published[mine])
            self._gathered[parity] = joined(self._gathered[parity], new)


class Visits:
    """Accesses to a block's shared memory by other blocks and by the copy engine."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # For each block, the latest visit by each agent: its time, thread and instruction.
        self._visits: dict[int, dict[int, tuple[int, int, Instruction]]] = {}
        self._exited: set[int] = set()

    def note(self, row: int, column: int, thread: int, instruction: Instruction) -> None:
        if row in self._exited:
            detail = "uses the shared memory of a block that has exited"
            raise Fault("race", thread, f"{detail}: end the kernel with a cluster barrier")
        self._visits.setdefault(row, {})[column] = len(self._clock.events) - 1, thread, instruction

    def note_remote(self, lanes: Lanes, owners: Array, instruction: Instruction) -> None:
        is_remote = owners != lanes.rows
        threads, rows = lanes.threads[is_remote], owners[is_remote]
        columns = self._clock.vectors.column(OWN, lanes.index[is_remote] // WARP)
        for at in np.unique(rows << 32 | columns, return_index=True)[1].tolist():
            self.note(int(rows[at]), int(columns[at]), int(threads[at]), instruction)

    def check_exit(self, lanes: Lanes, alive: Lanes) -> None:
        """`lanes` have just exited, and `alive` are left."""
        geometry = lanes.geometry
        if not self._visits and geometry.cluster.size == 1:
            return
        is_over = np.broadcast_to(
            (lanes.per_block > 0) & (alive.per_block == 0), (geometry.blocks, 1)
        )
        for row in np.flatnonzero(is_over).tolist():
            self._exited.add(row)
            vectors = self._clock.vectors
            known = vectors.known[row * vectors.per_block :][: vectors.per_block].max(axis=0)
            for column, (time, thread, instruction) in self._visits.pop(row, {}).items():
                if known[column] <= time:
                    is_copy = instruction.opcode.startswith(("cp.", "st.async"))
                    user = "a copy by {other}" if is_copy else "{other}"
                    cure = "wait for it first" if is_copy else "end with a cluster barrier"
                    detail = f"ends its block while {user} may be using its shared memory"
                    last = int(lanes.threads[lanes.rows == row][0])
                    raise Fault(
                        "race", last, f"{detail} ({{there}}): {cure}", (thread, instruction)
                    )
