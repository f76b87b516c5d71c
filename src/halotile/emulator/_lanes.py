"""The threads that run side by side, and sets of them.

A batch is a run of whole blocks. A register is an array with a row for each block and a column for
each thread, padded to whole warps. An axis along which its value does not vary has length 1, so
that what all blocks share is computed once.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import round_up
from halotile._core.lazy import lazy
from halotile._cuda.gpu import WARP
from halotile.emulator._limits import ONE, Dim3

FULL_MASK = 0xFFFFFFFF
WARPGROUP = 4 * WARP


@dataclass(frozen=True)
class Geometry:
    grid: Dim3
    block: Dim3
    first_block: int
    blocks: int
    cluster: Dim3 = ONE  # the blocks of a cluster are numbered one after another

    @lazy
    def width(self) -> int:
        return round_up(self.block.size, WARP)

    @lazy
    def shape(self) -> tuple[int, int]:
        return self.blocks, self.width

    @lazy
    def size(self) -> int:
        return self.blocks * self.width

    @lazy
    def first_thread(self) -> int:
        """The number, across the launch, of this batch's first lane."""
        return self.first_block * self.width

    @lazy
    def columns(self) -> Array:
        return np.arange(self.width, dtype=np.uint32)[None]

    @lazy
    def lane_ids(self) -> Array:
        return self.columns % np.uint32(WARP)

    @lazy
    def everyone(self) -> "Lanes":
        return Lanes(self, self.columns < self.block.size)

    def spread(self, value: Array, rows: int = 0) -> Array:
        """`value` with a column for each thread and, unless `rows` is 1, a row for each block."""
        shape = (rows or self.blocks, self.width)
        if value.shape == shape:
            return value
        full = np.empty(shape, value.dtype)
        full[...] = value
        return full

    def by_warp(self, *values: Array) -> list[Array]:
        """Each value with a row for each warp: of one block, if all blocks are alike."""
        rows = max(len(value) for value in values)
        return [self.spread(value, rows).reshape(-1, WARP) for value in values]

    def from_warps(self, value: Array) -> Array:
        """A register from one value for each lane of each warp, or one for each warp."""
        return (value if value.ndim == 2 else value.repeat(WARP)).reshape(-1, self.width)

    @lazy
    def clusters(self) -> Dim3:
        return Dim3(*(size // part for size, part in zip(self.grid, self.cluster, strict=True)))

    def block_index(self, number: Any) -> tuple[Any, Any, Any]:
        """The `blockIdx` of a block of the launch, or of an array of them."""
        cluster, rank = divmod(number, self.cluster.size)
        outer, inner = self.clusters.coordinates(cluster), self.cluster.coordinates(rank)
        x, y, z = (a * size + b for a, size, b in zip(outer, self.cluster, inner, strict=True))
        return x, y, z

    def locate(self, thread: int) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
        """The block and thread indices of a thread of the launch."""
        block, column = divmod(thread, self.width)
        return self.block_index(block), self.block.coordinates(column)


class Lanes:
    """A set of a batch's threads. Its mask has every column, and one row or all."""

    def __init__(self, geometry: Geometry, mask: Array) -> None:
        self.geometry, self.mask = geometry, mask
        self.count = int(np.count_nonzero(mask)) * (geometry.blocks // len(mask))
        self.is_all = self.count == geometry.size

    def where(self, condition: Array) -> "Lanes | None":
        """Those that meet a condition: this very set if all do, and None if none does."""
        if condition.size == 1:
            return self if condition.item() else None
        part = Lanes(self.geometry, self.mask & condition)
        return self if part.count == self.count else part if part.count else None

    def __or__(self, other: "Lanes") -> "Lanes":
        """The union with a set that shares no thread with this one."""
        everyone = self.geometry.everyone
        if self.count + other.count == everyone.count:
            return everyone
        return Lanes(self.geometry, self.mask | other.mask)

    def __sub__(self, other: "Lanes") -> "Lanes":
        return Lanes(self.geometry, self.mask & ~other.mask)

    @lazy
    def index(self) -> Array:
        """The members' numbers within the batch."""
        return np.flatnonzero(self.geometry.spread(self.mask))

    @lazy
    def threads(self) -> Array:
        """The members' numbers across the launch."""
        return self.index + self.geometry.first_thread

    @lazy
    def rows(self) -> Array:
        return self.index // self.geometry.width

    @lazy
    def per_block(self) -> Array:
        """How many members each block has, as a column."""
        counts: Array = self.mask.sum(axis=1, keepdims=True)
        return counts

    @lazy
    def bits(self) -> Array:
        """For each lane, which lanes of its warp are members."""
        return self.geometry.from_warps(ballot(self.mask))

    @lazy
    def warps(self) -> int:
        """How many warps have a member."""
        return int(np.count_nonzero(ballot(self.mask))) * (self.geometry.blocks // len(self.mask))

    @lazy
    def warp_index(self) -> Array:
        """The numbers, within the batch, of the warps that have a member."""
        return np.flatnonzero(ballot(self.geometry.spread(self.mask)))

    def pick(self, value: Array) -> Array:
        """The members' values of a register, in one flat array."""
        flat = self.geometry.spread(value).reshape(-1)
        return flat if self.is_all else flat.take(self.index)

    def place(self, values: Array) -> Array:
        """The inverse of `pick`. Other lanes get zero."""
        if self.is_all:
            return values.reshape(self.geometry.shape)
        full = np.zeros(self.geometry.size, values.dtype)
        full[self.index] = values
        return full.reshape(self.geometry.shape)

    def first(self, condition: Array | None = None) -> int:
        """The first thread among those that meet a condition."""
        return int(self.threads[0 if condition is None else self.pick(condition).argmax()])

    def select(self, mine: Array, others: Array) -> Array:
        """A register that has `mine` in these lanes."""
        if mine.dtype != others.dtype:
            others = others.view(mine.dtype)
        if mine.size == others.size == 1 and mine.tobytes() == others.tobytes():
            return mine
        return np.where(self.mask, mine, others)


def ballot(flags: Array) -> Array:
    """One word for each warp, with a bit for each of its flags."""
    return np.packbits(flags.reshape(-1), bitorder="little").view(np.uint32)
