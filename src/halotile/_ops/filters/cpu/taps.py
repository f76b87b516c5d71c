"""The register tile: out[r][i] = Σ w[p][t][j] · in[p][r + t][i + j], over planes, rows and columns.

A tile of several output rows stays in registers while the input rows slide past it. So a vector
that is loaded once serves a tap of every row in the tile, which a core needs: a vector that
straddles two cache lines takes a cycle to load, and half a cycle to multiply.

Each output adds its taps in the kernel's C order, wherever in a tile it lies.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from halotile._core.elements import Element, int32, int64
from halotile._cpu.language import Int, Kernel, Pointer, Value, Variable
from halotile._ops.filters.cpu.passes import ONE_ROW_STRIPS, Rows
from halotile._ops.filters.cpu.records import TAPS


class Taps(NamedTuple):
    """The weights lie as [plane][column][row], and their counts are read at run time."""

    sums: Element
    rows: int  # of the tile
    vectors: int
    tall: int  # the kernel's rows, or the tile's if that is fewer
    wide: bool  # whether the kernel may have more than one column or plane
    fused: bool = True
    skip_zeros: bool = False
    split: bool = False  # sum each row of taps apart, which keeps a large kernel's error small


def weigh(k: Kernel, spec: Taps, address: Value) -> None:
    io = Rows(k, spec.sums, address)
    whole = io.now.rows - io.now.rows % spec.rows if spec.rows > 1 else k.constant(0)
    if spec.rows > 1:
        # Rows innermost, so that a tall kernel finds its strip of the input still in cache.
        for start, vectors in io.strips(sorted({spec.vectors, 1}, reverse=True)):
            with k.loop(0, whole, spec.rows) as row:
                _tile(io, spec, row, start, spec.rows, vectors)
    with k.loop(whole, io.now.rows) as row:
        for start, vectors in io.strips(ONE_ROW_STRIPS):
            _tile(io, spec, row, start, 1, vectors)


def _tile(io: Rows, spec: Taps, row: Value, start: Value, rows: int, vectors: int) -> None:
    k, height = io.k, io.stage.rows
    sums = [io.zeros(vectors) for _ in range(rows)]
    with k.loop(io.stage.planes) if spec.wide else contextlib.nullcontext(0) as plane:
        weights = io.weights + (TAPS + height * io.stage.columns * plane)

        def slide(line: Int, served: range) -> None:
            """Input row `line` lies under tap `line - r` of each output row `r` that it serves."""
            cells = io.source(row + line).plus_bytes(io.now.plane * plane) + start
            parts = {r: io.zeros(vectors) if spec.split else sums[r] for r in served}
            _across(io, spec, cells, weights + line, parts)
            for r in served if spec.split else ():
                for total, part in zip(sums[r], parts[r], strict=True):
                    total.add(part)

        if spec.tall < rows:
            for line in range(spec.tall + rows - 1):
                slide(line, range(max(0, line - spec.tall + 1), min(line + 1, rows)))
        else:
            for line in range(rows - 1):
                slide(line, range(line + 1))
            with k.loop(rows - 1, height) as middle:
                slide(middle, range(rows))
            for line in range(rows - 1):
                slide(height + line, range(line + 1, rows))
    for r in range(rows):
        io.finish(row + r, start, sums[r])


def _across(
    io: Rows, spec: Taps, cells: Pointer, weights: Pointer, sums: dict[int, list[Variable]]
) -> None:
    """Add every column of taps that lies over one input row."""
    k = io.k
    if not spec.wide:
        _multiply(io, spec, cells, weights, sums)
        return
    here, tap, left = (k.variable(v) for v in (cells.address, weights.address, io.stage.columns))
    with k.forever():
        _multiply(io, spec, k.pointer(here, spec.sums), k.pointer(tap, spec.sums), sums)
        here.set(k.opaque(here + io.now.channels * spec.sums.size))
        tap.set(k.opaque(tap + io.stage.rows * spec.sums.size))
        left.add(-1)
        k.leave(left.equals(0))


def _multiply(
    io: Rows, spec: Taps, cells: Pointer, weights: Pointer, sums: dict[int, list[Variable]]
) -> None:
    vectors = list(io.read(cells, len(next(iter(sums.values())))))
    for r, totals in sums.items():
        if not spec.skip_zeros:
            _add(spec, totals, vectors, weights[-r])
            continue
        bits = weights.cast(int32 if spec.sums.size == 4 else int64)[-r]
        with io.k.when((bits << 1).differs(0)):
            _add(spec, totals, vectors, weights[-r])


def _add(spec: Taps, totals: Sequence[Variable], vectors: Sequence[Value], weight: Value) -> None:
    for total, cells in zip(totals, vectors, strict=True):
        total.set(cells.fma(weight, total) if spec.fused else total + cells * weight)
