"""What each warp knows to have happened in its cluster, by way of barriers that name their parties.

A warp's vector has a time for each agent: the agent's accesses before that time come before the
warp's next. The agents are the warps of the cluster, each warp's queues of asynchronous work, and
each mbarrier, which stands for the copies that complete on it. A warp counts as one party, so this
can miss a race between the lanes of a warp, but cannot invent one.
"""

from collections.abc import Hashable

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator._lanes import Geometry, Lanes

ACQUIRED = 0  # the column that carries `Clock.acquire` from warp to warp
OWN, WGMMA, BULK = range(3)  # a warp's own accesses, and its two queues
_GROUPS = 16  # how many commits to a queue are remembered


class VectorClocks:
    def __init__(self, geometry: Geometry) -> None:
        self.per_block = geometry.width // WARP
        self.per_cluster = self.per_block * geometry.cluster.size
        warps = geometry.size // WARP
        self._fixed = 1 + 3 * self.per_cluster
        self.known = np.zeros((warps, self._fixed), np.int32)
        self._barriers: dict[Hashable, int] = {}
        self._commits = np.zeros((3, warps, _GROUPS), np.int32)  # the latest first

    def first_column(self, queue: int) -> int:
        return 1 + queue * self.per_cluster

    def column(self, queue: int, warps: Array) -> Array:
        return np.asarray(self.first_column(queue) + warps % self.per_cluster)

    def barrier_column(self, place: Hashable) -> int:
        """The column of the mbarrier at some place in a cluster."""
        column = self._barriers.setdefault(place, self._fixed + len(self._barriers))
        if column >= self.known.shape[1]:
            self.known = np.pad(self.known, ((0, 0), (0, len(self._barriers) + 16)))
        return column

    def publish(self, warps: Array, now: int) -> Array:
        """The vector of each of some warps, as others get it when they synchronise with it."""
        self.known[warps, self.column(OWN, warps)] = now
        return self.known.take(warps, axis=0)

    def learn(self, warps: Array, vectors: Array) -> None:
        columns = vectors.shape[-1]
        self.known[warps, :columns] = np.maximum(self.known[warps, :columns], vectors)

    def meet(self, warps: Array, size: int, now: int) -> None:
        """Whole teams of `size` neighbouring warps have met. `warps` names some of each team."""
        everyone = (np.unique(warps // size)[:, None] * size + np.arange(size)).reshape(-1)
        joined = self.publish(everyone, now).reshape(-1, size, self.known.shape[1]).max(axis=1)
        self.known[everyone] = joined.repeat(size, axis=0)

    def commit(self, queue: int, lanes: Lanes, now: int) -> None:
        commits, warps = self._commits[queue], lanes.warp_index
        commits[warps, 1:] = commits[warps, :-1]
        commits[warps, 0] = now

    def wait(self, queue: int, lanes: Lanes, pending: int) -> None:
        """All but the latest `pending` groups of a queue are complete."""
        warps = lanes.warp_index
        done = self._commits[queue, warps, min(pending, _GROUPS - 1)][:, None]
        # The four warps of a warpgroup multiply as one, so any of them can vouch for all.
        owners = warps[:, None]
        if queue == WGMMA:
            owners = owners - owners % self.per_block % 4 + np.arange(4)
        place = warps[:, None], self.column(queue, owners)
        self.known[place] = np.maximum(self.known[place], done)


def joined(first: Array | None, second: Array) -> Array:
    """The later time in each column. A vector that was made earlier may have fewer columns."""
    if first is None:
        return second
    short, long = (first, second) if first.shape[-1] <= second.shape[-1] else (second, first)
    result = long.copy()
    shared = result[..., : short.shape[-1]]
    np.maximum(shared, short, out=shared)
    return result
