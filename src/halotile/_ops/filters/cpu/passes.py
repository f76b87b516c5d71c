"""What the routines of all passes share: their arguments, and the walk along a row."""

from collections.abc import Iterator, Sequence
from typing import Any

from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import Element, int64, uint8
from halotile._cpu.language import Int, Kernel, Pointer, Value, Variable
from halotile._ops.filters.cpu.records import DIVISOR, Pass, Stage

# Eight sums cover four cycles of latency on two pipes, and the narrower strips finish the row.
ONE_ROW_STRIPS = (8, 4, 2, 1)


class Rows:
    """A `Pass`, as its routine sees it."""

    def __init__(self, k: Kernel, sums: Element, address: Value) -> None:
        self.k, self.sums, self.lanes = k, sums, k.target.lanes(sums)
        self.now: Any = k.record(address, Pass)
        self.stage: Any = k.record(self.now.stage, Stage)
        self.weights = k.pointer(self.now.weights, sums)

    def source(self, row: Int) -> Pointer:
        offset = self.k.pointer(self.now.lines, int64)[row]
        return self.k.pointer(self.now.source + offset, self.sums)

    def target(self, row: Int) -> Pointer:
        return self.k.pointer(self.now.target + self.now.pitch * row, self.sums)

    def strips(
        self, widths: Sequence[int], width: Value | None = None
    ) -> Iterator[tuple[Value, int]]:
        """(start, vectors) along a row, with each number of vectors in `widths`, the last being 1.

        The last vector overlaps its neighbour, so only a row shorter than a vector is overrun.
        """
        k, width = self.k, self.now.width if width is None else width
        start, last = k.variable(0), (width - self.lanes).max(0)
        for vectors in widths:
            with k.forever():
                k.leave(start + (vectors * self.lanes if vectors > 1 else 1) > width)
                yield start.get() if vectors > 1 else start.min(last), vectors
                start.add(vectors * self.lanes)

    def zeros(self, vectors: int) -> list[Variable]:
        return self.k.accumulators(vectors, self.sums, self.lanes)

    def read(self, place: Pointer, vectors: int) -> Iterator[Value]:
        return (place.load(v * self.lanes, self.lanes) for v in range(vectors))

    def write(self, place: Pointer, values: Sequence[Value]) -> None:
        for v, value in enumerate(values):
            place.store(v * self.lanes, value)

    def finish(self, row: Int, start: Value, values: Sequence[Variable]) -> None:
        """Write outputs, and prefetch as many elements of the rows that come next.

        A box divides here, where the divider works beside the loads of the next strip.
        """
        if self.sums.kind == "float":
            with self.k.when(self.stage.divides > 0):
                for value in values:
                    value.set(value / self.weights[DIVISOR])
        self.write(self.target(row) + start, values)
        self.prefetch(row, start, len(values))

    def prefetch(self, row: Int, start: Value, vectors: int) -> None:
        per_line = max(1, CACHE_LINE // self.k.target.vector_bytes)
        for stream in (self.now.reading, self.now.writing):
            with self.k.when(stream.address.differs(0)):
                place = self.k.pointer(stream.address + stream.pitch * row, uint8)
                for v in range(0, vectors, per_line):
                    place.prefetch((start + v * self.lanes) * stream.stride, level=2)

    def add(self, sums: Sequence[Variable], place: Pointer, weight: Value) -> None:
        """sums += weight · the vectors at `place`."""
        for total, cells in zip(sums, self.read(place, len(sums)), strict=True):
            total.add_product(cells, weight)
