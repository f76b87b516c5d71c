"""What all the CPU kernels share: a task's tile of the matrix, and how it is read.

No load is ever masked or out of bounds. A ragged end is covered by stepping back, so that the last
register overlaps the one before it, and an axis shorter than a register gets narrower registers.

A "line" is a row or a column, whichever the lanes run along. Memory is quickest when a core reads
a few long streams, so a tile is cut into bands of lines, and one line of each band is in flight.
Neighbouring lines in flight would restart every stream at every line, which costs up to a third.
"""

import sys
from collections.abc import Iterator, Sequence

from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import Element, bfloat16, float32, uint32
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._ops.matvec.cpu.records import Geometry, Spec, block_of
from halotile._ops.matvec.problem import MatvecProblem

_MAX_STEP = 4  # up to this many elements apart, whole loads and shuffles beat a load per lane


class Tile:
    """One task's share of the three arrays. Indices count from its corner."""

    def __init__(self, k: Kernel, spec: Spec, row_major: bool) -> None:
        self.k, self.spec, self._row_major = k, spec, row_major
        self.params = params = k.params(Geometry)
        matrix, x, out = k.arrays(spec.matrix, spec.vector, spec.stored)
        # Tasks follow one another through memory, and those that share a tile are neighbours.
        place, vector_block = k.task // params.vectors.blocks, k.task % params.vectors.blocks
        if row_major:
            row_block, part = place // params.cols.blocks, place % params.cols.blocks
            self._line_stride, self._lane_stride = params.row_stride, params.col_stride
        else:
            part, row_block = place // params.rows.blocks, place % params.rows.blocks
            self._line_stride, self._lane_stride = params.col_stride, params.row_stride
        if spec.step:
            self._lane_stride = k.constant(spec.step * spec.matrix.size)
        row, self.rows = block_of(params.rows, row_block)
        col, self.cols = block_of(params.cols, part)
        vector, self.vectors = block_of(params.vectors, vector_block)
        self._matrix = matrix.plus_bytes(row * params.row_stride + col * params.col_stride)
        self._out = out + ((part * params.vectors.size + vector) * params.rows.size + row)
        self._x: Pointer = x + (vector * params.cols.size + col)
        self._x_stride: Value = params.cols.size
        if spec.staged:
            self._stage()

    def load(self, row: Int, col: Int) -> Value:
        """A register of the matrix, from that element on, as the type of the sums."""
        return _load(self._cell(row, col), self._lane_stride, self.spec).to(self.spec.sums)

    def offsets(self, count: int) -> list[Int]:
        """Where each register, or each pair, of `count` elements along a line starts."""
        spec = self.spec
        offsets: list[Int] = [*range(0, count, spec.lanes * (2 if spec.paired else 1))]
        if spec.overhangs:
            offsets[-1] = (self.cols if self._row_major else self.rows) - spec.lanes
        return offsets

    def load_many(self, row: Int, col: Int, count: int) -> Iterator[Value]:
        """The registers of `count` elements along a line, in pairs if the spec says so."""
        first, spec = self._cell(row, col), self.spec
        for offset in self.offsets(count):
            cell = first.plus_bytes(self._lane_stride * offset)
            if spec.paired:
                yield from evens_and_odds(cell, spec)
            else:
                yield _load(cell, self._lane_stride, spec).to(spec.sums)

    def prefetch(self, row: Int, col: Int, count: int) -> None:
        """Ask for what its stream will need some time after `count` elements from here on."""
        stride = self.spec.step * self.spec.matrix.size if self.spec.prefetches else 0
        ahead, along = self.params.ahead, col if self._row_major else row
        distance = (ahead.turn > along).select(ahead.near, ahead.far)
        for offset in range(0, count * stride, CACHE_LINE if stride > 0 else -CACHE_LINE):
            cell = self._cell(row, col).plus_bytes(distance).plus_bytes(offset)
            cell.prefetch(level=2 if self.spec.batched else 1)  # a batch fills the first level

    def groups(self) -> Iterator[tuple[Int, Int]]:
        """A loop over the groups of vectors: each one's place in the loop, and first vector."""
        if not self.spec.batched:
            yield 0, 0
            return
        with self.k.loop(0, self.vectors, self.spec.vectors) as place:
            yield place, place.min(self.vectors - self.spec.vectors)

    def x(self, vector: Int) -> Pointer:
        return self._x + self._x_stride * vector

    def store(self, vector: Int, row: Int, sums: Value) -> None:
        self._out.store(self.params.rows.size * vector + row, sums.to(self.spec.stored))

    def scatter(self, vector: Int, rows: Sequence[Value], sums: Value) -> None:
        stored = sums.to(self.spec.stored)
        for lane, row in enumerate(rows):
            self.store(vector, row, stored.lane(lane) if len(rows) > 1 else stored)

    def _cell(self, row: Int, col: Int) -> Pointer:
        across, along = (row, col) if self._row_major else (col, row)
        line = self._matrix.plus_bytes(self._line_stride * across)
        return line.plus_bytes(self._lane_stride * along)

    def _stage(self) -> None:
        k, sums = self.k, self.spec.sums
        staged, lanes = k.scratch.cast(sums), k.target.lanes(sums)
        whole = self.cols - self.cols % lanes
        with k.loop(self.vectors) as vector:
            source, copy = self.x(vector), staged + vector * self.params.staged_stride
            with k.loop(0, whole, lanes) as col:
                copy.store(col, source.load(col, lanes).to(sums))
            with k.loop(whole, self.cols) as col:
                copy[col] = source[col].to(sums)
        self._x, self._x_stride = staged, self.params.staged_stride


def _load(first: Pointer, stride: Value, spec: Spec) -> Value:
    """A register of matrix elements that lie `stride` bytes apart."""
    lanes, step = spec.lanes, spec.step
    if step == 1 or lanes == 1:
        return first.load(0, lanes)
    if step == 0:
        gathered = first[0].spread(lanes)
        for lane in range(1, lanes):
            first = first.plus_bytes(stride)
            gathered = gathered.with_lane(lane, first[0])
        return gathered
    # Read from the lowest element to the highest and no further, and drop what lies between.
    lowest, reach = min(0, step * (lanes - 1)), abs(step) * (lanes - 1)
    picked = None
    for start in (min(n * lanes, reach + 1 - lanes) + lowest for n in range(abs(step))):
        places = (lane * step - start for lane in range(lanes))
        picks = [at if 0 <= at < lanes else lanes + lane for lane, at in enumerate(places)]
        picked = first.load(start, lanes).shuffle(picks, picked)
    assert picked is not None
    return picked


def pairs_well(problem: MatvecProblem, step: int, registers: int) -> bool:
    """A bfloat16 is the top half of a float32, so a shift and a mask widen two at once."""
    types = problem.matrix, problem.sums
    return types == (bfloat16, float32) and (step, registers % 2, sys.byteorder) == (1, 0, "little")


def evens_and_odds(first: Pointer, spec: Spec) -> tuple[Value, Value]:
    if first.element == bfloat16:
        bits = first.cast(uint32).load(0, spec.lanes)
        return (bits << 16).reinterpret(float32), (bits & 0xFFFF0000).reinterpret(float32)
    both = first.load(0, 2 * spec.lanes).to(spec.sums)
    return both.shuffle(range(0, both.lanes, 2)), both.shuffle(range(1, both.lanes, 2))


def step_of(stride: int, element: Element) -> int:
    """`Spec.step` for lanes that lie `stride` bytes apart."""
    step, rest = divmod(stride, element.size)
    return step if not rest and abs(step) <= _MAX_STEP else 0
